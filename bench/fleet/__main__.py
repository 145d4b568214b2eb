"""Measures the alert rules on simulated channels, beside the plain rule and a burn-rate rule.

python -m bench.fleet [SECTION ...]
"""

import argparse
import os
from functools import partial

from bench.fleet.runner import Runner
from bench.fleet.sections.blind_spots import measure_blind_spots
from bench.fleet.sections.falls import measure_falls
from bench.fleet.sections.false_pages import measure_false_pages
from bench.fleet.sections.halving import measure_halving
from bench.fleet.sections.incidents import measure_incidents
from bench.fleet.sections.transients import measure_transients
from exporter.domain.durations import DAY

_SECTION_NAMES = ("false-pages", "falls", "halving", "transients", "incidents", "blind-spots")


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=_SECTION_NAMES, help="default: all")
    parser.add_argument("--seed", type=_parse_positive_integer, default=1)
    parser.add_argument("--workers", type=_parse_positive_integer, default=os.process_cpu_count())
    parser.add_argument("--screen-only", action="store_true", help="take the interpreter's alerts, without promtool")
    parser.add_argument("--runs", type=_parse_positive_integer, help="runs per case; each section has its own default")
    parser.add_argument("--channels", type=_parse_positive_integer, default=336, help="false-pages: the fleet's size")
    parser.add_argument("--days", type=_parse_positive_integer, default=3, help="false-pages: days per channel")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="false-pages: run only these channels")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    runner = Runner(
        seed=arguments.seed,
        worker_count=arguments.workers,
        is_screen_only=arguments.screen_only,
        run_count=arguments.runs,
    )
    measure_fleet = partial(
        measure_false_pages, indexes=arguments.only or range(arguments.channels), duration_seconds=arguments.days * DAY
    )
    measurements = (
        measure_fleet,
        measure_falls,
        measure_halving,
        measure_transients,
        measure_incidents,
        measure_blind_spots,
    )
    print(f"Seed {runner.seed}.")
    if runner.is_screen_only:
        print("Screen only: promtool has not confirmed these alerts.")
    for name, measure_section in zip(_SECTION_NAMES, measurements, strict=True):
        if not arguments.sections or name in arguments.sections:
            measure_section(runner)


if __name__ == "__main__":
    main()
