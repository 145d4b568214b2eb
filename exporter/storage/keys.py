"""The names of Redis keys. They are part of the store format, so their spellings must not change."""

import re
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from exporter.domain.durations import HOUR
from exporter.domain.outcomes import FAIL
from exporter.domain.series import Series, WindowSpec

# Every write and every scrape needs the names and keys of each series, so they are cached.
SERIES_CACHE_SIZE = 16384
_RESERVED_CHARACTER = re.compile(r"[%/:{}\x00-\x20]")
# Redis Cluster ignores an empty hash tag. No escaped name equals this one.
_EMPTY_CHANNEL_TAG = "%"


def escape_key_part(name: str) -> str:
    return _RESERVED_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", name)


def format_series(series: Series) -> str:
    return "/".join(escape_key_part(name) for name in series if name)


@lru_cache(maxsize=SERIES_CACHE_SIZE)
def parse_series(name: str) -> Series:
    return Series(*map(unquote, name.split("/", 1)))


def parse_channel_tag(tagged_key: str) -> str:
    """Returns the channel of a series' key on a cluster."""
    return unquote(tagged_key[tagged_key.index("{") + 1 : tagged_key.index("}")])


class ChannelKeys(NamedTuple):
    """The keys of one channel, or of one series of a monitor. docs/design/redis-keys.md describes them."""

    windows: tuple[str, ...]  # the ZSet of each outcome
    records: str
    expiry_index: str
    deferred_totals: str
    counters: str
    ledger: str
    pages_prefix: str
    failure_reasons: str
    decline_reasons: str
    too_old_counts: str
    change_log: str
    order_chunks: str
    slice_ledger: str
    lookup_queue: str
    lookup_history: str
    counts_by_monitor_key: str
    absent: str

    def get_reasons_key(self, outcome_index: int) -> str:
        """`outcome_index` is FAIL or DECLINED."""
        return self.failure_reasons if outcome_index == FAIL else self.decline_reasons

    def get_pages_key(self, hour: int) -> str:
        """`hour` is the start of a UTC hour."""
        return f"{self.pages_prefix}:{hour}"

    def list_pages_keys(self, start_time: int, end_time: int) -> list[str]:
        """Returns the key of each hour from that of `start_time` through that of `end_time`."""
        return [self.get_pages_key(hour) for hour in range(start_time - start_time % HOUR, end_time + 1, HOUR)]


class KeySchema:
    """On a cluster, hash tags put each channel's keys in one slot, and all global keys in one slot."""

    def __init__(self, window_spec: WindowSpec, *, is_cluster: bool = False) -> None:
        self._window_spec = window_spec
        self._is_cluster = is_cluster
        self._prefix = window_spec.key_prefix
        self._global_prefix = f"{self._prefix}:{{{self._prefix}}}" if is_cluster else self._prefix

        self.get_channel_keys = lru_cache(maxsize=SERIES_CACHE_SIZE)(self._build_channel_keys)

        self.metadata = self.get_global_key("facts")
        self.registry = self.get_global_key("series")
        self.feeds = self.get_global_key("feeds")
        self.sources = self.get_global_key("sources")
        self.sidecar_counters = self.get_global_key("sidecars")
        self.maintenance = self.get_global_key("maintenance")
        self.baselines = self.get_global_key("baselines")
        self.profile_schedule = self.get_global_key("profile_schedule")
        self.incidents = (
            self.get_global_key("incidents"),
            self.get_global_key("incident_ids"),
            self.get_global_key("incidents_heard"),
        )
        self.failovers = (
            self.get_global_key("failovers"),
            self.get_global_key("failover_log"),
            self.get_global_key("failover_ids"),
        )

    def get_global_key(self, kind: str, name: str = "") -> str:
        """Returns a key that belongs to no channel."""
        key = f"{self._global_prefix}:{kind}"
        return f"{key}:{escape_key_part(name)}" if name else key

    def get_shard_key(self, kind: str, shard_tag: str) -> str:
        """`shard_tag` is empty without a cluster."""
        key = f"{self._prefix}:{kind}"
        return f"{key}:{{{shard_tag}}}" if shard_tag else key

    def get_series_key(self, kind: str, series: Series) -> str:
        name = format_series(series)
        if self._is_cluster:
            channel, slash, subchannel = name.partition("/")
            name = f"{{{channel or _EMPTY_CHANNEL_TAG}}}{slash}{subchannel}"
        return f"{self._prefix}:{kind}:{name}"

    def get_covered_seconds_key(self, source_name: str) -> str:
        return self.get_global_key("seconds", source_name)

    def get_covered_hours_key(self, source_name: str) -> str:
        return self.get_global_key("hours", source_name)

    def _build_channel_keys(self, channel: str) -> ChannelKeys:
        get_key = partial(self.get_series_key, series=Series(channel))
        return ChannelKeys(
            windows=tuple(f"{get_key('result')}:{outcome}" for outcome in self._window_spec.outcomes),
            records=get_key("records"),
            expiry_index=get_key("expiry"),
            deferred_totals=get_key("deferred"),
            counters=get_key("counters"),
            ledger=get_key("ledger"),
            pages_prefix=get_key("pages"),
            failure_reasons=get_key("reasons"),
            decline_reasons=get_key("declines"),
            too_old_counts=get_key("too_old"),
            change_log=get_key("changes"),
            order_chunks=get_key("chunks"),
            slice_ledger=get_key("slices"),
            lookup_queue=get_key("lookups"),
            lookup_history=get_key("doubts"),
            counts_by_monitor_key=get_key("counts"),
            absent=get_key("absent"),
        )
