"""A reference model of the counting rules, which shares no code with payrate."""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

# From the lowest precedence to the highest.
OUTCOMES_BY_PRECEDENCE = ["pending", "unknown", "closed", "declined", "fail", "success"]
UNCONFIRMABLE_OUTCOMES = ("pending", "unknown")
HOUR_SECONDS = 3600


class CountedOrder(NamedTuple):
    """An order or an attempt that counts."""

    channel: str
    outcome: str
    time: int
    reason: str
    events: list

    def get_field(self, name):
        """Returns the value in the strongest event that has one. Among equally strong events, the greatest wins."""
        candidates = [(get_strength(event), event[name]) for event in self.events if event.get(name) is not None]
        return max(candidates)[1] if candidates else None

    def list_count_keys(self):
        """Returns (channel, subchannel, outcome) for its channel, and for its subchannel if it has one."""
        return [(self.channel, subchannel, self.outcome) for subchannel in {"", self.get_field("subchannel") or ""}]


def get_precedence(status):
    return OUTCOMES_BY_PRECEDENCE.index(status)


def get_strength(event):
    """The latest confirmed event is the strongest, or else the earliest event of the highest precedence."""
    if event.get("confirmed") and event["status"] not in UNCONFIRMABLE_OUTCOMES:
        return 1, event["time"], get_precedence(event["status"])
    return 0, get_precedence(event["status"]), -event["time"]


def decide_order(events):
    winner = max(events, key=lambda event: (get_strength(event), event.get("reason") or event["status"]))
    reason = winner.get("reason") or winner["status"]
    return CountedOrder(winner["channel"], winner["status"], winner["time"], reason, events)


def compute_counted_orders(events):
    histories = defaultdict(lambda: defaultdict(list))
    for event in events:
        histories[event["channel"], event["order_id"]][event.get("attempt_id")].append(event)
    counted_orders = []
    for events_by_attempt in histories.values():
        attempts = [decide_order(history) for attempt_id, history in events_by_attempt.items() if attempt_id]
        counted_orders += attempts
        if None in events_by_attempt:
            whole_order = decide_order(events_by_attempt[None])
            if all(get_precedence(attempt.outcome) < get_precedence(whole_order.outcome) for attempt in attempts):
                counted_orders.append(whole_order)
    return counted_orders


def select_window(events, now, window_seconds):
    return [order for order in compute_counted_orders(events) if now - window_seconds < order.time <= now]


def count_window(events, now, window_seconds):
    """Returns the counts by (channel, subchannel, outcome) in the window that ends at `now`."""
    return Counter(key for order in select_window(events, now, window_seconds) for key in order.list_count_keys())


def floor_to_hour(time, hour_offset_seconds):
    return time - (time - hour_offset_seconds) % HOUR_SECONDS


def count_ledger(events, hour_offset_seconds=0):
    """Returns the counts by (channel, subchannel, outcome, start of the hour)."""
    return Counter(
        (*key, floor_to_hour(order.time, hour_offset_seconds))
        for order in compute_counted_orders(events)
        for key in order.list_count_keys()
    )


def count_reasons(events, outcome):
    """Returns the counts by (channel, reason) of the orders that are in `outcome`."""
    return Counter(
        (order.channel, order.reason) for order in compute_counted_orders(events) if order.outcome == outcome
    )


def compute_streaks(events, now, retention_seconds):
    """Returns, by (channel, subchannel, outcome), the successes after the last failure, or the reverse."""
    times = defaultdict(list)
    for order in select_window(events, now, retention_seconds):
        for key in order.list_count_keys():
            times[key].append(order.time)
    streaks = Counter()
    for (channel, subchannel, outcome), outcome_times in times.items():
        if opposite := {"success": "fail", "fail": "success"}.get(outcome):
            last_opposite_time = max(times.get((channel, subchannel, opposite), [0]))
            streaks[channel, subchannel, outcome] = sum(time > last_opposite_time for time in outcome_times)
    return +streaks


def count_slices(events, now, window_seconds, dimensions):
    """Returns the counts by (channel, dimension, value, outcome) in the window that ends at `now`."""
    return Counter(
        (order.channel, dimension, value, order.outcome)
        for order in select_window(events, now, window_seconds)
        for dimension in dimensions
        if (value := order.get_field(dimension))
    )


def select_range(events, start_time, end_time):
    return [order for order in compute_counted_orders(events) if start_time <= order.time < end_time]


def count_dimension_values(events, dimension, start_time, end_time):
    """Returns the counts by (channel, value, outcome) in [start_time, end_time)."""
    return Counter(
        (order.channel, value, order.outcome)
        for order in select_range(events, start_time, end_time)
        if (value := order.get_field(dimension))
    )


def get_money(order, default_currency):
    """Returns the amount and the currency of one event, or None. Amounts must be in their shortest form."""
    candidates = [
        (get_strength(event), f"{event['amount']} {event.get('currency') or default_currency}")
        for event in order.events
        if event.get("amount") is not None
    ]
    return tuple(max(candidates)[1].split()) if candidates else None


def sum_amounts(events, default_currency, start_time, end_time):
    """Returns (orders, their sum) by (channel, currency, outcome) in [start_time, end_time)."""
    amounts = defaultdict(list)
    for order in select_range(events, start_time, end_time):
        if money := get_money(order, default_currency):
            amounts[order.channel, money[1], order.outcome].append(Fraction(money[0]))
    return {key: (len(key_amounts), sum(key_amounts)) for key, key_amounts in amounts.items()}
