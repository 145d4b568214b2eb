"""`payrate rejects`."""

from datetime import tzinfo

from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, OutputFormat
from exporter.console.output import print_json
from exporter.console.storage import run_with_storage
from exporter.domain.escaping import escape_control_characters
from exporter.domain.times import format_time
lazy from exporter.counting.models import RejectionSample
lazy from exporter.counting.rejections import RejectionRepository
lazy from exporter.storage.context import StorageContext


def list_rejections(*, output_format: OutputFormat = "table", options: CommonOptions = DEFAULT_OPTIONS) -> None:
    async def read_and_print(storage: StorageContext) -> None:
        rejections = await RejectionRepository(storage).read_samples()
        if output_format == "json":
            print_json({"rejects": [rejection._asdict() for rejection in rejections]})
        elif rejections:
            for rejection in rejections:
                _print_rejection(rejection, storage.config.timezone)
        else:
            print("Nothing was rejected in the last 7 days.")

    run_with_storage(options, read_and_print)


def _print_rejection(rejection: RejectionSample, timezone: tzinfo | None) -> None:
    source = rejection.source or "a file"
    print(
        escape_control_characters(
            f"{format_time(rejection.time, timezone)}  {source}  {rejection.cause}: {rejection.error}"
        )
    )
    if rejection.shape:
        print(escape_control_characters(f"  {rejection.shape}"))
