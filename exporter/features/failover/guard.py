"""Step 2, the guard: whether a backup can take a channel's traffic, and whether a restore step is safe. No I/O."""

import math
from collections.abc import Iterable

from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.domain.durations import format_duration
from exporter.features.failover.guard_models import (
    STATUSES_WORST_FIRST,
    ChannelStats,
    GuardCheck,
    GuardContext,
    GuardResult,
    WindowCounts,
)
from exporter.features.failover.guard_traffic import estimate_load, estimate_traffic_to_move
from exporter.features.failover.models import DRAINED_PERCENT, FULL_WEIGHT_PERCENT, Failover
from exporter.generate.parameters import DOWN_THRESHOLD

RESTORE_STEP_PERCENTS = (5, 25, FULL_WEIGHT_PERCENT)
# The variance of real traffic, as a multiple of a binomial distribution's.
_OVERDISPERSION_FACTOR = 3
_MIN_VERIFIED_Z_SCORE = 1.645  # one-sided 95% confidence that a ratio is over the threshold
_SUDDEN_DROP_Z_SCORE = -3
# One failure among a few orders is no evidence that a channel is unhealthy.
_MIN_FAILURES_TO_REFUSE = 2
_MIN_RESULTS_PER_RESTORE_STEP = 20
_BASELINE_MARGIN = 0.05
_LOAD_DECIMALS = 6  # so that a floating-point error does not exceed a capacity


def evaluate_backup(context: GuardContext, channel: str, backup: str) -> GuardResult:
    """Evaluates whether `backup` can take the traffic of `channel`."""
    stats = context.stats_by_channel[backup]
    checks = [
        _check_full_weight(context.failovers_by_channel.get(backup)),
        _check_window_ratio(stats.window, context.threshold),
        _check_latest_ratio(stats, context.threshold),
        _check_critical_alerts(stats),
        _check_maintenance(stats),
        _check_completeness(stats.window, stats.last_minute),
        _check_capacity(context, channel, stats),
    ]
    return GuardResult.from_checks(backup, checks)


def select_best_backup(results: Iterable[GuardResult], proposed_backup: str | None = None) -> GuardResult | None:
    """Among the results with the best status, prefers that of `proposed_backup`, and otherwise the first."""

    def get_preference(result: GuardResult) -> tuple[int, bool]:
        return STATUSES_WORST_FIRST.index(result.status), result.channel == proposed_backup

    return max(results, key=get_preference, default=None)


def format_guard_results(results: Iterable[GuardResult]) -> str:
    return " | ".join(str(result) for result in results)


def get_next_restore_step(current_percent: int) -> int:
    return next((percent for percent in RESTORE_STEP_PERCENTS if percent > current_percent), FULL_WEIGHT_PERCENT)


def compute_restore_threshold(backup_threshold: float, baseline_ratio: float | None) -> float:
    """A channel whose mean success ratio, `baseline_ratio`, is low is restored without reaching `backup_threshold`."""
    threshold = backup_threshold
    if baseline_ratio is not None:
        threshold = min(baseline_ratio - _BASELINE_MARGIN, backup_threshold)
    return max(threshold, DOWN_THRESHOLD)


def evaluate_restore_step(stats: ChannelStats, current_percent: int, threshold: float) -> GuardResult:
    """Evaluates the step after `current_percent`. `stats` counts only the orders since the last weight change."""
    latest_check = _check_latest_ratio(stats, threshold)
    if current_percent == DRAINED_PERCENT:
        # A drained channel has no orders, so its first step needs no evidence of recovery.
        if latest_check.status != "refused":
            latest_check = GuardCheck("latest", "ok", f"{stats.last_minute}; this step is the probe")
        return GuardResult.from_checks(stats.channel, [latest_check])

    window_check = _check_ratio("rate", stats.window, threshold)
    if window_check.status == "ok" and stats.window.result_count < _MIN_RESULTS_PER_RESTORE_STEP:
        reason = f"{stats.window}, and a step takes {_MIN_RESULTS_PER_RESTORE_STEP}"
        window_check = GuardCheck("rate", "unverified", reason, "unsure")
    checks = [window_check]
    # At 5% of its weight, a healthy channel may have a minute without orders.
    if latest_check.status != "unverified":
        checks.append(latest_check)
    checks.append(_check_completeness(stats.window))
    return GuardResult.from_checks(stats.channel, checks)


