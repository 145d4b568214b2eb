"""The backtest's PromQL interpreter agrees with promtool."""

from math import isnan

import numpy as np
import pytest

from exporter.features.backtest import promtool
from exporter.features.backtest.interpreter.program import Evaluation, Program
from exporter.features.backtest.interpreter.vectors import freeze_labels
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from tests.support.scrapes import ArrayScrapes

pytestmark = pytest.mark.integration

TICK_COUNT = 72
OVER_TIME_FUNCTIONS = [f"{name}_over_time" for name in ("last", "min", "max", "avg", "sum", "count")]
RANGE_SELECTORS = ["x[5s]", "x[30s]", "total[1m]", "total[44s] offset 12s", "total[1h]", "x[20s] offset 1h"]
RANGE_SELECTORS += ["earlier[45s]", "later[45s]", "later[30s] offset 15s"]
EXPRESSIONS = [
    *(f"{function}({selector})" for function in (*OVER_TIME_FUNCTIONS, "increase") for selector in RANGE_SELECTORS),
    *(f"{function}(ratio[30s])" for function in OVER_TIME_FUNCTIONS),
    *('x{a="1"}', 'x{a!="1", b=~"p|"}', 'x{a!~"1|2"}', 'x{missing=""}', 'x{missing!=""}', "missing"),
    *(f"{metric} offset {offset}" for metric in ("x", "earlier", "later") for offset in ("7s", "30s", "1h")),
    *("earlier", "later", "max without (b) (later)", "-x", "-x ^ 2", "2 ^ x", "1 - x - 2 * 3", "x % 2"),
    *(f"{operator} without (b) (ratio)" for operator in ("sum", "min", "max", "avg", "count", "group")),
    *("sum by (a) (x)", "max(x)", "topk without (b) (1, unique)", "bottomk by (channel) (2, unique)", "topk(9, x)"),
    *(f"x {operator} ignoring (b) group_left y" for operator in ("+", "/", "^", "==", "!=", "<", ">=", "<= bool")),
    *(f"x {operator} {matching} y" for operator in ("and", "or", "unless") for matching in ("", "on (a)", "on ()")),
    *("y > ignoring (b) group_right x", "y - on (a) group_right (channel) x", "x > 1", "1 < x", "x > bool 1"),
    *('x{b="p"} * ignoring (b) y', 'x{b="p"} > on (a) y', "x * ignoring (b, owner) group_left (owner) info"),
    *("ratio or x", "x unless ratio", "ratio != 1", "ratio >= 0", "x unless ignoring (b) y", "x or earlier"),
    *(f"{function}(x - 1.5)" for function in ("abs", "ceil", "floor", "exp", "ln", "round", "sgn", "sqrt")),
    *("asin(x / 4)", "round(x / 3, 0.5)", "clamp(ratio, 1, 2)", "clamp(x, 2, 1)", "clamp_min(x, 2)", "clamp_max(x, 2)"),
    *('label_replace(x, "c", "<$1${1}>", "b", "(p)")', 'label_replace(y, "c", "new", "", "")'),
    *('label_replace(info, "owner", "", "", "")', "time() - x", "vector(time()) > 100", "vector(1)", "absent(y)"),
    *("time() > bool 100", "3"),
]


def generate_series():
    rng = np.random.default_rng(1)
    scrapes = ArrayScrapes("c", TICK_COUNT)

    def add_series(name, values, **labels):
        is_present = np.repeat(rng.random(TICK_COUNT // 4) < 0.8, 4) & (rng.random(TICK_COUNT) < 0.9)
        scrapes.add_series(name, np.where(is_present, values, np.nan), **labels)

    for a in "12":
        add_series("y", rng.integers(0, 4, TICK_COUNT), a=a)
        add_series("total", np.cumsum(rng.poisson(3, TICK_COUNT)) % 70, a=a)
        for b in "pq":
            add_series("x", rng.integers(0, 4, TICK_COUNT), a=a, b=b)
            add_series("unique", rng.random(TICK_COUNT), a=a, b=b)
    scrapes.add_series("x", rng.integers(0, 4, TICK_COUNT), a="3", b="")
    for owner, is_present in (("first", np.arange(TICK_COUNT) < 30), ("second", np.arange(TICK_COUNT) >= 30)):
        scrapes.add_series("info", np.where(is_present, 1, np.nan), a="1", owner=owner)
    return scrapes.all_series


@pytest.mark.parametrize("interval_seconds", [5, 15])
def test_each_construct_has_the_same_samples(interval_seconds):
    all_series = generate_series()
    rules = [
        {"record": "earlier", "expr": "max without (b) (x)", "labels": {"origin": "rule"}},
        # Has NaN and infinite values, which are samples.
        {"record": "ratio", "expr": "x / ignoring (b) group_left y"},
        *({"record": f"result{index}", "expr": expression} for index, expression in enumerate(EXPRESSIONS)),
        {"record": "later", "expr": "x + max without (b) (x)"},
        {"record": "later", "expr": 'x{b="p"}'},
        {"record": "last", "expr": "max without (b) (later)"},
    ]
    program = Program(rules, interval_seconds, promtool.read_version())
    evaluation = Evaluation(program, all_series, range(TICK_COUNT))
    times = [tick * EVALUATION_INTERVAL_SECONDS for tick in evaluation.steps]
    selector = '{__name__=~"result.+|last"}'
    queries = [promtool.Query(f'label_replace({selector}, "at", "{time}", "", "")', time) for time in times]
    expected = {rule["record"]: {} for rule in rules}
    for labels, value in promtool.run_queries(all_series, rules, interval_seconds, queries):
        name, time = labels.pop("__name__"), int(labels.pop("at"))
        expected[name][freeze_labels(labels), time] = value
    assert any(isnan(value) for samples in expected.values() for value in samples.values())

    different_expressions = []
    for index, rule in enumerate(rules):
        samples = {
            (labels, times[step]): row.values[step]
            for labels, row in evaluation.evaluate_rule(index).items()
            for step in np.flatnonzero(row.is_present)
        }
        is_queried = rule["record"].startswith(("result", "last"))
        if is_queried and samples != pytest.approx(expected[rule["record"]], rel=1e-12, nan_ok=True):
            different_expressions.append(rule["expr"])
    assert different_expressions == []
