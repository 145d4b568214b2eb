"""The endpoints that Prometheus and an orchestrator call."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import Metric

from exporter.ingest.heartbeat import Heartbeat
from exporter.metrics.encoding import ScrapeRequest, encode_metrics
from exporter.metrics.worker_pool import ScrapeWorkerPool
from exporter.server.reload import ConfigReloader
from exporter.storage.health import check_redis_health
from exporter.web.context import CONTEXT
from exporter.web.errors import make_http_error
from exporter.web.routing import Route
from exporter.web.storage_errors import limit_redis_time

_DEFAULT_SCRAPE_TIMEOUT_SECONDS = 5.0
_MAX_SCRAPE_TIMEOUT_SECONDS = 60.0
_READINESS_TIMEOUT_SECONDS = 2


def _parse_scrape_request(request: web.Request) -> ScrapeRequest:
    headers = request.headers
    try:
        timeout_seconds = min(_MAX_SCRAPE_TIMEOUT_SECONDS, float(headers["X-Prometheus-Scrape-Timeout-Seconds"]))
    except KeyError, ValueError:
        timeout_seconds = _DEFAULT_SCRAPE_TIMEOUT_SECONDS
    return ScrapeRequest(headers.get("Accept", ""), "gzip" in headers.get("Accept-Encoding", ""), timeout_seconds)


class OperationalRoutes:
    def __init__(
        self,
        reloader: ConfigReloader,
        collect_process_metrics: Callable[[], list[Metric]],
        scrape_workers: ScrapeWorkerPool | None,
        heartbeat: Heartbeat | None,
    ) -> None:
        """Only an exporter has `scrape_workers`, and only a sidecar has a `heartbeat`."""
        self._reloader = reloader
        self._collect_process_metrics = collect_process_metrics
        self._scrape_workers = scrape_workers
        self._heartbeat = heartbeat

    def build_routes(self) -> list[Route]:
        return [
            Route("GET", "/metrics", "anyone", self._get_metrics),
            Route("GET", "/-/healthy", "anyone", self._get_liveness),
            Route("GET", "/-/ready", "anyone", self._get_readiness),
            Route("POST", "/-/reload", "operate", self._post_reload),
        ]

    async def _get_metrics(self, request: web.Request) -> web.Response:
        scrape_request = _parse_scrape_request(request)
        process_metrics = self._collect_process_metrics()
        if self._scrape_workers:
            response = await self._scrape_workers.scrape(scrape_request, process_metrics)
        else:
            response = encode_metrics(process_metrics, scrape_request)
        headers = {"Content-Type": response.content_type}
        if scrape_request.accepts_gzip:
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=response.body, headers=headers)

    async def _get_liveness(self, _request: web.Request) -> web.Response:
        return web.Response(text="payrate is running.\n")

    async def _get_readiness(self, request: web.Request) -> web.Response:
        async with limit_redis_time(_READINESS_TIMEOUT_SECONDS):
            await check_redis_health(request.app[CONTEXT].storage)
            if self._heartbeat and self._heartbeat.health.last_error:
                await self._heartbeat.send_heartbeat()
        return web.Response(text="payrate is ready.\n")

    async def _post_reload(self, _request: web.Request) -> web.Response:
        if error := await self._reloader.reload_config():
            raise make_http_error(web.HTTPBadRequest, f"the old config stays: {error}")
        return web.Response(text="The config is reloaded.\n")
