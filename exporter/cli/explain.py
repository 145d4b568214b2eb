"""`payrate explain`."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.console.options import (
    DEFAULT_ENCODING,
    DEFAULT_OPTIONS,
    CommonOptions,
    EncodingOption,
    OutputFormat,
    SourceOption,
    define_input_file,
)
from exporter.console.output import print_json
from exporter.domain.errors import PayrateError
from exporter.domain.escaping import escape_control_characters
from exporter.ingest.explain import EventExplainer, EventSample, decode_message_samples, read_file_samples
from exporter.ingest.files.records import open_records
from exporter.ingest.mapping import create_event_mapper

type Explanation = dict[str, Any]


def explain_events(
    file: Annotated[str, define_input_file("A literal JSON message, or a file of messages")] = "-",
    /,
    *,
    encoding: EncodingOption = DEFAULT_ENCODING,
    source: SourceOption = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    config = load_config(options.config_file)
    explanations = _explain_samples(config, _read_samples(config, file, encoding, source))
    if output_format == "json":
        events = list(explanations)
        print_json({"events": events})
        return 1 if any("rejected" in explanation for explanation in events) else 0
    rejected_count = _print_explanations(explanations)
    if rejected_count and config.sources and not source:
        print(f"\nThese were read as plain events. To apply a source's fields: --source {' | '.join(config.sources)}")
    return 1 if rejected_count else 0


def _read_samples(config: Config, file: str, encoding: str, source: str | None) -> Iterator[EventSample]:
    mapper = create_event_mapper(config, source)
    # Unlike Path, os.path does not normalize the text of a literal message.
    if file.lstrip().startswith(("{", "[")) and not os.path.exists(file):  # noqa: PTH110
        yield from decode_message_samples(os.fsencode(file), mapper, config.event_type)
    else:
        with open_records(file, encoding, mapper=mapper, event_type=config.event_type) as records:
            yield from read_file_samples(records)


def _explain_samples(config: Config, samples: Iterable[EventSample]) -> Iterator[Explanation]:
    explainer = EventExplainer(config)
    is_empty = True
    for sample in samples:
        is_empty = False
        yield explainer.explain_event(sample, int(time.time()))
    if is_empty:
        raise PayrateError("the input holds no event")


def _print_explanations(explanations: Iterable[Explanation]) -> int:
    """Prints each explanation as soon as its input is read. Returns the number of rejected events."""
    rejected_count = 0
    for event_number, explanation in enumerate(explanations, 1):
        if "rejected" in explanation:
            rejected_count += 1
        if event_number > 1:
            print()
        print(
            "\n".join(escape_control_characters(line) for line in _format_explanation(event_number, explanation)),
            flush=True,
        )
    return rejected_count


def _format_explanation(event_number: int, explanation: Explanation) -> Iterator[str]:
    yield f"Event {event_number}, line {explanation['line']}: {explanation.get('outcome', 'rejected')}"
    for name, field in explanation["fields"].items():
        yield _format_line(name, field["value"], f"from {field['from']}")
    for name, field in explanation.get("unusable", {}).items():
        yield _format_line(name, "(unusable)", f"from {field['from']}: it {field['error']}")
    if "rejected" in explanation:
        yield _format_line("rejected", explanation["rejected"])
        return
    if explanation["time"]:
        yield _format_line("counted at", explanation["time"])
    yield _format_line(
        "outcome", explanation["outcome"], f"by its {explanation['decided_on']}: {explanation['decided_by']}"
    )
    for note in explanation["notes"]:
        yield _format_line("note", note)


def _format_line(label: str, value: object, origin: str | None = None) -> str:
    if origin is None:
        return f"  {label:<11} {value}"
    return f"  {label:<11} {value!s:<28}  {origin}"
