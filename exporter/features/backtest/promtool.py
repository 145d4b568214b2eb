"""Evaluates rules in Prometheus's engine, as a promtool unit test that expects no samples and so prints them all."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from exporter.domain.errors import PayrateError
from exporter.features.backtest.interpreter.range_functions import PrometheusVersion
from exporter.features.backtest.promql import TARGET_LABELS, find_selectors
from exporter.features.backtest.rule_groups import Rule
from exporter.features.backtest.scrapes import SampleSeries
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

_RULE_FILE_NAME = "rules.yml"
_TEST_FILE_NAME = "test.yml"
# Garbage collection is rare, for speed. Each process has one thread, because one process runs per CPU.
_GO_RUNTIME_DEFAULTS = frozendict(GOGC="400", GOMAXPROCS="1")
_MAX_ERROR_OUTPUT_LENGTH = 1000
_SAFE_LABEL_VALUE_PATTERN = re.compile(r"[\w .()/:+-]*", re.ASCII)
_HEX_PREFIX = "~"
_VERSION_PATTERN = re.compile(r"version v?(\d+)\.(\d+)")
# These match promtool's failure report, which has no machine-readable format.
_RESULT_PATTERN = re.compile(r"^\s*got: (.*)", re.MULTILINE)
_SAMPLE_PATTERN = re.compile(r"\{([^}]*)\} ([^,\s]+)")
_LABEL_PATTERN = re.compile(r'(\w+)="([^"]*)"')


class TooManySamplesError(PayrateError):
    """A query exceeded promtool's limit of 10,000 samples, which is not configurable."""


class Query(NamedTuple):
    expression: str
    elapsed_seconds: int  # since tick 0


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float


class ProcessRegistry:
    """The promtool processes that worker threads wait for, so that the main thread can kill them."""

    def __init__(self) -> None:
        self._processes: set[subprocess.Popen[str]] = set()

    @contextmanager
    def register_process(self, process: subprocess.Popen[str]) -> Iterator[None]:
        self._processes.add(process)
        try:
            yield
        finally:
            self._processes.remove(process)

    def kill_processes(self) -> None:
        for process in self._processes.copy():
            process.kill()


def find_promtool() -> str:
    if executable := shutil.which("promtool"):
        return executable
    raise PayrateError("promtool is not installed: it comes with Prometheus, and must be on PATH for a backtest")


@cache
def read_version() -> PrometheusVersion:
    process = subprocess.run([find_promtool(), "--version"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    output = process.stdout + process.stderr
    if match := _VERSION_PATTERN.search(output):
        return int(match[1]), int(match[2])
    raise PayrateError(f"promtool --version printed no version: {output.strip()[:_MAX_ERROR_OUTPUT_LENGTH]}")


def run_queries(
    input_series: Iterable[SampleSeries],
    rules: list[Rule],
    interval_seconds: int,
    queries: Sequence[Query],
    process_registry: ProcessRegistry | None = None,
) -> list[Sample]:
    """Evaluates `rules` until the time of the last query, and returns the samples of all `queries`."""
    documents = {
        _RULE_FILE_NAME: {"groups": [{"name": "backtest", "rules": rules}]},
        _TEST_FILE_NAME: {
            "rule_files": [_RULE_FILE_NAME],
            "evaluation_interval": f"{interval_seconds}s",
            "tests": [_build_test_case(input_series, rules, queries)],
        },
    }
    with tempfile.TemporaryDirectory(prefix="payrate-") as directory:
        for file_name, document in documents.items():
            Path(directory, file_name).write_text(json.dumps(document))
        output, exit_status = _run_test_file(directory, process_registry or ProcessRegistry())
    return _parse_output(output, exit_status)


def _build_test_case(
    input_series: Iterable[SampleSeries], rules: list[Rule], queries: Sequence[Query]
) -> dict[str, Any]:
    # Every label slows evaluation, so `job` is added only if a rule selects by it.
    target_labels = dict(TARGET_LABELS) if any(_has_job_matcher(rule) for rule in rules) else {}
    return {
        "interval": f"{EVALUATION_INTERVAL_SECONDS}s",
        "input_series": [
            {"series": _format_series(series, target_labels), "values": " ".join(_format_values(series))}
            for series in input_series
        ],
        "promql_expr_test": [{"expr": query.expression, "eval_time": f"{query.elapsed_seconds}s"} for query in queries],
    }


def _has_job_matcher(rule: Rule) -> bool:
    return any(matcher.label == "job" for selector in find_selectors(rule["expr"]) for matcher in selector.matchers)


def _run_test_file(directory: str, process_registry: ProcessRegistry) -> tuple[str, int]:
    """Returns promtool's output and exit status."""
    with (
        subprocess.Popen(
            [find_promtool(), "test", "rules", _TEST_FILE_NAME],
            cwd=directory,
            env={**_GO_RUNTIME_DEFAULTS, **os.environ, "TMPDIR": directory},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
        process_registry.register_process(process),
    ):
        output, _ = process.communicate()
    return output, process.returncode


def _parse_output(output: str, exit_status: int) -> list[Sample]:
    # The exit status is the same for a result and for an error, so only the text distinguishes them.
    if "too many samples" in output:
        raise TooManySamplesError("one channel has too many subchannels for promtool; backtest fewer of them at a time")
    results = _RESULT_PATTERN.findall(output)
    if "err:" in output or (exit_status and not results):
        raise PayrateError(f"promtool failed ({exit_status}): {output.strip()[:_MAX_ERROR_OUTPUT_LENGTH]}")
    return [
        Sample(_parse_labels(labels_text), float(value_text))
        for result in results
        for labels_text, value_text in _SAMPLE_PATTERN.findall(result)
    ]


def _parse_labels(text: str) -> dict[str, str]:
    return {label: _decode_label_value(value) for label, value in _LABEL_PATTERN.findall(text)}


def _format_series(series: SampleSeries, target_labels: dict[str, str]) -> str:
    labels = target_labels | series.labels
    labels_text = ",".join(f'{label}="{_encode_label_value(value)}"' for label, value in labels.items() if value)
    return f"{series.name}{{{labels_text}}}"


def _encode_label_value(value: str) -> str:
    """Hex-encodes a `value` that would need escaping in YAML, in PromQL or in promtool's report."""
    if _SAFE_LABEL_VALUE_PATTERN.fullmatch(value):
        return value
    return _HEX_PREFIX + value.encode().hex()


def _decode_label_value(value: str) -> str:
    if value.startswith(_HEX_PREFIX):
        return bytes.fromhex(value.removeprefix(_HEX_PREFIX)).decode()
    return value


def _format_values(series: SampleSeries) -> Iterator[str]:
    """Yields each run of equal values in promtool's expanding notation."""
    values = series.values
    is_absent = np.isnan(values)
    is_repeated = (values[1:] == values[:-1]) | (is_absent[1:] & is_absent[:-1])
    run_starts = np.flatnonzero(np.concatenate(([True], ~is_repeated))[: len(values)])
    repeat_counts = np.diff(run_starts, append=len(values)) - 1
    runs = zip(values[run_starts].tolist(), repeat_counts.tolist(), strict=True)
    for index, (value, repeat_count) in enumerate(runs):
        if isnan(value) and not index:
            # A staleness marker would create the series, which slows every query until its first sample.
            yield f"_x{repeat_count + 1}"
        elif isnan(value):
            yield f"stale _x{repeat_count}" if repeat_count else "stale"
        else:
            yield f"{value:.17g}+0x{repeat_count}" if repeat_count else f"{value:.17g}"
    yield "stale"
