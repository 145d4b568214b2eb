"""The rule groups of a PrometheusRule."""

from typing import Any

import promql_parser
import yaml
from promql_parser import Expr, VectorSelector

from exporter.config.schema import Config
from exporter.generate.kubernetes.workloads import RELAY_SERVICE_NAME
from exporter.generate.rules import WATCHDOG_ALERT_NAME, render_rule_files

# A deleted pod is no longer a scrape target, so the template's `up == 0` would never match.
_RELAY_DOWN_EXPRESSION = (
    f'label_replace(job:payrate_redis_up:max unless on () payrate_redis_up{{pod=~"{RELAY_SERVICE_NAME}-.+"}}, '
    f'"relay", "{RELAY_SERVICE_NAME}", "", "")'
)


def build_rule_groups(config: Config, *, has_relay: bool) -> list[dict[str, Any]]:
    """Restricts every rule to the namespace, so that `absent()` keeps that label and installations are isolated.

    Annotations are unchanged: their queries select by the alert's labels, which include `namespace`.
    """
    groups = [
        group for text in render_rule_files(config).values() for group in yaml.load(text, yaml.CSafeLoader)["groups"]
    ]
    for group in groups:
        for rule in group["rules"]:
            if has_relay and rule.get("alert") == "PayrateChatRelayDown":
                rule["expr"] = _RELAY_DOWN_EXPRESSION
            if rule.get("alert") == WATCHDOG_ALERT_NAME:
                # It has no selector to take the label from, and the operator's route requires the label.
                rule["labels"]["namespace"] = config.stack.kubernetes.namespace
            rule["expr"] = _add_namespace_matchers(rule["expr"], config.stack.kubernetes.namespace)
    return groups


def _add_namespace_matchers(expression: str, namespace: str) -> str:
    """Returns `expression` with a `namespace` matcher in every selector. The parser discards comments."""

    def replace_selector(node: Expr) -> Expr | None:
        if not isinstance(node, VectorSelector):
            return None
        return _add_matcher(node, f'namespace="{namespace}"')

    return promql_parser.transform(promql_parser.parse(expression), post_visit=replace_selector).prettify()


def _add_matcher(selector: VectorSelector, matcher: str) -> Expr:
    # The selector is printed and parsed again, because transform() ignores changes to a node's attributes.
    # prettify() escapes quotes and backslashes in label values, and str() does not.
    metric_name = selector.name or ""
    suffix = selector.prettify().removeprefix(metric_name)
    if suffix.startswith("{"):
        return promql_parser.parse(f"{metric_name}{{{matcher},{suffix.removeprefix('{')}")
    return promql_parser.parse(f"{metric_name}{{{matcher}}}{suffix}")
