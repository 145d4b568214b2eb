"""The rule engine of a backtest."""

import weakref
from unittest.mock import Mock

import numpy as np
import pytest

from bench.fleet.model import ChannelModel, Incident, Subchannel
from bench.fleet.scrapes import SimulatedScrapes
from bench.fleet.traffic import simulate_traffic
from exporter.config.schema import Config
from exporter.domain.durations import DAY, HOUR
from exporter.features.backtest import chunks, engine, promtool, screening
from exporter.features.backtest.engine import evaluate_rule_files, evaluate_rules
from exporter.features.backtest.interpreter import program
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.span_plans import TransitionPlan
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from tests.support.scrapes import ArrayScrapes, build_rule_files

pytestmark = pytest.mark.integration

SPECIAL_CHARACTER_CHANNEL = '<b>"支付\\宝"{a},\n~'
ALERT_LABELS = "alertname, alertstate, severity"
LOW_ALERT = f'max without ({ALERT_LABELS}) (ALERTS{{alertname="Low", alertstate="firing"}})'
LOW_RULES = [
    {"record": "low", "expr": "x < 1"},
    {"alert": "Low", "expr": f"low or {LOW_ALERT} unless min_over_time(x[1m]) > 1", "labels": {"severity": "critical"}},
]
ECHO_RULE = {"alert": "Echo", "expr": f"low and {LOW_ALERT}", "for": "15s"}


def select_firing_alert(alert_name, lookback):
    selector = f'ALERTS{{alertname="{alert_name}", alertstate="firing"}}'
    return f"max without ({ALERT_LABELS}) (last_over_time({selector}[{lookback}]))"


RULE_SETS = {
    "an alert holds itself": {"5s": LOW_RULES, "15s": [ECHO_RULE]},
    "a resolved alert inhibits or enables others": {
        "5s": [
            {"alert": "Low", "expr": "x < 1", "for": "20s"},
            {
                "record": "recent",
                "expr": f'max without ({ALERT_LABELS}) (last_over_time(ALERTS{{alertname="Low"}}[25m]))',
            },
            {"alert": "Inhibited", "expr": "x == 1 unless recent", "keep_firing_for": "1m"},
            {"alert": "Enabled", "expr": "x == 3 and recent", "for": "10s"},
        ],
        "30s": [
            {"alert": "SlowInhibited", "expr": "x == 1 unless recent", "for": "1m"},
            {"alert": "SlowEnabled", "expr": "x == 3 and recent"},
        ],
    },
    "a recording holds a value": {
        "5s": [
            {"record": "held", "expr": f"last_over_time(held[20m]) and {LOW_ALERT} or x offset 1m and {LOW_ALERT}"},
            {"alert": "Low", "expr": "x < 1 or x < held", "for": "10s"},
            {"alert": "Long", "expr": "max_over_time(x[5m]) > 1 and held offset 4m"},
        ]
    },
    "two alerts inhibit each other": {
        "5s": [
            {"alert": "Low", "expr": f"x < 1 unless {select_firing_alert('High', '2m')}", "for": "10s"},
            {"alert": "High", "expr": f"x > 1 unless {select_firing_alert('Low', '1m')}", "keep_firing_for": "30s"},
        ]
    },
    "a recording holds an alert through a lull": {
        "5s": [
            {"record": "open", "expr": f"{LOW_ALERT} or last_over_time(state[5m]) == 1"},
            {"record": "state", "expr": "0 * (open and min_over_time(x[2m]) > 1 and state offset 3m) or open"},
            {"record": "changes", "expr": "count_over_time(state[2m]) < 20"},
            {"alert": "Low", "expr": "x < 1 unless min_over_time(state[10m]) == 0 or state == 1", "for": "5s"},
            {"alert": "Recent", "expr": "changes"},
        ]
    },
    "no state": {
        "5s": [
            {"record": "maximum", "expr": "max_over_time(x[30s])"},
            {"alert": "Changed", "expr": "maximum unless x == min_over_time(maximum[1m] offset 1m)", "for": "1m"},
        ],
        "30s": [
            {"alert": "Normal", "expr": "x == 2", "for": "2m", "keep_firing_for": "1m"},
            {"alert": "Aggregated", "expr": "min by (channel) (x) > 0", "for": "45s"},
        ],
    },
}


