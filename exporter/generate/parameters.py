"""Every number in the alert rules. The templates refer to these by name.

docs/design/degradation-alerts.md explains the test, and docs/design/blind-spots.md its other uses. Durations are in
Prometheus's notation. A lookback that ends in 4 or 9 seconds has the same samples in Prometheus 2 and 3.
"""

from exporter.counting import completeness

# Seconds between scrapes, and between evaluations of the test.
EVALUATION_INTERVAL_SECONDS = 5
# Between evaluations of the thresholds, and of recovery.
THRESHOLD_INTERVAL = "30s"

# The test.

# Added to the config's `evidence_limit`, by window. The 1m window loses more to the spike filter.
# `streak` is the failures since the last success, which the exporter states for a low-volume series.
EVIDENCE_LIMIT_OFFSETS = frozendict({"1m": -1, "5m": 1, "1h": 0, "streak": 1.5})
# The same for a 1h window with LARGE_LOSS_MIN_ORDERS that has lost LARGE_LOSS of its successes. With more orders,
# an error in the drift matters more, so the limit rises by the slope times the logarithm of their multiple.
LARGE_LOSS_LIMIT_OFFSET = -7.5
LARGE_LOSS_LIMIT_SLOPE = 1.5
LARGE_LOSS_MIN_ORDERS = 150
LARGE_LOSS = 0.42
# A short window is also compared with the last hour, which leaves this fraction of the drift's variance.
# The formula overstates the effect of drift on a streak.
DRIFT_VARIANCE_FRACTIONS = frozendict({"1m": 0.8, "5m": 0.8, "1h": 1, "streak": 0.4})
# Clusters have heavier tails than their variance implies, which matters most to the windows that judge a low volume.
DISPERSION_EXPONENTS = frozendict({"1m": 1, "5m": 1.6, "1h": 1.6, "streak": 1.6})
# A series is not tested until it has had a reference for this long.
MIN_SERIES_AGE = "20s"
# Fewer orders over the expected number are never significant, however rare their outcome is.
MIN_EXCESS_ORDERS = 3.5
# The steepest increase over SPIKE_LENGTH within SPIKE_LOOKBACK is a transient spike, and is not counted.
SPIKE_LENGTH = "24s"
SPIKE_LOOKBACK = "304s"
# The lookback of the 1m window.
MINUTE_SPIKE_LOOKBACK = "64s"
# A window's excess counts up to this multiple of what remains without the spike.
SPIKE_REMAINDER_FACTOR = 1.35
MIN_SPIKE_ORDERS = 3
# An outage is ending if the last 15 s have under this fraction of the most failures that 15 s of the last minute had,
# by this margin.
SUBSIDING_FRACTION = 0.7
SUBSIDING_MARGIN_ORDERS = 3
# It is over if a last minute with this many successes has less than this evidence.
MIN_HEALTHY_MINUTE_SUCCESSES = 10
MIN_MINUTE_EVIDENCE = 1.5
# Below this completeness, a window counts only if it has lost SEVERE_LOSS of its successes.
MIN_COMPLETENESS = completeness.MIN_COMPLETENESS
SEVERE_LOSS = 0.33
# Keeps the arguments of logarithms above 0.
EPSILON = 1e-6

# The threshold of the realtime ratio.

# A baseline's mean and P5 are used from this many usable hours.
MIN_USABLE_HOURS = 24
# The learned threshold is this many times (mean - P5) under the level,
P5_DISTANCE_FACTOR = 2
# but it tolerates at most this loss of successes,
MAX_TOLERATED_LOSS = 0.33
# and it is at least MIN_MARGIN, and MARGIN_FACTOR * sqrt(level * (1 - level)), under the level.
MIN_MARGIN = 0.03
MARGIN_FACTOR = 0.2
# A series with no baseline is down below this ratio, whatever its own level is.
DOWN_THRESHOLD = 0.2
# A configured threshold is at least this many standard deviations of drift under the level: the drift is limited.
CONFIGURED_THRESHOLD_DRIFTS = 3
# PaymentThresholdUnset fires for a level under this ratio, with this many failures in the last hour.
UNSET_THRESHOLD_RATIO = 0.9
UNSET_THRESHOLD_MIN_FAILURES = 20
THRESHOLD_UNSET_INTERVAL = "1m"
THRESHOLD_UNSET_FOR = "3m"
THRESHOLD_UNSET_KEEP_FIRING_FOR = "10m"

# The other outcomes.

# A surge takes this fraction of the orders that would normally be paid.
SURGE_MARGINS = frozendict(declined=0.3, closed=0.3, unknown=0.15, pending=0.25)
# Card testing and a rush of new orders raise these outcomes while as many orders are paid as before. They need paid
# orders to be under LOW_PAID_RATIO of the recent rate, by this many standard deviations.
OUTCOMES_THAT_NEED_FEWER_PAID = "declined|closed|pending"
LOW_PAID_RATIO = 0.85
LOW_PAID_STANDARD_DEVIATIONS = 2

# One page for each cause.

