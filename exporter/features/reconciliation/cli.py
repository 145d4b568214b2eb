"""`payrate reconcile`."""

import re
from typing import Annotated

from cyclopts import App, Parameter

from exporter.config.value_types import parse_ratio
from exporter.console.converters import make_converter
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
from exporter.console.signals import run_interruptibly
from exporter.console.storage import run_with_ledger
from exporter.domain.errors import PayrateError
from exporter.domain.outcomes import OUTCOMES
lazy from exporter.features.reconciliation.models import ReconciliationRequest, Tolerance
lazy from exporter.features.reconciliation.output import build_json_document, print_comparison
lazy from exporter.features.reconciliation.service import reconcile_ledger

DRIFT_EXIT_STATUS = 3
_DEFAULT_TOLERANCE_RATIO = 0.005
_DEFAULT_TOLERANCE_ORDERS = 5

type _Flag = Annotated[bool, Parameter(show_default=False)]


def _parse_tolerance_ratio(text: str) -> float:
    """Unlike a ratio in the config, a tolerance can be zero."""
    return 0 if re.fullmatch(r"0[0.,]*%?", text) else parse_ratio(text)


def _parse_outcome_indexes(text: str) -> list[int]:
    outcomes = OUTCOMES if text.lower() == "all" else text.lower().replace(",", " ").split()
    if not outcomes or not set(outcomes) <= set(OUTCOMES):
        raise ValueError(f"write all, or some of {','.join(OUTCOMES)}")
    return [OUTCOMES.index(outcome) for outcome in outcomes]


def reconcile_file(
    file: Annotated[str, define_input_file("A day's orders, hourly counts or totals")],
    /,
    *,
    encoding: EncodingOption = DEFAULT_ENCODING,
    source: SourceOption = None,
    day: Annotated[
        str | None, Parameter(metavar="DAY", help="Such as 2027-01-02 or yesterday. Default: the file's day.")
    ] = None,
    tolerance_ratio: Annotated[
        float,
        Parameter(
            name="--tolerance",
            converter=make_converter(_parse_tolerance_ratio),
            metavar="RATIO",
            show_default=f"{_DEFAULT_TOLERANCE_RATIO:.1%}",
            help="The allowed gap, such as 2% or 0.02; 0 allows none.",
        ),
    ] = _DEFAULT_TOLERANCE_RATIO,
    tolerance_orders: Annotated[
        int | None,
        Parameter(
            name="--tolerance.orders",
            converter=make_converter(int),
            metavar="N",
            help=f"A gap that is always allowed. Default: {_DEFAULT_TOLERANCE_ORDERS}, or 0 with --tolerance 0.",
        ),
    ] = None,
    outcome_indexes: Annotated[
        list[int] | None,
        Parameter(
            name="--outcomes",
            converter=make_converter(_parse_outcome_indexes),
            metavar="LIST",
            help="The outcomes that the file lists in full, such as success,fail or all. Default: inferred.",
        ),
    ] = None,
    repair: Annotated[_Flag, Parameter(help="Replace the day's ledger with the file's counts.")] = False,
    dry_run: Annotated[_Flag, Parameter(help="Only show the result; neither repair nor export it.")] = False,
    force: Annotated[
        _Flag, Parameter(help="Continue despite errors in the file, and treat open hours as final.")
    ] = False,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    if tolerance_orders is None:
        tolerance_orders = _DEFAULT_TOLERANCE_ORDERS if tolerance_ratio else 0
    request = ReconciliationRequest(
        file,
        Tolerance(tolerance_ratio, tolerance_orders),
        day_text=day,
        outcome_indexes=outcome_indexes or (),
        repair=repair,
        force=force,
        dry_run=dry_run,
        encoding=encoding,
        source_name=source,
    )
    comparison = run_with_ledger(
        options,
        lambda storage: run_interruptibly(reconcile_ledger(storage, request)),
        is_read_only=dry_run or not repair,
    )
    if output_format == "json":
        print_json(build_json_document(comparison))
    else:
        print_comparison(comparison, request)
    if comparison.refusal:
        raise PayrateError(f"nothing was {'repaired' if repair else 'exported'}: {comparison.refusal}")
    return DRIFT_EXIT_STATUS if comparison.has_unrepaired_gaps else 0


app = App(
    name="reconcile",
    default_command=reconcile_file,
    help_epilogue=f"Exit status: 0 if the counts agree or were repaired, {DRIFT_EXIT_STATUS} on a gap, 1 on bad input.",
)
