"""The options and argument types that several commands share, as annotations for cyclopts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from exporter.config.value_types import make_choice_parser, parse_positive_integer
from exporter.console.converters import (
    ListenAddress,
    make_converter,
    parse_listen_address,
    parse_required_text,
    parse_stripped_text,
)
from exporter.console.logs import configure_logging
from exporter.domain.durations import parse_duration

DEFAULT_ENCODING = "utf-8"
DEFAULT_LISTEN_ADDRESS = ListenAddress("127.0.0.1", 9810)
_COMMON_GROUP = Group("Common options", sort_key=1)

type OptionalFilePath = Annotated[Path | None, Parameter(converter=make_converter(Path), metavar="FILE")]
type StrippedText = Annotated[str, Parameter(converter=make_converter(parse_stripped_text), show_default=False)]
type RequiredText = Annotated[str, Parameter(converter=make_converter(parse_required_text))]
type OptionalText = Annotated[str | None, Parameter(converter=make_converter(parse_stripped_text))]
type Count = Annotated[int, Parameter(converter=make_converter(parse_positive_integer), metavar="N")]
DURATION_PARAMETER = Parameter(converter=make_converter(parse_duration), metavar="DURATION")


def _ignore_empty_variable(_type: object, value: str) -> list[str]:
    """An empty environment variable counts as unset, and any other is a single token."""
    return [value] if value else []


def define_environment_option(flag: str, help_text: str) -> Parameter:
    """Defines an option that can also be set by a variable: `--config.file` by PAYRATE_CONFIG_FILE."""
    suffix = flag.removeprefix("--").replace(".", "_").replace("-", "_").upper()
    return Parameter(name=flag, help=help_text, env_var=f"PAYRATE_{suffix}", env_var_split=_ignore_empty_variable)


def define_choices(*choices: str) -> Parameter:
    """Restricts an option to `choices`, ignoring case."""
    return Parameter(converter=make_converter(make_choice_parser(*choices)), metavar="|".join(choices))


def define_format_option(*formats: str) -> Parameter:
    """Defines `--format`. `formats` is for the help text; the parameter's Literal type validates the value."""
    return Parameter(name="--format", metavar="|".join(formats), help="The output format.")


@Parameter(name="*", group=_COMMON_GROUP)
@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """Every command takes these as its `options` parameter, from which `main` configures logging."""

    config_file: Annotated[OptionalFilePath, define_environment_option("--config.file", "The YAML config.")] = None
    redis_url: Annotated[
        str | None,
        define_environment_option("--redis.url", "Such as redis://host:6379/0. Default: the embedded Redis."),
        Parameter(metavar="URL"),
    ] = None
    log_level: Annotated[
        str,
        define_environment_option("--log.level", "The minimum severity to log."),
        define_choices("debug", "info", "warn", "error"),
    ] = "info"
    log_format: Annotated[
        str,
        define_environment_option("--log.format", "The format of log lines."),
        define_choices("logfmt", "json"),
    ] = "logfmt"


DEFAULT_OPTIONS = CommonOptions()


def create_logging_initializer(options: CommonOptions) -> Callable[[], None]:
    """Returns a function that configures logging. It is picklable, because child processes receive it."""
    return partial(configure_logging, options.log_level, options.log_format)


type OutputFormat = Annotated[Literal["table", "json"], define_format_option("table", "json")]
type ListenAddressOption = Annotated[
    ListenAddress,
    define_environment_option("--web.listen-address", "The address to listen on."),
    Parameter(
        converter=make_converter(parse_listen_address),
        n_tokens=1,
        accepts_keys=False,
        metavar="HOST:PORT",
        show_default=f"{DEFAULT_LISTEN_ADDRESS.host}:{DEFAULT_LISTEN_ADDRESS.port}",
    ),
]


def define_input_file(contents: str) -> Parameter:
    """Defines the positional argument of a command that reads a file of `contents`."""
    return Parameter(name="file", help=f"{contents}, as CSV or JSON, optionally gzipped. - is standard input.")


type EncodingOption = Annotated[str, Parameter(metavar="NAME", help="The file's encoding, such as gbk.")]
type SourceOption = Annotated[
    str | None, Parameter(metavar="NAME", help="Read the file with the fields and preset of this source.")
]