# A subchannel is the cause if its channel's excess ratio is under this fraction of its own.
MAX_CHANNEL_EXCESS_FRACTION = 0.65
# Such subchannels explain their channel if they have this fraction of its excess orders.
EXPLAINED_EXCESS_FRACTION = 0.5
# A subchannel has fewer orders than its channel, so it is not significant at every evaluation.
# The longer windows also keep its outage after that has ended.
MINUTE_EXPLANATION_LOOKBACK = "64s"
EXPLANATION_LOOKBACK = "20m"
# After a page, its channel's other outcomes and its subchannels cannot page for this long.
INHIBITION_LOOKBACK = "5m"
# Bridges a failed scrape. It is shorter than any `for` that it is used with.
TRIGGER_LOOKBACK = "14s"
CHANNEL_FOR = "5s"
SUBCHANNEL_FOR = "15s"
SURGE_FOR = "30s"

# Recovery.

# A page outlasts this long a gap in rule evaluation.
PAGE_LOOKBACK = "1h"
# It resolves after QUIET_PERIOD without a significant window, or after LONG_QUIET_PERIOD once it has lasted that long.
QUIET_PERIOD = "3m"
LONG_QUIET_PERIOD = "20m"
# A 5m window within its threshold shows recovery with this many successes,
MIN_RECOVERY_SUCCESSES = 50
# or with this many, and this many for each order with the outcome.
MIN_CLEAN_RECOVERY_SUCCESSES = 10
CLEAN_SUCCESSES_PER_ORDER = 9
# Otherwise the 1h window must be within its threshold too, with this many successes, and by this margin.
MIN_HOURLY_RECOVERY_SUCCESSES = 5
HOURLY_RECOVERY_STANDARD_DEVIATIONS = 1.5
# A drain resolves a page after this delay, in which the description reports it.
DRAIN_DELAY = "15s"
DRAIN_LOOKBACK = "45s"

# Traffic.

# Traffic is lost at this fraction of the recent volume, or of the learned volume for the time of day.
LOST_RECENT_TRAFFIC_RATIO = 0.1
LOST_LEARNED_TRAFFIC_RATIO = 0.25
# It is back at this fraction, with this many orders in 5 minutes.
RECOVERED_TRAFFIC_RATIO = 0.4
MIN_RECOVERED_ORDERS = 3
# A last minute that should have had fewer orders than this does not delay the recovery.
MIN_EXPECTED_MINUTE_ORDERS = 10
# Traffic is not low if this fraction of it arrives too old for the window.
OLD_TRAFFIC_RATIO = 0.3
# Both expected volumes are low estimates, so little drift remains.
TRAFFIC_DISPERSION = 2
TRAFFIC_DRIFT = 0.1
# The 1m and 5m windows are not tested for this long after a channel was below its full weight.
REDUCED_WEIGHT_LOOKBACK = "6m"
# A backup's recent volume is not used for this long after a failback.
FAILBACK_LOOKBACK = "1h"
TRAFFIC_INTERVAL = "15s"
TRAFFIC_FOR = "1m"
TRAFFIC_KEEP_FIRING_FOR = "1m"
# The slower groups tolerate failed scrapes for this long.
SCRAPE_LOOKBACK = "40s"

# Warnings.

BLIND_SPOT_WARNING_INTERVAL = "30s"
# PaymentOverallRatioLow: the margin under a learned mean, and under the level of a channel with no baseline.
MIN_OVERALL_MARGIN = 0.1
UNLEARNED_OVERALL_MARGIN = 0.15
# The shortfall times sqrt(orders), which is at least 4 binomial standard deviations.
OVERALL_SHORTFALL_SCORE = 2
MIN_OVERALL_RECOVERY_ORDERS = 10
OVERALL_RATIO_FOR = "3m"
OVERALL_RATIO_KEEP_FIRING_FOR = "2m"
# PaymentEventsOld: at least this many old events in 5 minutes, and these multiples of the 5m and 1m windows' results.
MIN_OLD_EVENTS = 10
OLD_EVENTS_PER_5M_RESULT = 2
OLD_EVENTS_PER_1M_RESULT = 50
OLD_EVENTS_FOR = "1m"
OLD_EVENTS_KEEP_FIRING_FOR = "1m"
# PaymentFieldOnlyOnFailures: failures have the field this many times as often as successes do,
FIELD_FREQUENCY_FACTOR = 2
# with this many of both in the last hour,
MIN_FIELD_EVIDENCE_ORDERS = 5
# and the successes that have it are at most this many for each correction, since a paid retry inherits it.
INHERITED_FIELDS_PER_CORRECTION = 1.5
# The 1h window, with a margin for clock skew.
CORRECTION_LOOKBACK = "62m"
FIELDS_INTERVAL = "15s"
FIELD_WARNING_INTERVAL = "1m"
FIELD_WARNING_FOR = "2m"
FIELD_WARNING_KEEP_FIRING_FOR = "30m"

# channels.yml.

