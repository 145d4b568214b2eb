"""A webhook receiver that prints the notifications of Alertmanager."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from exporter.demo.output import print_message


@asynccontextmanager
async def run_pager() -> AsyncIterator[str]:
    """Yields the URL of the webhook."""
    runner = web.ServerRunner(web.Server(_print_notification, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        host, port = runner.addresses[0]
        yield f"http://{host}:{port}/"
    finally:
        await runner.cleanup()


async def _print_notification(request: web.BaseRequest) -> web.Response:
    notification = await request.json()
    for alert in notification["alerts"]:
        print_message(_format_alert(alert, notification["receiver"]))
    return web.Response()


def _format_alert(alert: dict[str, Any], receiver: str) -> str:
    labels = alert["labels"]
    annotations = alert["annotations"]
    if alert["status"] != "firing":
        return f"RESOLVED to {receiver}: {annotations['summary']}"
    notification_type = "PAGE" if labels["severity"] == "critical" else "NOTICE"
    url_annotation = "failover_url" if labels["alertname"].startswith("PaymentFailover") else "evidence_url"
    lines = [
        f"{notification_type} to {receiver}: {annotations['summary']}",
        *annotations["description"].splitlines(),
        annotations.get(url_annotation),
    ]
    return "\n".join(line for line in lines if line)
