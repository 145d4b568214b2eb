"""Field names in a channel's counter hash, which the sidecar writes and the exporter reads."""

import math

from exporter.domain.durations import DAY, MINUTE
from exporter.domain.outcomes import OUTCOMES

# An event whose age at arrival exceeds this many seconds is reported as late.
LATE_THRESHOLD_SECONDS = 10 * MINUTE
# Maps a bucket's field to its upper bound in seconds. An event is counted in the first bucket that holds its age.
AGE_BUCKETS = frozendict({"15s": 15, "1m": MINUTE, "10m": LATE_THRESHOLD_SECONDS, "1d": DAY, "older": math.inf})
LATE_AGE_BUCKETS = ("1d", "older")

# Maps a bucket's field to its upper bound in milliseconds. A latency is counted in the first bucket that holds it.
LATENCY_BUCKETS = frozendict(
    {f"latency_{bound}": bound for bound in (100, 250, 500, 1000, 2000, 3000, 5000, 10_000, 30_000, 60_000, math.inf)}
)
LATENCY_SUM_FIELD = "latency_sum"
# The orders that have entered each outcome.
RESULT_FIELDS = tuple(f"results_{outcome}" for outcome in OUTCOMES)
TOO_OLD_FIELD = "too_old"
# The newest result time of any record that was deleted before its retention ended.
EVICTED_UNTIL_FIELD = "#evicted_until"

REASON_FIELD_PREFIX = "reason:"
DECLINE_FIELD_PREFIX = "decline:"
STATUS_FIELD_PREFIX = "status:"
REJECTED_FIELD_PREFIX = "rejected:"
LOOKUP_FIELD_PREFIX = "lookup:"
UNUSABLE_FIELD_PREFIX = "unusable:"