def _check_full_weight(backup_failover: Failover | None) -> GuardCheck:
    if backup_failover and backup_failover.is_diverting:
        reason = "it is drained" if backup_failover.is_drained else "it is only partly restored"
        return GuardCheck("weight", "refused", reason, "drained")
    return GuardCheck("weight", "ok", "it has its full weight")


def _check_ratio(check_name: str, counts: WindowCounts, threshold: float) -> GuardCheck:
    if counts.success_ratio is None:
        return GuardCheck(check_name, "unverified", str(counts), "idle")
    if counts.success_ratio > threshold:
        return GuardCheck(check_name, "ok", f"{counts}, over {_format_threshold(threshold)}")
    reason = f"{counts}, not over {_format_threshold(threshold)}"
    if counts.failure_count >= _MIN_FAILURES_TO_REFUSE:
        return GuardCheck(check_name, "refused", reason, "sick")
    return GuardCheck(check_name, "unverified", reason, "unsure")


def _check_window_ratio(counts: WindowCounts, threshold: float) -> GuardCheck:
    check = _check_ratio("rate", counts, threshold)
    if check.status == "ok" and _compute_z_score(counts, threshold) < _MIN_VERIFIED_Z_SCORE:
        reason = f"{counts}, too few to be sure of over {_format_threshold(threshold)}"
        return GuardCheck("rate", "unverified", reason, "unsure")
    return check


def _check_latest_ratio(stats: ChannelStats, threshold: float) -> GuardCheck:
    # The ratio of the last minute is slow to show a sudden drop.
    has_dropped = (
        _compute_z_score(stats.last_15_seconds, threshold) < _SUDDEN_DROP_Z_SCORE
        and stats.last_15_seconds.failure_count >= _MIN_FAILURES_TO_REFUSE
    )
    counts = stats.last_15_seconds if has_dropped else stats.last_minute
    return _check_ratio("latest", counts, threshold)


def _check_critical_alerts(stats: ChannelStats) -> GuardCheck:
    if stats.critical_alerts:
        return GuardCheck("paging", "refused", f"it is paging: {', '.join(stats.critical_alerts)}", "paging")
    return GuardCheck("paging", "ok", "it is not paging")


def _check_maintenance(stats: ChannelStats) -> GuardCheck:
    if stats.is_in_maintenance:
        return GuardCheck("maintenance", "refused", "it is in maintenance", "maintenance")
    return GuardCheck("maintenance", "ok", "it is not in maintenance")


def _check_completeness(*windows: WindowCounts) -> GuardCheck:
    least_complete = min(windows, key=lambda counts: counts.completeness)
    percent = math.floor(least_complete.completeness * 100)
    reason = f"the last {format_duration(least_complete.window_seconds)} is {percent}% complete"
    if least_complete.completeness < MIN_COMPLETENESS:
        return GuardCheck("complete", "unverified", reason, "incomplete")
    return GuardCheck("complete", "ok", reason)


def _check_capacity(context: GuardContext, channel: str, backup_stats: ChannelStats) -> GuardCheck:
    capacity = backup_stats.capacity
    if capacity is None:
        return GuardCheck("capacity", "ok", "it has no capacity set")

    added_load = estimate_traffic_to_move(context, channel)
    failover = context.failovers_by_channel.get(channel)
    if failover and failover.is_diverting and failover.backup == backup_stats.channel:
        # The backup's load already includes the diverted fraction.
        added_load *= failover.decided_percent / FULL_WEIGHT_PERCENT
    current_load = estimate_load(context, backup_stats.channel)
    reason = f"{current_load:,.1f} orders/s and {added_load:,.1f} more, against a capacity of {capacity:,.10g}"
    if round(current_load + added_load, _LOAD_DECIMALS) > capacity:
        return GuardCheck("capacity", "refused", f"it has no room: {reason}", "full")
    return GuardCheck("capacity", "ok", f"it has room: {reason}")


def _compute_z_score(counts: WindowCounts, threshold: float) -> float:
    """Returns the number of standard errors by which the success ratio exceeds `threshold`."""
    excess_successes = counts.success_count - threshold * counts.result_count
    variance = _OVERDISPERSION_FACTOR * threshold * (1 - threshold) * max(counts.result_count, 1)
    return excess_successes / math.sqrt(variance)


def _format_threshold(threshold: float) -> str:
    return f"{threshold * 100:.4g}%"
