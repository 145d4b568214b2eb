"""`payrate check`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, OptionalFilePath, OutputFormat
from exporter.console.output import print_json
from exporter.domain.errors import PayrateError
lazy from exporter.generate.checks import check_receivers, collect_warnings
lazy from exporter.ingest.consumers.queues import create_queues


def check_config(
    file: Annotated[OptionalFilePath, Parameter(help="The same as --config.file.")] = None,
    /,
    *,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    config_file = file or options.config_file
    try:
        config = _load_and_validate_config(config_file)
    except PayrateError as error:
        if output_format != "json":
            raise
        print_json({"valid": False, "error": str(error)})
        return 1
    if output_format == "json":
        print_json(
            {
                "valid": True,
                "warnings": collect_warnings(config),
                "channels": list(config.channels),
                "owners": list(config.owners),
            }
        )
    else:
        config_name = config_file or "The default config"
        print(f"{config_name} is valid. Channels: {len(config.channels)}. Owners: {len(config.owners)}.")
        for warning in collect_warnings(config):
            print(f"Warning: {warning}")
    return 0


def _load_and_validate_config(config_file: Path | None) -> Config:
    config = load_config(config_file)
    check_receivers(config, config_file)
    create_queues(config)  # for its validation
    return config
