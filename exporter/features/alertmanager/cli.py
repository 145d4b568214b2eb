"""`payrate page-test`."""

from typing import Annotated
lazy import asyncio

from cyclopts import Parameter

from exporter.config.loader import load_config
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, OutputFormat, define_environment_option
from exporter.console.output import print_json
lazy from exporter.features.alertmanager.service import DeliveryResult, deliver_test_alert


def send_test_alert(
    owner: Annotated[str, Parameter(help="A name under `owners` in the config.")],
    /,
    *,
    alertmanager_url: Annotated[
        str | None,
        define_environment_option("--alertmanager.url", "The Alertmanager to use instead of stack.alertmanagers."),
        Parameter(metavar="URL"),
    ] = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    config = load_config(options.config_file)
    results = asyncio.run(deliver_test_alert(config, owner, alertmanager_url))
    if output_format == "json":
        print_json({"owner": owner, "alertmanagers": results})
    else:
        for result in results:
            print(_format_result(result))
    return 1 if any(result.error for result in results) else 0


def _format_result(result: DeliveryResult) -> str:
    routing = f"accepted the test alert and routed it to {', '.join(result.receivers)}. " if result.is_accepted else ""
    conclusion = result.error or "Check that it arrives; it ends in a minute"
    return f"Alertmanager at {result.address}: {routing}{conclusion}."