def evaluate_channels(channels, rules_by_interval, *, skips_ticks=True):
    timeline = Timeline.from_tick_count(0, channels[0].tick_count)
    return evaluate_rule_files(channels, timeline, build_rule_files(rules_by_interval), skips_ticks=skips_ticks)


def list_firing_ranges(episodes, alert_name):
    return [(episode.start, episode.end) for episode in episodes if episode.alert == alert_name]


def generate_channel(seed, tick_count=1800):
    """`x` is usually 2. It has periods of other values and of no samples, some of which are intermittent."""
    rng = np.random.default_rng(seed)
    scrapes = ArrayScrapes(f"channel{seed}", tick_count)
    for subchannel in ("", "a"):
        values = np.full(tick_count, 2.0)
        for start_tick in rng.integers(-20, tick_count, 4):
            for _ in range(rng.integers(1, 4)):
                ticks = np.arange(start_tick, start_tick + rng.choice([2, 10, 40, 200]))
                ticks = ticks[(ticks >= 0) & (ticks < tick_count) & (rng.random(len(ticks)) < rng.choice([0.7, 1, 1]))]
                values[ticks] = rng.choice([0, 0, 1, 3, np.nan])
                start_tick += rng.choice([10, 40, 200])
        scrapes.add_series("x", values, subchannel=subchannel)
    return scrapes


@pytest.fixture
def run_queries(monkeypatch):
    run_queries = Mock(wraps=promtool.run_queries)
    monkeypatch.setattr(promtool, "run_queries", run_queries)
    return run_queries


@pytest.fixture
def forbid_span_extension(monkeypatch):
    """An extension would hide a wrong prediction or a wrong history."""
    add_results = TransitionPlan.add_results

    def add_checked_results(plan, results):
        add_results(plan, results)
        assert plan.list_unevaluated_spans() == []

    monkeypatch.setattr(TransitionPlan, "add_results", add_checked_results)


def sum_evaluated_seconds(run_queries):
    return sum(max(query.elapsed_seconds for query in call.args[3]) for call in run_queries.call_args_list)


@pytest.mark.usefixtures("forbid_span_extension")
@pytest.mark.parametrize("rule_set", RULE_SETS)
def test_skipping_changes_no_result(rule_set, monkeypatch):
    # These sizes put many boundaries into the data, at ticks that are no multiple of an interval.
    monkeypatch.setattr(chunks, "_MIN_CHUNK_TICKS", 331)
    monkeypatch.setattr(chunks, "_MAX_CHUNK_TICKS", 331)
    monkeypatch.setattr(screening, "_MAX_EVALUATION_SAMPLES", 0)
    monkeypatch.setattr(screening, "_MIN_EVALUATION_STEPS", 50)
    channels = [generate_channel(seed) for seed in range(3)]
    expected = evaluate_channels(channels, RULE_SETS[rule_set], skips_ticks=False)
    alert_names = {rule["alert"] for rules in RULE_SETS[rule_set].values() for rule in rules if "alert" in rule}
    assert {episode.alert for episode in expected} == alert_names
    assert evaluate_channels(channels, RULE_SETS[rule_set]) == expected


@pytest.mark.usefixtures("forbid_span_extension")
def test_skipping_changes_no_result_of_the_shipped_rules():
    """The channel's incident has a lull of 2 minutes."""
    channel_incidents = (Incident(420, 540, success_factor=0.2), Incident(660, 780, success_factor=0.2))
    models = {
        "a": ChannelModel(duration_seconds=1800, order_rate=2, incidents=channel_incidents),
        "b": ChannelModel(
            duration_seconds=1800,
            order_rate=5,
            subchannels=(Subchannel("broken", 0.2), Subchannel("healthy", 0.8)),
            incidents=(Incident(600, 720, "broken", success_factor=0),),
        ),
    }
    channels = [SimulatedScrapes(model, simulate_traffic(model, name)) for name, model in models.items()]
    timeline = Timeline.from_tick_count(0, channels[0].tick_count)
    expected = evaluate_rules(channels, timeline, Config(), ["page.yml"], skips_ticks=False)
    assert [(episode.channel, episode.subchannel) for episode in expected] == [("a", ""), ("b", "broken")]
    assert all(720 < episode.end < timeline.end for episode in expected)
    assert evaluate_rules(channels, timeline, Config(), ["page.yml"]) == expected


