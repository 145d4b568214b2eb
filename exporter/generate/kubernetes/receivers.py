"""Converts Alertmanager's routes and receivers to the schema of the Prometheus operator's AlertmanagerConfig."""

import json
import re
from enum import StrEnum
from hashlib import sha256
from typing import Any, NamedTuple

from exporter.domain.errors import PayrateError
from exporter.generate.kubernetes.config_secret import CONFIG_SECRET_NAME


class FieldType(StrEnum):
    """The value is the suffix of a field in the tables below."""

    STRING = ""
    BOOLEAN = "?"
    INTEGER = "#"
    STRING_LIST = "+"
    KEY_VALUE_LIST = "="
    SECRET_REFERENCE = "*"
    SECTION = ":"  # or a list of sections


class OperatorField(NamedTuple):
    name: str
    field_type: FieldType


# The fields of each section, as [alertmanager_name>]operatorName[suffix].
# Alertmanager's name defaults to the operator's name in snake case.
_COMMON_FIELDS = "sendResolved? httpConfig: "
_INTEGRATION_FIELDS = frozendict(
    {
        "discordConfigs": _COMMON_FIELDS + "webhook_url>apiURL* message title",
        "emailConfigs": "sendResolved? authIdentity authPassword* authSecret* authUsername from headers= hello html "
        "requireTLS? smarthost text tlsConfig: to",
        "msteamsConfigs": _COMMON_FIELDS + "webhookUrl* summary text title",
        "opsgenieConfigs": _COMMON_FIELDS + "actions apiKey* apiURL description details= entity message note priority "
        "responders: source tags updateAlerts?",
        "pagerdutyConfigs": _COMMON_FIELDS + "class client clientURL component description details= group "
        "images>pagerDutyImageConfigs: links>pagerDutyLinkConfigs: routingKey* serviceKey* severity source url",
        "pushoverConfigs": _COMMON_FIELDS
        + "device expire html? message priority retry sound title token* ttl url urlTitle "
        "userKey*",
        "slackConfigs": _COMMON_FIELDS
        + "actions: apiURL* callbackId channel color fallback fields: footer iconEmoji iconURL "
        "imageURL linkNames? mrkdwnIn+ pretext shortFields? text thumbURL title titleLink username",
        "snsConfigs": _COMMON_FIELDS + "apiURL message phoneNumber sigv4: subject targetARN topicARN",
        "telegramConfigs": _COMMON_FIELDS
        + "apiURL botToken* chatID# disableNotifications? message messageThreadID# parseMode",
        "victoropsConfigs": _COMMON_FIELDS
        + "apiKey* apiUrl customFields= entityDisplayName messageType monitoringTool "
        "routingKey stateMessage",
        "webhookConfigs": _COMMON_FIELDS + "url>urlSecret* maxAlerts#",
        "wechatConfigs": _COMMON_FIELDS + "agentID apiSecret* apiURL corpID message messageType toParty toTag toUser",
    }
)
SECTION_FIELDS = _INTEGRATION_FIELDS | {
    "receiver": " ".join(f"{name}:" for name in _INTEGRATION_FIELDS),
    "httpConfig": "authorization: basicAuth: bearer_token>bearerTokenSecret* followRedirects? proxyURL tlsConfig:",
    "authorization": "credentials* type",
    "basicAuth": "password* username*",
    "tlsConfig": "insecureSkipVerify? serverName",
    "responders": "id name type username",
    "pagerDutyImageConfigs": "alt href src",
    "pagerDutyLinkConfigs": "text>alt href",
    "actions": "name style text type url value",
    "fields": "short? title value",
    "sigv4": "accessKey* profile region roleArn secretKey*",
}
_FIELD_PATTERN = re.compile(r"(?:(\w+)>)?(\w+)(\S?)")
# The required Python type of a setting, and its description in an error message.
_EXPECTED_TYPES = frozendict(
    {
        FieldType.BOOLEAN: (bool, "true or false"),
        FieldType.INTEGER: (int, "an integer"),
        FieldType.STRING_LIST: (list, "a list"),
        FieldType.KEY_VALUE_LIST: (dict, "`key: value` entries"),
    }
)
_URL_WITH_CREDENTIALS_PATTERN = re.compile(r"\w+://[^/\s]*@")
_SECRET_KEY_HASH_LENGTH = 16


