"""The application. Commands are registered by import path and imported on use, which keeps `--help` fast."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple
lazy from inspect import BoundArguments

lazy from cyclopts import App, CoercionError, CycloptsError

from exporter import __version__
from exporter.cli.help import HelpFormatter, print_help_section
from exporter.domain.errors import PayrateError
lazy from exporter.cli.tokens import DEFAULT_PARAMETER, normalize_tokens
lazy from exporter.console.options import create_logging_initializer

_DESCRIPTION = "Monitors the success rate of payment channels."
USAGE_EXIT_STATUS = 2
INTERRUPTED_EXIT_STATUS = 130
BROKEN_PIPE_EXIT_STATUS = 141
# Events are decoded into thousands of rows that form no cycles. The default threshold would collect for each batch.
_GC_THRESHOLD = 100_000


class Command(NamedTuple):
    name: str
    import_path: str  # of a function, or of an App with subcommands
    summary: str


COMMANDS = (
    Command("serve", "exporter.cli.serve:run_server", "Run the sidecar and the exporter."),
    Command("demo", "exporter.cli.demo:run_demo", "Run the whole stack on simulated channels."),
    Command("check", "exporter.cli.check:check_config", "Validate the config."),
    Command("generate", "exporter.cli.generate:generate_files", "Write rules, routes and dashboards for the config."),
    Command("send", "exporter.cli.send:send_file", "Record a file of events."),
    Command("explain", "exporter.cli.explain:explain_events", "Show how sample messages are parsed, without writing."),
    Command("rejects", "exporter.cli.rejects:list_rejections", "Show the latest rejected messages."),
    Command("status", "exporter.features.status.cli:show_status", "Show the channels as a table."),
    Command("order", "exporter.cli.order:show_order", "Show where an order is counted."),
    Command("incidents", "exporter.features.incidents.cli:app", "List incidents, or show an incident's evidence."),
    Command("failover", "exporter.features.failover.cli:app", "List, approve or reject failovers; restore channels."),
    Command(
        "page-test",
        "exporter.features.alertmanager.cli:send_test_alert",
        "Send a test alert to an owner via Alertmanager.",
    ),
    Command("report", "exporter.features.reports.cli:show_report", "Report on a range of days from the ledger."),
    Command("reconcile", "exporter.features.reconciliation.cli:app", "Compare the ledger with a reference file."),
    Command("monitor", "exporter.features.monitors.cli:show_monitor", "Show a monitor's top keys, or look up a key."),
    Command(
        "backtest", "exporter.features.backtest.cli:run_backtest", "Replay events and list the alerts that would fire."
    ),
    Command("learn", "exporter.features.baselines.cli:learn_from_file", "Load history to learn thresholds from."),
    Command("maintenance", "exporter.features.maintenance.cli:app", "List, add or end maintenance windows."),
)


def create_app() -> App:
    app = App(
        name="payrate",
        help=_DESCRIPTION,
        version=f"payrate {__version__}",
        default_parameter=DEFAULT_PARAMETER,
        help_format="plaintext",
        help_formatter=HelpFormatter(),
    )
    for index, command in enumerate(COMMANDS):
        app.command(command.import_path, name=command.name, help=command.summary, sort_key=index)
    return app


def parse_arguments(tokens: Sequence[str]) -> tuple[Callable[..., int | None], BoundArguments]:
    """Returns the command's function and its arguments. Exits with USAGE_EXIT_STATUS on a usage error."""
    app = create_app()
    try:
        command, arguments, _ = app.parse_args(normalize_tokens(app, tokens), exit_on_error=False, print_error=False)
    except CycloptsError as error:
        print(f"payrate: {_describe_usage_error(error)}", file=sys.stderr)
        print(f"See `{' '.join(['payrate', *(error.command_chain or ())])} --help`.", file=sys.stderr)
        sys.exit(USAGE_EXIT_STATUS)
    arguments.apply_defaults()
    return command, arguments


def _describe_usage_error(error: CycloptsError) -> str:
    # cyclopts omits the name of a positional argument from a converter's error.
    if isinstance(error, CoercionError) and error.argument and error.msg:
        name = error.argument.name
        label = name if name.startswith("-") else name.upper()
        return f"argument {label}: {error.msg}"
    return str(error)


def _print_overview() -> None:
    """Prints the top-level help without cyclopts and rich, whose import would exceed its 200 ms budget."""
    print(f"Usage: payrate COMMAND [OPTIONS]\n\n{_DESCRIPTION}\n")
    print_help_section("Commands", ((command.name, command.summary) for command in COMMANDS))
    print("`payrate COMMAND --help` lists a command's options, and `payrate --version` prints the version.")


def _run_command(tokens: list[str]) -> int | None:
    if tokens in ([], ["--help"], ["-h"]):
        _print_overview()
        return None
    command, arguments = parse_arguments(tokens)
    if options := arguments.arguments.get("options"):  # absent for --help and --version
        configure_logging = create_logging_initializer(options)
        configure_logging()
    return command(*arguments.args, **arguments.kwargs)


def _reopen_standard_output() -> None:
    """With PYTHONUNBUFFERED, as in the image, `sys.stdout.buffer` is a raw file, which drops the rest of a short write.

    Line buffering keeps text prompt, and a buffered writer retries until all bytes are written.
    """
    sys.stdout = open(  # noqa: SIM115 - it stays open until the process exits
        sys.stdout.fileno(), "w", buffering=1, encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False
    )


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    _reopen_standard_output()
    try:
        exit_status = _run_command(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except BrokenPipeError:
        # A normal exit would flush standard output again, and print a second error.
        os._exit(BROKEN_PIPE_EXIT_STATUS)
    except (PayrateError, OSError) as error:
        sys.exit(f"payrate: {error}")
    sys.exit(exit_status)
