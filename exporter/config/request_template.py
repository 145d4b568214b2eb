"""A configured HTTP request, with `{name}` placeholders that are substituted when it is sent."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import urlsplit

from exporter.config.value_types import ConfigValidationError, Duration, Url, make_choice_parser

# Matches invalid names too, so that {order-id} and { order_id } are rejected instead of being sent literally.
PLACEHOLDER_PATTERN = re.compile(r"\{([\w .-]+)\}")
HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
_BASE64_KEY = "$base64"

Method = Annotated[str, make_choice_parser("get", "post", "put", "patch", "delete")]


@dataclass(frozen=True, kw_only=True)
class RequestTemplate:
    """Any field may contain a secret, so no error message quotes a value."""

    url: Url = field(repr=False)
    method: Method | None = None  # Defaults to POST if there is a body, and otherwise to GET.
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    body: Any = field(default=None, repr=False)  # Sent as JSON.
    form: dict[str, str] | None = field(default=None, repr=False)
    text: str | None = field(default=None, repr=False)
    timeout: Duration = 5

    def __post_init__(self) -> None:
        parsed_url = urlsplit(self.url)
        if "{" in parsed_url.netloc:
            raise ConfigValidationError("a placeholder cannot be part of the host", "url")
        if re.search("[{}#]", PLACEHOLDER_PATTERN.sub("", self.url)):
            raise ConfigValidationError("write a placeholder as {name}, and other { } # as %7B %7D %23", "url")
        if isinstance(self.body, str):
            raise ConfigValidationError(
                "write the body as YAML keys or a list, not as text; it is sent as JSON", "body"
            )
        if sum(payload is not None for payload in (self.body, self.form, self.text)) > 1:
            raise ConfigValidationError("keep one of `body`, `form` and `text`")
        for name, value in self.headers.items():
            if not HEADER_NAME.fullmatch(name) or not value.isprintable():
                raise ConfigValidationError(
                    "a header is a name of letters, digits and -, and a value of one line", "headers"
                )
            if name.lower() == "authorization" and "@" in parsed_url.netloc:
                raise ConfigValidationError("the URL holds a user too; keep one of the two", "headers", name)

    def validate_placeholders(self, allowed_names: Collection[str]) -> set[str]:
        """Returns the placeholder names in use. The enclosing section calls this, since it defines `allowed_names`."""
        used_names: set[str] = set()
        for key in ("url", "headers", "body", "form", "text"):
            for text in collect_strings(getattr(self, key)):
                used_names.update(PLACEHOLDER_PATTERN.findall(text))
            if not used_names.issubset(allowed_names):
                allowed_placeholders = ", ".join(f"{{{name}}}" for name in allowed_names)
                raise ConfigValidationError(f"unknown placeholder; use {allowed_placeholders}", key)
        return used_names


def transform_strings(value: Any, transform: Callable[[str], Any]) -> Any:
    """Returns a deep copy of `value` with every string transformed, except dict keys.

    `{$base64: text}` is replaced with the Base64 encoding of the transformed text.
    """
    if isinstance(value, dict) and list(value) == [_BASE64_KEY]:
        text = str(transform(str(value[_BASE64_KEY])))
        return b64encode(text.encode()).decode()
    if isinstance(value, dict):
        return {key: transform_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [transform_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value


def collect_strings(value: Any) -> list[str]:
    """Returns every string that is nested in `value`, except dict keys."""
    strings: list[str] = []
    transform_strings(value, strings.append)
    return strings
