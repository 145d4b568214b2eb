"""Each channel's lookup queue. update_orders.lua adds orders to it, and all sidecars claim them."""

from collections.abc import Iterable, Sequence

from exporter.domain.durations import MINUTE
from exporter.features.order_lookup.models import ClaimBatch, LookupClaim
from exporter.features.order_lookup.scripts import (
    ChannelClaimReply,
    build_claim_lookups_calls,
    build_finish_lookups_call,
    parse_claim_lookups_reply,
    set_claim_limit,
)
from exporter.storage.repository import Repository

MAX_CLAIMS_PER_CALL = 500
_MAX_BACKOFF_SECONDS = 2 * MINUTE


class LookupRepository(Repository):
    async def claim_lookups(self, channels: Sequence[str], max_claim_count: int, lease_seconds: int) -> ClaimBatch:
        """A lookup that is not finished is due again after `lease_seconds` plus an exponential backoff."""
        calls = build_claim_lookups_calls(
            self._storage, channels=channels, lease_seconds=lease_seconds, max_backoff_seconds=_MAX_BACKOFF_SECONDS
        )
        channel_replies: list[ChannelClaimReply] = []
        remaining_count = max_claim_count
        for call in calls:
            [reply], _ = await self._client.execute_pipeline_partial([set_claim_limit(call, remaining_count)])
            for channel_reply in parse_claim_lookups_reply(call, reply):
                channel_replies.append(channel_reply)
                remaining_count -= len(channel_reply.claims)
            if not remaining_count:
                break
        return _build_claim_batch(channels, channel_replies)

    async def select_valid_claims(self, channel: str, claims: Sequence[LookupClaim]) -> list[LookupClaim]:
        """Omits a claim if a new event has changed its score in the queue, or has settled its order."""
        queue_key = self._keys.get_channel_keys(channel).lookup_queue
        scores = await self._client.execute_command("ZMSCORE", queue_key, *(claim.member for claim in claims))
        return [
            claim
            for claim, score in zip(claims, scores, strict=True)
            if score is not None and float(score) == float(claim.score)
        ]

    async def finish_lookups(self, channel: str, claims: Iterable[LookupClaim]) -> None:
        call = build_finish_lookups_call(queue_key=self._keys.get_channel_keys(channel).lookup_queue, claims=claims)
        await self._client.execute_pipeline([call])


def _build_claim_batch(channels: Sequence[str], replies: Sequence[ChannelClaimReply]) -> ClaimBatch:
    """`replies` are those of the first `channels`. The others were not read, as the claim limit was reached."""
    claims = []
    unserved_channels = list(channels[len(replies) :])
    served_channels = []
    for channel, reply in zip(channels, replies, strict=False):
        claims += [LookupClaim(channel, member, score) for member, score in reply.claims]
        if reply.has_more and reply.claims:
            served_channels.append(channel)
        elif reply.has_more:
            unserved_channels.append(channel)
    return ClaimBatch(claims, sum(reply.expired_count for reply in replies), unserved_channels + served_channels)
