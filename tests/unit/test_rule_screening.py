"""The parts of a backtest's rule engine that need no promtool."""

from math import nan
from unittest.mock import create_autospec

import numpy as np
import pytest

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.features.backtest.engine import PAYMENT_RULE_FILES
from exporter.features.backtest.interpreter.program import Evaluation
from exporter.features.backtest.promql import preserves_unknown_labels
from exporter.features.backtest.reference_rule import evaluate_reference_rule
from exporter.features.backtest.rule_groups import build_rule_groups, split_group
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.screening import GroupInterpreter, predict_alerts, query_series
from exporter.generate.rules import render_rule_files
from tests.support.scrapes import ArrayScrapes, build_rule_files

PROMETHEUS_2 = (2, 42)
PROMETHEUS_3 = (3, 0)


def test_a_timeline_skips_gaps():
    timeline = Timeline([(100, 112), (1000, 1005)])
    assert timeline.compute_timestamps(0, timeline.tick_count).tolist() == [100, 105, 110, 1000, 1005]
    assert (timeline.start, timeline.get_timestamp(3), timeline.end) == (100, 1000, 1005)
    assert [timeline.find_tick(timestamp) for timestamp in (0, 105, 500, 2000)] == [0, 1, 3, 5]


@pytest.mark.parametrize(("version", "stop_tick"), [(PROMETHEUS_2, 10), (PROMETHEUS_3, 9)])
def test_an_alert_fires_after_its_pending_time(version, stop_tick):
    rule = {"alert": "High", "expr": "max_over_time(x[10s]) > 0", "for": "15s"}
    [group] = build_rule_groups(build_rule_files({"5s": [rule]}))
    scrapes = ArrayScrapes("c", 12).add_series("x", [1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0])
    assert predict_alerts(scrapes, [GroupInterpreter(group, version)]) == {
        (("alertname", "High"), ("alertstate", "firing"), ("channel", "c")): [range(8, stop_tick)]
    }


def test_a_query_reads_recordings_across_chunks():
    rule_files = build_rule_files({"5s": [{"record": "previous", "expr": "x offset 10s"}]})
    scrapes = ArrayScrapes("c", 30_000).add_series("x", np.arange(30_000))
    ticks = range(3, 30_000, 7)
    [series] = query_series(scrapes, rule_files, "previous + 2", ticks, PROMETHEUS_3)
    assert series.values.tolist() == list(ticks)


@pytest.mark.parametrize(
    "expression", ["rate(x[1m])", "max_over_time(x[5m:1m])", "x @ 1", "x offset -1m", "stddev(x)", '{a="b"}']
)
def test_an_unsupported_expression_is_rejected(expression):
    with pytest.raises(PayrateError, match="does not support this PromQL expression"):
        query_series(ArrayScrapes("c", 1), {}, expression, version=PROMETHEUS_3)


def test_lookbacks_add_up_through_recordings_but_not_through_alerts():
    rules = [
        {"record": "maximum", "expr": "max_over_time(x[1m] offset 1m)"},
        {"alert": "First", "expr": 'min_over_time(maximum[30s]) unless last_over_time(ALERTS{alertname="Second"}[2m])'},
        {"alert": "Second", "expr": "x offset 2m"},
        {"alert": "Independent", "expr": "x"},
    ]
    [group] = build_rule_groups(build_rule_files({"5s": rules}))
    assert group.warm_up_ticks == 30
    assert [part.rules for part in split_group(group)] == [rules[:3], rules[3:]]


def test_only_the_alerts_of_the_selected_files_are_evaluated():
    groups = build_rule_groups(render_rule_files(Config()), ["channels.yml"])
    names = {rule.get("alert") or rule["record"] for group in groups for rule in group.rules}
    assert names >= {"PaymentEventsLate", "channel:payrate_channel_info:max"}
    assert names.isdisjoint({"PaymentChannelDegraded", "PaymentFailoverDrained", "channel:payrate_drained:bool"})


def test_the_reference_rule_needs_two_consecutive_polls():
    failure_counts = np.repeat([0, 11, 10, 11, 11, 11, nan, 11, 0], 6)
    scrapes = ArrayScrapes("c", len(failure_counts))
    for outcome, counts in {"fail": failure_counts, "success": 100 - failure_counts}.items():
        scrapes.add_series("payrate_orders", counts, subchannel="", window="5m", outcome=outcome)
    [episode] = evaluate_reference_rule(scrapes, Timeline.from_tick_count(0, scrapes.tick_count))
    assert (episode.alert, episode.channel, episode.start, episode.end) == ("PlainRule", "c", 120, 180)


def test_the_iteration_count_does_not_depend_on_the_length_of_an_alert(monkeypatch):
    rules = [
        {"record": "open", "expr": "last_over_time(state[1h]) == 1"},
        {"record": "state", "expr": "x == 1 or (x == 0 and open) or open"},
        {"alert": "Held", "expr": "state == 1"},
    ]
    [group] = build_rule_groups(build_rule_files({"5s": rules}))
    scrapes = ArrayScrapes("c", 1200).add_series("x", np.repeat([0, 1, 2, 0, 2], [10, 1, 1000, 1, 188]))
    set_feedback = create_autospec(Evaluation.set_feedback, side_effect=Evaluation.set_feedback)
    monkeypatch.setattr(Evaluation, "set_feedback", set_feedback)
    assert list(predict_alerts(scrapes, [GroupInterpreter(group, PROMETHEUS_3)]).values()) == [[range(10, 1011)]]
    assert set_feedback.call_count == 4


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("max without (a) (x) / ignoring (b) abs(y) > time()", True),
        ('x > on (a) group_left label_replace(vector(1), "a", "1", "", "")', True),
        ("x unless on () vector(1)", True),
        ("x > on () vector(1)", False),
        ("x and on (a) y", False),
        ("x or vector(1)", False),
        ("-abs(max by (a) (x))", False),
    ],
)
def test_spans_share_a_run_only_if_a_label_separates_them(expression, expected):
    assert preserves_unknown_labels(expression) is expected


def test_the_payment_rules_allow_a_fast_backtest():
    for group in build_rule_groups(render_rule_files(Config()), PAYMENT_RULE_FILES):
        GroupInterpreter(group, PROMETHEUS_3)
        assert group.preserves_unknown_labels
        assert group.warm_up_ticks // group.interval_ticks < 1000, "promtool replays up to this many steps in every run"
