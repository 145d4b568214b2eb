"""The intended differences between the fixtures and the current code. Everything else must be equal."""

import copy
import re

from tests.support.released import DAY

SUBCHANNEL_WINDOW_KEY = re.compile(r"pay:result:[^/]+/.+")
CHANNEL_WINDOW_KEY = re.compile(r"pay:result:[^/]+")
CONFIRMED_KEY = re.compile(r"pay:confirmed:.+")
MONITOR_COUNTERS_KEY = re.compile(r"pay:monitor:\w+:\w+:counters:.+")
METADATA_KEY = re.compile(r"pay:(monitor:\w+:\w+:)?facts")
WINDOW_TTL_SECONDS = 401 * DAY


def is_removed_key(key):
    """Records replace the first two kinds. A key of confirmed orders is a string for a day after the migration."""
    return any(pattern.fullmatch(key) for pattern in (SUBCHANNEL_WINDOW_KEY, CONFIRMED_KEY, MONITOR_COUNTERS_KEY))


def convert_entries(entries, write_time):
    """Returns what format 2 has in place of `entries`, which are those of a decoded store or its changes."""
    converted = {key: copy.deepcopy(entry) for key, entry in entries.items() if not is_removed_key(key)}
    for key, entry in converted.items():
        if entry is None:
            continue
        if CHANNEL_WINDOW_KEY.fullmatch(key):
            entry["expires_at"] = write_time + WINDOW_TTL_SECONDS
        elif METADATA_KEY.fullmatch(key) and "format" in entry["value"]:
            entry["value"]["format"] = "2"
        elif key.startswith("pay:counters:"):
            entry["value"].pop("attempts", None)
    return converted


def convert_commands(results):
    """Returns the current output in place of the release's `results`."""
    converted = copy.deepcopy(results)
    notes = converted["explain - --source orders"]["output"]["events"][0]["notes"]
    assert notes[0] == "over 1h old (`hold`): sent now, it would add no order"
    notes[0] = "over 3d old (`order_retention`): sent now, it would not be counted"
    # The statistical test pages one evaluation sooner.
    converted["backtest - --config.file minimal.yml"]["output"]["alerts"][0]["start"] -= 5
    return converted
