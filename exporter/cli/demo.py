"""`payrate demo`."""

import time
from typing import Annotated

from cyclopts import Parameter
lazy import uvloop

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.console.options import (
    DEFAULT_LISTEN_ADDRESS,
    DEFAULT_OPTIONS,
    CommonOptions,
    ListenAddressOption,
    create_logging_initializer,
)
from exporter.generate.parameters import UNSET_THRESHOLD_RATIO
lazy from exporter.demo.sender import send_traffic
lazy from exporter.demo.stack import run_demo_stack
lazy from exporter.demo.traffic import CHANNELS, TrafficGenerator


def run_demo(
    *,
    listen_address: ListenAddressOption = DEFAULT_LISTEN_ADDRESS,
    sidecar_url: Annotated[
        str | None,
        Parameter(
            name="--send-to", metavar="URL", help="Only send the traffic to this sidecar, with credentials.send."
        ),
    ] = None,
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    if sidecar_url:
        uvloop.run(_send_to_sidecar(sidecar_url, load_config(options.config_file)))
    else:
        uvloop.run(run_demo_stack(listen_address.host, listen_address.port, create_logging_initializer(options)))


async def _send_to_sidecar(sidecar_url: str, config: Config) -> None:
    # An external sidecar has no baselines, so a healthy channel with a low ratio would fire PaymentThresholdUnset.
    channels = [channel for channel in CHANNELS if channel.success_ratio > UNSET_THRESHOLD_RATIO]
    credential = next(iter(config.credentials.send), None)
    await send_traffic(TrafficGenerator(int(time.time()), channels), sidecar_url.rstrip("/"), credential)
