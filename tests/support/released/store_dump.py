"""Dumps and restores a store as `{key: {"type", "ttl", "value"}}`.

`ttl` is in seconds, or null. A hash's value maps fields to values, and a ZSet's maps members to scores.
A byte that is not UTF-8 becomes a lone surrogate, so the text inside a binary value can be searched.
"""

import json
import re

import redis

from tests.support.released import CAPTURE_TIME

# Each heartbeat or background job rewrites these, at a moment that no action controls.
BACKGROUND_KEY = re.compile(r"pay:(monitor:\w+:\w+:)?(seconds|hours|sources|timezone|turn|mark)(:|$)")
# The name of this key is random for each process.
PROCESS_KEY = re.compile(r"pay:(monitor:\w+:\w+:)?mark:")
# A sidecar extrapolates Redis's time between heartbeats, so under load it runs ahead of a frozen clock. That time is
# in these scores and in the `~` fields of counters. No action writes them after CAPTURE_TIME, so they are capped at it.
ESTIMATED_SCORE_KEY = re.compile(r"pay:(monitor:\w+:\w+:)?(series|feeds|rejects)(:|$)")
# These values are not JSON, whichever byte they start with.
BINARY_KEY = re.compile(r"pay:(records|expiry|pages):")


def dump_store(client):
    """`client` is connected to a single server."""
    pool = client.connection_pool
    options = pool.connection_kwargs | {"encoding_errors": "surrogateescape"}
    with redis.Redis.from_pool(redis.ConnectionPool(pool.connection_class, **options)) as lossless_client:
        return read_entries(lossless_client)


def read_entries(client):
    keys = sorted(client.keys())
    with client.pipeline() as pipeline:
        for key in keys:
            pipeline.type(key)
        key_types = dict(zip(keys, pipeline.execute(), strict=True))
        for key, key_type in key_types.items():
            if key_type == "hash":
                pipeline.hgetall(key)
            elif key_type == "zset":
                pipeline.zrange(key, 0, -1, withscores=True)
            else:
                pipeline.get(key)
            pipeline.ttl(key)
        replies = pipeline.execute()

    store = {}
    for (key, key_type), value, ttl in zip(key_types.items(), replies[::2], replies[1::2], strict=True):
        if not value or ttl == 0:
            continue  # deleted since KEYS, or expiring in this second
        if key_type == "hash":
            value = dict(sorted(value.items()))
        elif key_type == "zset":
            value = {member: int(score) if score.is_integer() else score for member, score in value}
        store[key] = {"type": key_type, "ttl": ttl if ttl >= 0 else None, "value": value}
    return store


def restore_store(client, store):
    with client.pipeline() as pipeline:
        for key, entry in store.items():
            if entry["type"] == "hash":
                pipeline.hset(key, mapping=entry["value"])
            elif entry["type"] == "zset":
                pipeline.zadd(key, entry["value"])
            else:
                pipeline.set(key, entry["value"])
            if entry["ttl"] is not None:
                pipeline.expire(key, entry["ttl"])
        pipeline.execute()


def decode_store(store, now):
    """The form in which stores are compared: stored JSON is parsed, and TTLs become expiry times."""
    return {key: decode_entry(key, entry, now) for key, entry in store.items() if not PROCESS_KEY.match(key)}


def decode_entry(key, entry, now):
    value = entry["value"]
    if BINARY_KEY.match(key):
        pass
    elif entry["type"] == "hash":
        value = {field: decode_field(field, text) for field, text in value.items()}
    elif entry["type"] == "zset":
        if ESTIMATED_SCORE_KEY.match(key):
            value = {member: min(score, CAPTURE_TIME) for member, score in value.items()}
        # An array, so that an extra member is a difference.
        members = sorted(value, key=lambda member: (value[member], member))
        value = [[decode_text(member), value[member]] for member in members]
    else:
        value = decode_text(value)
    return {"type": entry["type"], "expires_at": None if entry["ttl"] is None else now + entry["ttl"], "value": value}


def decode_field(field, text):
    if field.startswith("~") and (match := re.fullmatch(r"(\d+) (\d+)", text)):
        return f"{match[1]} {min(int(match[2]), CAPTURE_TIME)}"
    return decode_text(text)


def decode_text(text):
    if not text.startswith(("{", "[")):
        return text
    if text.endswith("\n"):
        return [json.loads(line) for line in text.splitlines()]
    return json.loads(text)


def find_changes(before, after):
    """The entries of the decoded store `after` that differ from `before`. A deleted key or field is None."""
    changes = {}
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old == new or BACKGROUND_KEY.match(key):
            continue
        if old and new and old["type"] == new["type"] == "hash":
            fields = sorted(old["value"].keys() | new["value"].keys())
            changed_fields = [field for field in fields if old["value"].get(field) != new["value"].get(field)]
            new = new | {"value": {field: new["value"].get(field) for field in changed_fields}}
        changes[key] = new
    return changes
