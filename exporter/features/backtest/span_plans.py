"""Decides which spans of one channel promtool evaluates for one rule group, and joins their results."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from exporter.features.backtest.chunks import (
    AlertRanges,
    build_alert_series,
    clip_alert_ranges,
    merge_alert_ranges,
    read_selected_series,
)
from exporter.features.backtest.episodes import SpanInput
from exporter.features.backtest.rule_groups import RuleEvaluationGroup
from exporter.features.backtest.scrapes import ChannelScrapes, SampleSeries
from exporter.features.backtest.screening import Prediction
from exporter.features.backtest.span_history import build_span_input
from exporter.features.backtest.tick_ranges import clip_ranges, merge_ranges

# A span has a fixed cost of about this many steps, so nearer spans are merged. This affects only the speed.
_MAX_GAP_STEPS = 12


class SpanPlan:
    """Evaluates every tick. `input_alerts` are those of the groups with a shorter interval."""

    def __init__(self, group: RuleEvaluationGroup, scrapes: ChannelScrapes, input_alerts: AlertRanges) -> None:
        self.group = group
        self._scrapes = scrapes
        self._input_alerts = input_alerts
        self._spans = merge_ranges([range(scrapes.tick_count)])
        self._results: dict[range, AlertRanges] = {}

    def list_unevaluated_spans(self) -> list[range]:
        return [span for span in self._spans if span not in self._results]

    def read_span(self, span: range) -> SpanInput:
        return SpanInput(self._read_input_series(span), span)

    def _read_input_series(self, ticks: range) -> list[SampleSeries]:
        scraped_series = read_selected_series(self._scrapes, ticks, self.group.has_selector_for)
        return [*scraped_series, *build_alert_series(self._input_alerts, ticks)]

    def add_results(self, results: dict[range, AlertRanges]) -> None:
        """`results` has every unevaluated span. Afterwards there can be new ones."""
        self._results |= results

    def collect_firing_ranges(self) -> AlertRanges:
        return merge_alert_ranges(self._results[span] for span in self._spans)


class TransitionPlan(SpanPlan):
    """Evaluates a span around each start and each end in `prediction`, which applies between the spans."""

    def __init__(self, prediction: Prediction, scrapes: ChannelScrapes) -> None:
        super().__init__(prediction.interpreter.group, scrapes, prediction.input_alerts)
        self._prediction = prediction
        self._spans = []
        self._add_spans(self._plan_spans())

    def _plan_spans(self) -> Iterator[range]:
        """A span has the step before the expression changes, and every step until ALERTS follows."""
        interval_ticks = self.group.interval_ticks
        for rule_index, alerts in self._prediction.state.active_ranges.items():
            pending_ticks, keep_firing_ticks = self.group.get_alert_durations(rule_index)
            for tick_ranges in alerts.values():
                for ticks in tick_ranges:
                    if len(ticks) > pending_ticks:
                        yield range(ticks.start - interval_ticks, ticks.start + pending_ticks + interval_ticks)
                        if ticks.stop < self._scrapes.tick_count:
                            yield range(ticks.stop - interval_ticks, ticks.stop + keep_firing_ticks + interval_ticks)

    def _add_spans(self, spans: Iterable[range]) -> None:
        clipped_spans = clip_ranges([*self._spans, *spans], 0, self._scrapes.tick_count)
        self._spans = merge_ranges(clipped_spans, _MAX_GAP_STEPS * self.group.interval_ticks)

    def read_span(self, span: range) -> SpanInput:
        ticks = range(max(0, span.start - self.group.warm_up_ticks), span.stop)
        return build_span_input(self._prediction, self._read_input_series(ticks), ticks, span)

    def add_results(self, results: dict[range, AlertRanges]) -> None:
        """Extends a span in which promtool contradicts the prediction, until that can affect no later tick."""
        super().add_results(results)
        group = self.group
        effect_ticks = group.warm_up_ticks + max(sum(group.get_alert_durations(index)) for index in group.alert_rules)
        effect_ticks += group.interval_ticks
        for span, firing_ranges in results.items():
            tail = span[-effect_ticks:]
            if clip_alert_ranges(firing_ranges, tail) != clip_alert_ranges(self._prediction.firing_ranges, tail):
                self._add_spans([range(span.start, span.stop + max(len(span), effect_ticks))])

    def collect_firing_ranges(self) -> AlertRanges:
        tick_count = self._scrapes.tick_count
        bounded_spans = [range(0), *self._spans, range(tick_count, tick_count)]
        gaps = (range(span.stop, next_span.start) for span, next_span in pairwise(bounded_spans))
        predicted_ranges = (clip_alert_ranges(self._prediction.firing_ranges, gap) for gap in gaps)
        return merge_alert_ranges([super().collect_firing_ranges(), *predicted_ranges])