CHANNELS_INTERVAL = "30s"
UNRECOGNIZED_STATUS_LOOKBACK = "30m"
# The descriptions in message_catalog.py state these two lookbacks.
TOO_OLD_EVENTS_LOOKBACK = "30m"
LATE_EVENTS_LOOKBACK = "5m"
# PaymentEventsLate needs this many late events and this fraction of all events,
MIN_LATE_EVENTS = 5
MIN_LATE_EVENT_RATIO = 0.1
# and under this fraction of the late ones may be too old to count.
TOO_OLD_EVENT_RATIO = 0.5
LATE_EVENTS_FOR = "1m"
LATE_EVENTS_KEEP_FIRING_FOR = "5m"
# How far back the previous value of a counter is searched for, if it has no sample until its first increment.
SPARSE_COUNTER_LOOKBACK = "6h"
# A channel's source is lagging if its completeness was under MIN_COMPLETENESS within this time.
SOURCE_LAG_LOOKBACK = "5m"

# failover.yml.

# Bridges a few failed scrapes.
FAILOVER_KEEP_FIRING_FOR = "15s"
PUSH_FAILING_FOR = "15s"
TICKET_FAILING_FOR = "1m"
# A drain is ineffective while the last minute has this fraction of the diverted traffic, and this many orders.
INEFFECTIVE_TRAFFIC_RATIO = 0.2
MIN_INEFFECTIVE_ORDERS = 5
INEFFECTIVE_DRAIN_FOR = "3m"
INEFFECTIVE_DRAIN_KEEP_FIRING_FOR = "1m"

# delivery.yml.

DELIVERY_INTERVAL = "15s"
# At most CHAT_FAILING_FOR, so that a single failure does not fire.
CHAT_FAILURE_LOOKBACK = "1m"
CHAT_REFUSAL_LOOKBACK = "10m"
CHAT_FAILING_FOR = "1m"
CHAT_RELAY_DOWN_FOR = "30s"

# monitor.yml.

HEALTH_INTERVAL = "15s"
# An exporter that was scraped within this time is expected to answer.
EXPORTER_LOOKBACK = "6h"
EXPORTER_DOWN_FOR = "30s"
REDIS_DOWN_FOR = "30s"
REDIS_SHARD_DOWN_FOR = "30s"
# PayrateWindowIncomplete resolves when the 1m window's completeness has this mean over this lookback.
RECOVERED_COMPLETENESS = 0.95
RECOVERED_COMPLETENESS_LOOKBACK = "2m"
WINDOW_INCOMPLETE_FOR = "5m"
WINDOW_INCOMPLETE_KEEP_FIRING_FOR = "1m"
# The description in message_catalog.py states this lookback.
REJECTED_EVENTS_LOOKBACK = "10m"
MIN_REJECTED_EVENTS = 10
REJECTED_EVENTS_FOR = "1m"
JOB_FAILURE_LOOKBACK = "10m"
# A failure counter is new if it had no sample for this long before that.
NEW_JOB_COUNTER_LOOKBACK = "1h"
RELOAD_FAILED_FOR = "5m"
EVICTION_LOOKBACK = "10m"
RETENTION_SHORT_FOR = "1m"
RETENTION_SHORT_KEEP_FIRING_FOR = "5m"
MAX_REDIS_MEMORY_RATIO = 0.85
REDIS_NEARLY_FULL_FOR = "5m"
# PayrateRulesSlow fires below this fraction of the evaluations that were due in this window.
MIN_EVALUATION_RATIO = 0.8
EVALUATION_WINDOW_SECONDS = 120
RULES_SLOW_FOR = "3m"
RULES_SLOW_KEEP_FIRING_FOR = "1m"

# lookup.yml.

LOOKUP_INTERVAL = "30s"
LOOKUP_LOOKBACK = "10m"
MIN_FAILED_LOOKUPS = 3
LOOKUPS_FAILING_FOR = "5m"

# reconcile.yml.

RECONCILE_INTERVAL = "30s"
LEDGER_DRIFT_FOR = "5m"
MAX_RECONCILE_AGE_HOURS = 36

# other_monitors.yml.

MONITORS_INTERVAL = "15s"
MONITOR_KEEP_FIRING_FOR = "1m"
SLOW_REQUESTS_FOR = "1m"
# A key has a usual volume if it had requests in this fraction of the last hour, and the hour is this complete.
MIN_ACTIVE_TIME_RATIO = 0.1
MIN_HOURLY_COMPLETENESS = 0.5
VOLUME_SPIKE_FOR = "30s"
MONITOR_REJECTION_LOOKBACK = "5m"
MONITOR_BLIND_FOR = "10m"

# page_description.

# The 1h window is described only if the 5m window has fewer results than this.
MIN_DESCRIBED_RESULTS = 20
# While more degradation pages than this fire, their descriptions are abridged to save rule evaluation time.
MAX_DETAILED_PAGES = 100
WORST_SUBCHANNEL_COUNT = 3
TOP_REASON_COUNT = 3
# The threshold is described for this long after its last sample.
DESCRIBED_THRESHOLD_LOOKBACK = "5m"
# The descriptions in message_catalog.py state this lookback.
REASON_LOOKBACK = "5m"
