"""Estimates traffic in orders per second, for the guard's capacity check. No I/O."""

from exporter.features.failover.guard_models import GuardContext, WindowCounts
from exporter.features.failover.models import FULL_WEIGHT_PERCENT, Failover


def estimate_traffic_to_move(context: GuardContext, channel: str) -> float:
    """Returns the traffic that draining `channel` would move.

    It is at least the traffic before the outage, as payers who abandoned the failing channel return to its backup.
    """
    load = estimate_load(context, channel)
    failover = context.failovers_by_channel.get(channel)
    if failover and failover.is_open:
        return max(load, failover.orders_per_second)
    return load


def estimate_load(context: GuardContext, channel: str) -> float:
    """Returns the traffic in the windows of `channel`, plus the traffic diverted to it that they do not count yet."""
    stats = context.stats_by_channel[channel]
    uncounted_in_minute = []
    uncounted_in_window = []
    for failover in context.failovers_by_channel.values():
        if failover.has_reduced_weight and failover.backup == channel:
            source_stats = context.stats_by_channel[failover.channel]
            uncounted_in_minute.append(_estimate_uncounted_traffic(failover, source_stats.last_minute, context.now))
            uncounted_in_window.append(_estimate_uncounted_traffic(failover, source_stats.window, context.now))
    return max(
        stats.last_minute.orders_per_second + sum(uncounted_in_minute),
        stats.window.orders_per_second + sum(uncounted_in_window),
    )


def _estimate_uncounted_traffic(failover: Failover, source_counts: WindowCounts, now: int) -> float:
    """Returns the diverted traffic that is missing from the backup's window.

    `source_counts` is the window of the same duration of the diverted channel.
    """
    window_start = now - source_counts.window_seconds
    diverted_percent_seconds = 0
    for period in failover.list_reduced_weight_periods():
        overlap_seconds = max(min(period.end, now) - max(period.start, window_start), 0)
        diverted_percent_seconds += overlap_seconds * (FULL_WEIGHT_PERCENT - period.percent)
    counted_percent = diverted_percent_seconds / source_counts.window_seconds
    uncounted_percent = max(FULL_WEIGHT_PERCENT - failover.decided_percent - counted_percent, 0)
    uncounted_traffic = failover.orders_per_second * uncounted_percent / FULL_WEIGHT_PERCENT
    if failover.is_drained:
        # Orders that a drained channel still receives have yet to move, even if the push succeeded.
        return max(uncounted_traffic, source_counts.orders_per_second)
    return uncounted_traffic
