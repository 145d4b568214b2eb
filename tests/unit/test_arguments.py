"""Argument parsing, help and terminal output of the command line."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from exporter.cli.main import COMMANDS, parse_arguments
from exporter.console.options import create_logging_initializer
from exporter.console.output import NumericHeading, print_table
from exporter.console.progress import create_progress_reporter


def parse_values(*tokens):
    _, arguments = parse_arguments(tokens)
    return arguments.arguments


@pytest.mark.parametrize(
    ("command_line", "canonical_command_line"),
    [
        ("--owner monitor report", "report --owner monitor"),
        (
            "--own monitor --channel status report --format json",
            "report --owner monitor --channel status --format json",
        ),
        ("--channel report report", "report --channel report"),
        ("--week report --owner monitor", "report --owner monitor --week"),
        ("--source send explain events.csv", "explain events.csv --source send"),
        ("--config.file check --dry-run reconcile report", "reconcile report --dry-run --config.file check"),
        ("--reason=serve maintenance add demo --for 1h", "maintenance add demo --for 1h --reason serve"),
        ("maintenance add --for 1h status", "maintenance add status --for 1h"),
        ("maintenance --reason end add list --for 1h", "maintenance add list --for 1h --reason end"),
        ("--override failover --reason show approve list", "failover approve list --override --reason show"),
        ("--channel list incidents", "incidents --channel=list"),
        ("status --format table --format json", "status --format json"),
    ],
)
def test_equivalent_command_lines(command_line, canonical_command_line):
    command, arguments = parse_arguments(command_line.split())
    assert (command, arguments) == parse_arguments(canonical_command_line.split())
    assert command.__module__.startswith("exporter.")


@pytest.mark.parametrize(
    ("tokens", "parameter", "expected"),
    [
        (["report"], "week", None),
        (["report", "--week"], "week", []),
        (["report", "--month", "2027-01"], "month", ["2027-01"]),
        (["report", "--channel", "[1]", "--channel", "none"], "channels", ["[1]", "none"]),
        (["send", "-"], "file", "-"),
        (["order", "-5"], "order_id", "-5"),
        (["order", "--", "--help"], "order_id", "--help"),
        (["explain", '{"order_id": "A"}'], "file", '{"order_id": "A"}'),
        (["monitor", "risk", "null"], "key", "null"),
        (["incidents", "--channel=-a"], "channels", ["-a"]),
        (["incidents", "--", "list"], "incident_id", "list"),
        (["failover", "restore", "a", "--to", "25%"], "target_percent", 25),
        (["failover", "reject", "a", "--reason", "- bank is back"], "reason", "- bank is back"),
        (["maintenance", "add", "a", "--days", "sat-sun"], "days", [5, 6]),
        (["reconcile", "-", "--tolerance", "0", "--tolerance.orders", "3"], "tolerance_orders", 3),
        (["generate", "--out=a", "--label", "a=b=c", "--label=d="], "labels", [("a", "b=c"), ("d", "")]),
        (["serve", "--web.listen-address", "[::1]:80"], "listen_address", ("::1", 80)),
    ],
)
def test_argument_values(tokens, parameter, expected):
    assert parse_values(*tokens)[parameter] == expected


def test_options_override_variables_and_empty_variables_are_unset(monkeypatch):
    monkeypatch.setenv("PAYRATE_CONFIG_FILE", "a b:c.yml")
    monkeypatch.setenv("PAYRATE_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("PAYRATE_LOG_FORMAT", "")
    monkeypatch.setenv("PAYRATE_ROLE", "export")
    monkeypatch.setenv("PAYRATE_WEB_LISTEN_ADDRESS", ":80")
    values = parse_values("serve", "--role=ingest")
    options = values["options"]
    assert (options.config_file, options.log_level, options.log_format) == (Path("a b:c.yml"), "debug", "logfmt")
    assert (values["role"], values["listen_address"]) == ("ingest", ("0.0.0.0", 80))


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("--colour status", "--colour"),
        ("statuz", "statuz"),
        ("failover aprove", "aprove"),
        ("failover approve", "id|channel"),
        ("failover show a --by b", "--by"),
        ("failover restore a --to 50", "argument --to"),
        ("generate", "--out"),
        ("generate --out a --fragments --kubernetes", "--fragments"),
        ("status --format csv", "--format"),
    ],
)
def test_usage_errors_exit_with_status_2(command_line, expected_message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(command_line.split())
    error_output = capsys.readouterr().err
    assert error_output.startswith("payrate: ")
    assert expected_message in error_output


@pytest.mark.parametrize("command_name", [command.name for command in COMMANDS])
def test_piped_help_is_plain_text(command_name, capsys):
    print_help, arguments = parse_arguments([command_name, "--help"])
    print_help(*arguments.args, **arguments.kwargs)
    help_text = capsys.readouterr().out
    assert help_text.isascii()
    assert "PAYRATE_CONFIG_FILE" in help_text


@pytest.mark.integration
def test_top_level_help_imports_no_command():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from exporter.cli.main import main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    command_modules = {command.import_path.partition(":")[0] for command in COMMANDS}
    assert not set(output.split()) & {*command_modules, "cyclopts", "rich"}


def test_logging_initializer_is_picklable():
    initializer = create_logging_initializer(parse_values("serve", "--log.format=json")["options"])
    assert pickle.loads(pickle.dumps(initializer)).args == ("info", "json")


def test_piped_table_is_plain_text(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_table(["name", NumericHeading("count")], [["云闪付", 1], ["a\x1b", 20]])
    assert capsys.readouterr().out == "NAME    COUNT\n云闪付      1\na\\x1b      20\n"


@pytest.mark.parametrize("text", ["[/bold] :smile:", "x" * 300], ids=["markup", "long"])
def test_terminal_output_preserves_text(text, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    print_table(["name"], [[text]])
    with create_progress_reporter() as progress:
        progress.update(text, 0.5)
        progress.print_message(text)
    output = capsys.readouterr()
    assert text in output.out
    assert text in output.err
