"""The committed dashboards, their queries, and input series for promtool."""

import json
import re

from tests.support.paths import REPOSITORY_ROOT

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (REPOSITORY_ROOT / "dashboards").glob("*.json")}
PANELS = {f"{name}/{panel['title']}": panel for name, dashboard in DASHBOARDS.items() for panel in dashboard["panels"]}
# Needs escaping in both a PromQL string and a regular expression.
SPECIAL_CHANNEL = 'it\'s "odd" (a|b)+\\.*'
REPLICA_NAMES = ("a", "b")


def format_selector(metric, **labels):
    matchers = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
    return f"{metric}{{{matchers}}}"


def _build_window_samples(window, outcome_counts, completeness):
    samples = [("payrate_window_completeness_ratio", {"window": window}, completeness)]
    result_count = outcome_counts["success"] + outcome_counts["fail"]
    for labels in ({"window": window}, {"window": window, "subchannel": "bank"}):
        for outcome, count in outcome_counts.items():
            samples.append(("payrate_orders", labels | {"outcome": outcome}, count))
        if result_count:
            success_ratio = outcome_counts["success"] / result_count
            samples.append(("payrate_success_ratio", labels | {"caliber": "realtime"}, success_ratio))
    return samples


def build_channel_series(
    name,
    *,
    success=0,
    fail=0,
    pending=0,
    completeness=1,
    alert=None,
    owner="wallets",
    is_live=True,
    maintenance=None,
    threshold=0.9,
    significant_outcome=None,
    has_rules=True,
):
    """Returns the input series of two replicas and of the rules. The subchannel `bank` repeats each count.

    `alert` is (state, severity). `maintenance` is the subchannel under maintenance, or "" for the whole channel.
    `significant_outcome` is the outcome that has a significant excess at the channel level.
    Unless `is_live`, every series is stale at its second sample.
    """
    outcome_counts = {"success": success, "fail": fail, "pending": pending}
    exporter_samples = [("payrate_channel_info", {"owner": owner}, 1)]
    for window in ("1m", "5m"):
        exporter_samples += _build_window_samples(window, outcome_counts, completeness)
    if maintenance is not None:
        exporter_samples.append(("payrate_maintenance_ratio", {"window": "5m", "subchannel": maintenance}, 1))
    samples = [
        (metric, labels | {"instance": replica}, value)
        for metric, labels, value in exporter_samples
        for replica in REPLICA_NAMES
    ]
    if has_rules:
        samples.append(("channel:payrate_channel_info:max", {"owner": owner}, 1))
    if has_rules and threshold is not None:
        samples += [("channel:payrate_threshold:ratio", labels, threshold) for labels in ({}, {"subchannel": "bank"})]
    if significant_outcome:
        samples.append(("window:payrate_excess:significant", {"window": "1m", "outcome": significant_outcome}, 50))
    if alert:
        state, severity = alert
        samples.append(("ALERTS", {"alertname": "PaymentX", "alertstate": state, "severity": severity}, 1))
    return [
        {
            "series": format_selector(metric, job="j", channel=name, **labels),
            "values": f"{value} {value if is_live else 'stale'}",
        }
        for metric, labels, value in samples
    ]


def interpolate_variables(text, **variables):
    """Substitutes as Grafana's `regex` format does. A variable that is omitted is All, which is not escaped."""

    def substitute_variable(match):
        name = match[1]
        if name not in variables:
            return ".+"
        return re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", variables[name])

    text = text.replace("$__range", "30m").replace("$__rate_interval", variables.get("rate_interval", "5m"))
    return re.sub(r"\$\{(\w+):regex\}", substitute_variable, text)


def get_panel_query(title, dashboard_name="overview", **variables):
    """Returns the panel's first query."""
    return interpolate_variables(PANELS[f"{dashboard_name}/{title}"]["targets"][0]["expr"], **variables)