def parse_section_fields(section: str) -> dict[str, OperatorField]:
    """Returns the fields of `section`, by Alertmanager's name."""
    return {
        alertmanager_name or _convert_to_snake_case(operator_name): OperatorField(operator_name, FieldType(suffix))
        for alertmanager_name, operator_name, suffix in _FIELD_PATTERN.findall(SECTION_FIELDS[section])
    }


def convert_alertmanager_config(fragment: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns the AlertmanagerConfig spec for `fragment`, and the Secret entries that the spec references."""
    secrets: dict[str, bytes] = {}
    receivers = []
    for receiver in fragment["receivers"]:
        name = receiver.pop("name")
        receivers.append({"name": name} | _convert_section("receiver", receiver, f"owners.{name}", secrets))
    return {"route": _convert_route(fragment["route"]), "receivers": receivers}, secrets


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"[A-Z]+", r"_\g<0>", name).lower()


def _convert_to_camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _convert_route(route: dict[str, Any]) -> dict[str, Any]:
    converted_route = {_convert_to_camel_case(key): value for key, value in route.items()}
    if "matchers" in route:
        converted_route["matchers"] = [_convert_matcher(matcher) for matcher in route["matchers"]]
    if "routes" in route:
        converted_route["routes"] = [_convert_route(child_route) for child_route in route["routes"]]
    return converted_route


def _convert_matcher(matcher: str) -> dict[str, str]:
    """`matcher` is in Alertmanager's syntax, with the operator = or =~ and a quoted value."""
    label, operator, quoted_value = re.split("(=~?)", matcher, maxsplit=1)
    return {"name": label, "matchType": operator, "value": json.loads(quoted_value, strict=False)}


def _convert_section(section: str, settings: Any, path: str, secrets: dict[str, bytes]) -> Any:
    """`path` is the location of `settings` in payrate's config. Secret values are moved to `secrets`."""
    if isinstance(settings, list):
        return [_convert_section(section, entry, f"{path}.{index}", secrets) for index, entry in enumerate(settings, 1)]
    if not isinstance(settings, dict):
        raise PayrateError(f"{path}: expected `key: value` entries")
    supported_fields = parse_section_fields(section)
    converted_settings = {}
    for key, value in settings.items():
        field_path = f"{path}.{key}"
        if key not in supported_fields:
            hint = _format_unsupported_key_hint(key, supported_fields)
            raise PayrateError(f"{field_path}: payrate cannot convert this key to an AlertmanagerConfig; {hint}")
        if value is not None:
            field = supported_fields[key]
            _check_value_type(field, value, field_path)
            converted_settings[field.name] = _convert_value(field, value, field_path, secrets)
    return converted_settings


def _format_unsupported_key_hint(key: str, supported_fields: dict[str, OperatorField]) -> str:
    inline_key = key.removesuffix("_file")
    if inline_key in supported_fields:
        return f"write {inline_key}: ${{file:PATH}}"
    return f"the supported keys are {', '.join(supported_fields)}"


def _check_value_type(field: OperatorField, value: Any, path: str) -> None:
    if field.field_type in _EXPECTED_TYPES:
        expected_type, description = _EXPECTED_TYPES[field.field_type]
        if type(value) is not expected_type:
            raise PayrateError(f"{path}: expected {description}")


def _convert_value(field: OperatorField, value: Any, path: str, secrets: dict[str, bytes]) -> Any:
    match field.field_type:
        case FieldType.SECTION:
            return _convert_section(field.name, value, path, secrets)
        case FieldType.SECRET_REFERENCE:
            # The key depends only on `path`, so it identifies the same owner's setting in the old and the new Secret,
            # which is not updated atomically with the AlertmanagerConfig.
            secret_key = f"receiver-{sha256(path.encode()).hexdigest()[:_SECRET_KEY_HASH_LENGTH]}"
            secrets[secret_key] = _format_scalar(value, path).encode()
            return {"name": CONFIG_SECRET_NAME, "key": secret_key}
        case FieldType.KEY_VALUE_LIST:
            return [{"key": key, "value": _format_scalar(item, path)} for key, item in value.items()]
        case FieldType.STRING:
            text = _format_scalar(value, path)
            if _URL_WITH_CREDENTIALS_PATTERN.match(text):
                raise PayrateError(f"{path}: an AlertmanagerConfig would expose this URL's password; remove it")
            return text
        case _:
            return value


def _format_scalar(value: Any, path: str) -> str:
    if isinstance(value, dict | list):
        raise PayrateError(f"{path}: expected a single value")
    return value if isinstance(value, str) else json.dumps(value)
