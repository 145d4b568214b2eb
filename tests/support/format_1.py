"""Builds the keys that the release stores for a list of events, on any topology."""

import json
from collections import defaultdict

from exporter.domain.events import format_member
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.storage.keys import format_series
from tests.support import model

RETENTION_SECONDS = 3660
PENDING_RETENTION_SECONDS = 86400
WINDOW_TTL_SECONDS = 4260


def build_store_commands(keys, events, last_write_time, hour_offset_seconds=0):
    """Returns the Redis commands. Each series counts each order and each attempt independently of the others."""
    histories = defaultdict(list)
    for event in events:
        member = format_member(str(event["order_id"]), event.get("attempt_id"))
        for subchannel in {"", event.get("subchannel") or ""}:
            histories[Series(event["channel"], subchannel), member].append(event)

    scores_and_members_by_key = defaultdict(list)
    ledgers = defaultdict(lambda: defaultdict(lambda: [0] * len(OUTCOMES)))
    for (series, member), history in histories.items():
        winner = max(history, key=model.get_strength)
        outcome, time = winner["status"], winner["time"]
        ledgers[series][model.floor_to_hour(time, hour_offset_seconds)][OUTCOMES.index(outcome)] += 1
        if time > last_write_time - (PENDING_RETENTION_SECONDS if outcome == "pending" else RETENTION_SECONDS):
            scores_and_members_by_key[f"{keys.get_series_key('result', series)}:{outcome}"] += time, member
            if winner.get("confirmed") and outcome not in model.UNCONFIRMABLE_OUTCOMES:
                scores_and_members_by_key[keys.get_series_key("confirmed", series)] += time, member

    commands = []
    for key, scores_and_members in scores_and_members_by_key.items():
        commands += ("ZADD", key, *scores_and_members), ("EXPIRE", key, WINDOW_TTL_SECONDS)
    for series, counts_by_hour in ledgers.items():
        commands.append(("ZADD", keys.registry, last_write_time, format_series(series)))
        for hour, counts in counts_by_hour.items():
            commands.append(("HSET", keys.get_series_key("ledger", series), hour, json.dumps(counts)))
    source_state = json.dumps({"lag": 0, "lag_at": last_write_time, "read_at": last_write_time})
    return [*commands, ("HSET", keys.sources, "http", source_state), ("HSET", keys.metadata, "format", 1, "born", 1)]
