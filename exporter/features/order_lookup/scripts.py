"""Typed calls of the Lua scripts that work on the lookup queue."""

from collections.abc import Iterable

import msgspec

from exporter.counting.script_batching import Operation, build_script_calls
from exporter.features.order_lookup.models import LookupClaim
from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall

# The fixed cost of one channel in a call, in the units of MAX_CALL_WEIGHT.
_CLAIM_CHANNEL_WEIGHT = 20


class ChannelClaimReply(msgspec.Struct):
    expired_count: int = 0
    has_more: bool = False
    claims: list[tuple[str, str]] = []  # each member and its new score


def build_claim_lookups_calls(
    storage: StorageContext, *, channels: Iterable[str], lease_seconds: int, max_backoff_seconds: int
) -> list[ScriptCall]:
    """Each call needs `set_claim_limit`, as its limit depends on the replies to the calls before it."""
    operations = []
    for channel in channels:
        keys = storage.keys.get_channel_keys(channel)
        script_keys = (*keys.windows, keys.lookup_queue, keys.lookup_history)
        operations.append(Operation(channel, _CLAIM_CHANNEL_WEIGHT, script_keys))
    arguments = {
        "lease_seconds": lease_seconds,
        "max_backoff_seconds": max_backoff_seconds,
        "retention_seconds": storage.window_spec.retention_seconds,
    }
    return build_script_calls(storage, "claim_lookups", operations, arguments)


def set_claim_limit(call: ScriptCall, max_claim_count: int) -> ScriptCall:
    return call._replace(arguments={**call.arguments, "max_claim_count": max_claim_count})


def parse_claim_lookups_reply(call: ScriptCall, reply: str | None) -> list[ChannelClaimReply]:
    """Returns one entry for each channel of `call`. They are empty if `reply` is None, as for an unavailable shard."""
    if reply is None:
        return [ChannelClaimReply() for _ in call.arguments["jobs"]]
    return msgspec.json.decode(reply, type=list[ChannelClaimReply])


def build_finish_lookups_call(*, queue_key: str, claims: Iterable[LookupClaim]) -> ScriptCall:
    return ScriptCall("finish_lookups", [queue_key], {"claims": [(claim.member, claim.score) for claim in claims]})
