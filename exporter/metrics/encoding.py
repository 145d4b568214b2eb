"""Encodes metrics in the format that a scraper asks for."""

import gzip
from collections.abc import Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder

from exporter.metrics.collector import StaticCollector

_FASTEST_GZIP_LEVEL = 1


class ScrapeRequest(NamedTuple):
    accept_header: str
    accepts_gzip: bool
    timeout_seconds: float


class ScrapeResponse(NamedTuple):
    body: bytes
    content_type: str


def encode_metrics(metrics: Sequence[Metric], request: ScrapeRequest) -> ScrapeResponse:
    encode, content_type = choose_encoder(request.accept_header)
    body = encode(StaticCollector(metrics))
    return ScrapeResponse(gzip.compress(body, _FASTEST_GZIP_LEVEL) if request.accepts_gzip else body, content_type)
