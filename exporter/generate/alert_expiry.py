"""The `earliest_end` annotation, which distinguishes a resolved alert from an expired one. No I/O.

Alertmanager reports both as resolved, with the annotations of the last evaluation at which the expression matched.
The annotation is the Unix time of that evaluation plus the rule's `keep_firing_for`. Prometheus resolves an alert one
evaluation interval after that time. An expiry is 4 resend delays, by default 4 minutes, after the last evaluation sent.
"""

import re

from exporter.domain.durations import parse_duration

EARLIEST_END_ANNOTATION = "earliest_end"
# Over the longest evaluation interval, and under 4 minutes minus a `keep_firing_for` of 2 minutes.
_MAX_RESOLVE_DELAY_SECONDS = 100
_ROUNDING_SECONDS = 1
# From an alerting rule's first line to its `annotations` key.
_ALERT_RULE_PATTERN = re.compile(r"^ +- alert: .*?^( +)annotations:\n", re.MULTILINE | re.DOTALL)
_KEEP_FIRING_PATTERN = re.compile(r"^ +keep_firing_for: (\w+)", re.MULTILINE)


def add_earliest_end_annotations(rule_file_text: str) -> str:
    def add_annotation(rule: re.Match[str]) -> str:
        query = "time()"
        if keep_firing := _KEEP_FIRING_PATTERN.search(rule[0]):
            query += f" + {parse_duration(keep_firing[1])}"
        template = f'{{{{ query "{query}" | first | value | printf "%.0f" }}}}'
        return f"{rule[0]}{rule[1]}  {EARLIEST_END_ANNOTATION}: '{template}'\n"

    return _ALERT_RULE_PATTERN.sub(add_annotation, rule_file_text)


def is_expired(earliest_end: str, ended_at: float) -> bool:
    """Returns False unless `earliest_end` is a Unix time, as for an alert of other rules."""
    if not re.fullmatch(r"[0-9]{1,10}", earliest_end):
        return False
    return not -_ROUNDING_SECONDS <= ended_at - int(earliest_end) <= _MAX_RESOLVE_DELAY_SECONDS
