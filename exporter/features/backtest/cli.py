"""`payrate backtest`."""

import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.console.options import (
    DEFAULT_ENCODING,
    DEFAULT_OPTIONS,
    DURATION_PARAMETER,
    CommonOptions,
    EncodingOption,
    OptionalFilePath,
    SourceOption,
    define_format_option,
    define_input_file,
)
from exporter.console.output import NumericHeading, print_json, print_table
from exporter.console.progress import create_progress_reporter
from exporter.console.signals import convert_signals_to_interrupt
from exporter.domain.durations import DAY
from exporter.domain.errors import PayrateError
from exporter.domain.times import format_time
lazy from exporter.features.backtest.formatting import (
    build_notes,
    format_episode_duration,
    format_local_time,
    format_reference_delay,
)
lazy from exporter.features.backtest.models import BacktestRequest, BacktestResult
lazy from exporter.features.backtest.page import render_page
lazy from exporter.features.backtest.service import execute_backtest

_DEFAULT_MAX_DURATION_SECONDS = 92 * DAY


def run_backtest(
    file: Annotated[str, define_input_file("Events")],
    /,
    *,
    encoding: EncodingOption = DEFAULT_ENCODING,
    source: SourceOption = None,
    history_file: Annotated[
        str | None,
        Parameter(name="--history", metavar="FILE", help="Earlier events or hourly counts to learn thresholds from."),
    ] = None,
    html_file: Annotated[
        OptionalFilePath, Parameter(name="--html", help="Also write an HTML report with a chart per channel.")
    ] = None,
    max_duration_seconds: Annotated[
        int, DURATION_PARAMETER, Parameter(name="--longest", show_default="92d", help="The maximum duration to replay.")
    ] = _DEFAULT_MAX_DURATION_SECONDS,
    output_format: Annotated[Literal["table", "json", "html"], define_format_option("table", "json", "html")] = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    config = load_config(options.config_file)
    if html_file:
        _validate_html_file(html_file, file, history_file)
    # promtool must be stopped when the backtest is terminated. An ignored signal (nohup) stays ignored.
    termination_signals = (signal.SIGTERM, signal.SIGHUP)
    convert_signals_to_interrupt(
        *(number for number in termination_signals if signal.getsignal(number) != signal.SIG_IGN)
    )
    request = BacktestRequest(
        events_file=file,
        history_file=history_file,
        encoding=encoding,
        source_name=source,
        max_duration_seconds=max_duration_seconds,
        should_draw_charts=html_file is not None or output_format == "html",
    )
    with create_progress_reporter() as progress:
        result = execute_backtest(request, config, progress.update)
    for note in build_notes(result):
        print(note, file=sys.stderr)
    if output_format == "json":
        print_json(_build_json_document(result))
    elif output_format == "table":
        _print_result(result, config)
    if request.should_draw_charts:
        html = render_page(result, Path(file).name, config.timezone)
        if output_format == "html":
            sys.stdout.buffer.write(html.encode())
        if html_file:
            html_file.write_text(html, encoding="utf-8")


def _validate_html_file(html_file: Path, *input_files: str | None) -> None:
    if html_file.is_dir() or not html_file.parent.is_dir():
        raise PayrateError(f"--html must be a file in an existing directory, but is {html_file}")
    if html_file.resolve() in (Path(input_file).resolve() for input_file in input_files if input_file):
        raise PayrateError(f"--html would overwrite the input {html_file}")


def _build_json_document(result: BacktestResult) -> dict[str, object]:
    return {
        "alerts": [episode._asdict() for episode in result.alerts],
        "plain_rule": [episode._asdict() for episode in result.reference_alerts],
        "start": result.start,
        "end": result.end,
        "events": result.event_count,
        "left_out": result.excluded_event_count,
        "rejected": result.error_summary.rejected_count,
    }


def _print_result(result: BacktestResult, config: Config) -> None:
    start = format_time(result.start, config.timezone)
    end = format_time(result.end, config.timezone)
    print(f"Replayed {result.event_count:,} events, from {start} to {end}.\n")
    if result.alerts:
        _print_alerts(result, config)
    else:
        print("No alert would have fired.")
    _print_alert_counts(result)


def _print_alerts(result: BacktestResult, config: Config) -> None:
    rows = (
        [
            format_local_time(episode.start, config.timezone),
            format_episode_duration(result, episode),
            episode.alert,
            episode.severity,
            episode.channel,
            episode.subchannel,
            format_reference_delay(result, episode),
        ]
        for episode in result.alerts
    )
    print_table(["start", "lasted", "alert", "severity", "channel", "subchannel", "plain rule"], rows)


def _print_alert_counts(result: BacktestResult) -> None:
    critical_counts = Counter(episode.channel for episode in result.alerts if episode.severity == "critical")
    reference_counts = Counter(episode.channel for episode in result.reference_alerts)
    if channels := sorted(critical_counts | reference_counts):
        print()
        print_table(
            ["channel", NumericHeading("pages"), NumericHeading("plain rule")],
            ([channel, critical_counts[channel], reference_counts[channel]] for channel in channels),
        )
    print(
        f"\nPages: {critical_counts.total()}. "
        f"The plain rule (5m ratio under 90% at two 30 s polls): {reference_counts.total()}."
    )