@pytest.mark.parametrize("error", [-1, 1])
def test_promtool_overrides_a_wrong_prediction(monkeypatch, error):
    rules = {
        "5s": [{"alert": "Low", "expr": f"abs(x) < 10 or {LOW_ALERT} and abs(x) < 30"}],
        "15s": [{"alert": "Echo", "expr": LOW_ALERT}],
    }
    ramp = np.arange(0, 40, 0.5)
    scrapes = ArrayScrapes("c", 600).add_series("x", np.concatenate((ramp[::-1], [0] * 200, ramp, [40] * 240)))
    expected = evaluate_channels([scrapes], rules, skips_ticks=False)
    wrong_functions = {
        "abs": lambda vector: {key: row._replace(values=row.values + error / 2) for key, row in vector.items()}
    }
    monkeypatch.setattr(program, "INSTANT_FUNCTIONS", wrong_functions)
    assert {episode.alert for episode in expected} == {"Low", "Echo"}
    assert evaluate_channels([scrapes], rules) == expected


@pytest.mark.parametrize("skips_ticks", [True, False])
def test_each_episode_is_listed_and_slower_rules_see_faster_alerts(skips_ticks):
    values = [2] * 6 + [0] * 9 + [2] * 25 + [0] * 2
    channels = [ArrayScrapes(name, len(values)).add_series("x", values) for name in (SPECIAL_CHARACTER_CHANNEL, "b")]
    all_episodes = evaluate_channels(channels, {"5s": LOW_RULES, "15s": [ECHO_RULE]}, skips_ticks=skips_ticks)
    episodes = [episode for episode in all_episodes if episode.channel == SPECIAL_CHARACTER_CHANNEL]
    # Prometheus 3 ends the first episode one tick earlier than Prometheus 2.
    assert [(start, end // 10) for start, end in list_firing_ranges(episodes, "Low")] == [(30, 13), (200, 20)]
    assert list_firing_ranges(episodes, "Echo") == [(45, 75)]


def test_a_failed_scrape_makes_series_stale():
    scrapes = ArrayScrapes("c", 20).add_series("x", [0] * 9 + [np.nan] + [0] * 10)
    episodes = evaluate_channels([scrapes], {"5s": LOW_RULES, "15s": [ECHO_RULE]})
    assert list_firing_ranges(episodes, "Echo") == [(15, 45), (75, 95)]


def test_the_spans_of_all_channels_share_one_short_run(run_queries):
    times = np.arange(0, DAY, EVALUATION_INTERVAL_SECONDS)
    channels = [
        ArrayScrapes(str(hour), len(times)).add_series("x", np.where(times == hour * HOUR, 0, 2)) for hour in range(24)
    ]
    episodes = evaluate_channels(channels, {"5s": LOW_RULES})
    assert [episode.start for episode in episodes] == list(range(0, DAY, HOUR))
    assert run_queries.call_count == 1
    assert sum_evaluated_seconds(run_queries) < HOUR / 4


@pytest.mark.parametrize(
    "rules",
    [
        {"30s": [{"alert": "Long", "expr": "x == 1", "for": "5m"}]},
        {
            "5s": [
                {"record": "state", "expr": "x == 1 and x offset 5s == 0 or x * last_over_time(state[1h])"},
                {"alert": "Long", "expr": "state == 1", "for": "5m"},
            ]
        },
    ],
    ids=["stateless", "stateful"],
)
def test_an_alert_that_fires_for_days_is_evaluated_only_at_its_start_and_end(run_queries, rules):
    times = np.arange(0, 5 * DAY, EVALUATION_INTERVAL_SECONDS)
    scrapes = ArrayScrapes("c", len(times)).add_series("x", (times >= HOUR) & (times < 4 * DAY))
    episodes = evaluate_channels([scrapes], rules)
    assert list_firing_ranges(episodes, "Long") == [(HOUR + 300, 4 * DAY)]
    assert sum_evaluated_seconds(run_queries) < HOUR / 4


def test_channels_are_released_before_the_last_one_is_read(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_RETAINED_TICKS", 40)
    live_channels = weakref.WeakSet()

    def generate_channels():
        for index in range(6):
            assert len(live_channels) <= 2
            scrapes = ArrayScrapes(str(index), 20).add_series("x", 0)
            live_channels.add(scrapes)
            yield scrapes

    rule_files = build_rule_files({"5s": LOW_RULES})
    assert len(evaluate_rule_files(generate_channels(), Timeline.from_tick_count(0, 20), rule_files)) == 6
