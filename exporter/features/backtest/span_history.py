"""Builds a span's input with the earlier results of its rules, so that promtool needs no warm-up."""

from collections.abc import Iterator

import numpy as np

from exporter.features.backtest.chunks import build_alert_series
from exporter.features.backtest.episodes import SpanInput, get_history_metric
from exporter.features.backtest.interpreter.program import Evaluation
from exporter.features.backtest.rule_groups import ALERTS_METRIC
from exporter.features.backtest.scrapes import SampleSeries
from exporter.features.backtest.screening import GroupInterpreter, Prediction
from exporter.features.backtest.tick_ranges import convert_to_ticks


def build_span_input(prediction: Prediction, input_series: list[SampleSeries], ticks: range, span: range) -> SpanInput:
    """`input_series` has `ticks`, which are the group's warm-up and then `span`."""
    all_series = [
        *(_trim_series(series, prediction.interpreter, span) for series in input_series),
        *_build_recording_histories(prediction, input_series, range(ticks.start, span.start), span),
        *_build_alert_histories(prediction, span),
    ]
    return SpanInput([series for series in all_series if not np.isnan(series.values).all()], span)


def _build_recording_histories(
    prediction: Prediction, input_series: list[SampleSeries], history_ticks: range, span: range
) -> Iterator[SampleSeries]:
    if not history_ticks:
        return
    interpreter = prediction.interpreter
    history_series = [series._replace(values=series.values[: len(history_ticks)]) for series in input_series]
    evaluation = Evaluation(interpreter.program, history_series, history_ticks)
    feedback = prediction.state.read_feedback(evaluation.steps)
    evaluation.set_feedback(feedback, ())
    for index, rule in enumerate(interpreter.group.rules):
        if "record" in rule:
            for labels, row in (feedback[index] if index in feedback else evaluation.evaluate_rule(index)).items():
                values = np.repeat(row.fill_absent(np.nan), interpreter.group.interval_ticks)
                series = _append_absent_ticks(SampleSeries(rule["record"], dict(labels), values), span)
                yield _trim_series(series, interpreter, span)._replace(name=get_history_metric(index))


def _build_alert_histories(prediction: Prediction, span: range) -> Iterator[SampleSeries]:
    """A history starts early enough for promtool to reach the alert's state before any selector reads it."""
    group = prediction.interpreter.group
    for index, alerts in prediction.state.active_ranges.items():
        for labels, tick_ranges in alerts.items():
            alert_labels = dict(labels) | {"alertname": group.rules[index]["alert"]}
            lookback_ticks = max(
                group.find_lookback_ticks(ALERTS_METRIC, alert_labels | {"alertstate": alert_state})
                for alert_state in ("pending", "firing")
            )
            start_tick = span.start - lookback_ticks - sum(group.get_alert_durations(index)) - group.interval_ticks
            history_ticks = range(max(0, start_tick), span.start)
            for series in build_alert_series({labels: tick_ranges}, history_ticks, get_history_metric(index)):
                yield _append_absent_ticks(series, span)


def _append_absent_ticks(series: SampleSeries, span: range) -> SampleSeries:
    return series._replace(values=np.concatenate((series.values, np.full(len(span), np.nan))))


def _trim_series(series: SampleSeries, interpreter: GroupInterpreter, span: range) -> SampleSeries:
    """Removes the oldest ticks of `series`, which ends with `span`, that affect no selector in `span`.

    Those are the ticks beyond every lookback, leading ticks without a sample, and leading repetitions of a value.
    """
    group = interpreter.group
    values = series.values[-len(span) - group.find_lookback_ticks(series.name, series.labels) :]
    span_index = len(values) - len(span)
    first_index = min(int(np.isnan(values).argmin()), span_index)
    exact_ticks = group.round_up_ticks(convert_to_ticks(interpreter.program.exact_lookback_seconds[series.name]))
    change_index = first_index + int(np.append(values[first_index:] != values[first_index], True).argmax())
    first_index = max(first_index, min(change_index, span_index - exact_ticks) - group.interval_ticks)
    return series._replace(values=values[first_index:].copy())
