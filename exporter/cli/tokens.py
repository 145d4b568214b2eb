"""Rewrites the command-line forms that cyclopts does not accept into forms that it does.

These are options before the command, as in Prometheus's own tools, and abbreviated options.
"""

from collections.abc import Sequence

from cyclopts import App, Parameter

# No `--no-x` flags, no JSON in values, and the last value of a repeated option is used.
DEFAULT_PARAMETER = Parameter(negative=(), json_dict=False, json_list=False, allow_repeating=True, show_choices=False)
_END_OF_OPTIONS = "--"


def normalize_tokens(app: App, tokens: Sequence[str]) -> list[str]:
    """Returns `tokens` with the command and subcommand first, and with every option's full name."""
    end_index = tokens.index(_END_OF_OPTIONS) if _END_OF_OPTIONS in tokens else len(tokens)
    argument_tokens = list(tokens[:end_index])
    command_path: list[str] = []
    while (index := _find_command_index(app, argument_tokens)) is not None:
        command_path.append(argument_tokens.pop(index))
        app = app[command_path[-1]]
    return [*command_path, *_normalize_options(app, argument_tokens), *tokens[end_index:]]


def _list_subcommands(app: App) -> list[str]:
    return [name for name in app if not name.startswith("-")]


def _find_command_index(app: App, tokens: Sequence[str]) -> int | None:
    """Returns the index of the first token that names a subcommand of `app` and is not an option's value."""
    subcommands = _list_subcommands(app)
    candidate_indexes = [index for index, token in enumerate(tokens) if token in subcommands]
    for index in candidate_indexes:
        previous_token = tokens[index - 1] if index else ""
        if not _is_bare_option(previous_token) or _is_value_optional(app[tokens[index]], previous_token):
            return index
    # A command is required, so the option before it is probably unknown. The command's parser reports that.
    if candidate_indexes and app.default_command is None:
        return candidate_indexes[0]
    return None


def _is_bare_option(token: str) -> bool:
    return token.startswith("--") and "=" not in token


def _read_options(app: App) -> dict[str, bool]:
    """Maps each option of `app` to whether it can be used without a value."""
    options = dict.fromkeys((*app.help_flags, *app.version_flags), True)
    if app.default_command is not None:
        for argument in app.assemble_argument_collection(default_parameter=DEFAULT_PARAMETER):
            is_value_optional = argument.is_flag() or bool(argument.parameter.consume_multiple)
            options |= dict.fromkeys(argument.names, is_value_optional)
    return options


def _is_value_optional(app: App, flag: str) -> bool:
    options = _read_options(app)
    if options.get(_expand_abbreviation(flag, options)):
        return True
    return any(_is_value_optional(app[name], flag) for name in _list_subcommands(app))


def _expand_abbreviation(flag: str, options: dict[str, bool]) -> str:
    matches = [option for option in options if option.startswith(flag)]
    return matches[0] if len(matches) == 1 else flag


def _normalize_options(app: App, tokens: Sequence[str]) -> list[str]:
    options = _read_options(app)
    normalized_tokens: list[str] = []
    for token in tokens:
        flag, separator, value = token.partition("=")
        previous_token = normalized_tokens[-1] if normalized_tokens else ""
        if flag.startswith("-") and " " in flag and _is_bare_option(previous_token):
            # Text with a space, as in `--reason "- planned upgrade"`, is a value although it starts with a dash.
            normalized_tokens[-1] += f"={token}"
        elif flag.startswith("--"):
            normalized_tokens.append(_expand_abbreviation(flag, options) + separator + value)
        else:
            normalized_tokens.append(token)
    return normalized_tokens
