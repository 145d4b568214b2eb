"""Counts the pages of each scenario."""

from statistics import fmean

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.runner import Runner
from bench.fleet.scenarios import SCENARIOS
from bench.fleet.tables import format_median_delay, format_name_counts, print_table

_RUN_COUNT = 10


def measure_incidents(runner: Runner) -> None:
    results = runner.evaluate_cases(SCENARIOS, lambda name, seed: SCENARIOS[name].build_model(seed), _RUN_COUNT)
    print_table(
        "Pages per run: mean (range), and median seconds to the first",
        ("Scenario", "Expected", *Rule, "payrate's pages", "payrate's warnings"),
        (
            (
                name,
                SCENARIOS[name].expected_page_count,
                *(_format_cell(runs, rule) for rule in Rule),
                format_name_counts(page.name for run in runs for page in run.pages[Rule.PAYRATE]),
                format_name_counts(warning.name for run in runs for warning in run.warnings),
            )
            for name, runs in results.items()
        ),
    )
    print()
    for name, runs in results.items():
        for run in runs:
            pages = run.pages[Rule.PAYRATE]
            if len(pages) != SCENARIOS[name].expected_page_count:
                print(f"- {name}, seed {run.model.seed}: {'; '.join(map(str, pages)) or 'no page'}")


def _format_cell(runs: list[ChannelAlerts], rule: Rule) -> str:
    page_counts = [len(run.pages[rule]) for run in runs]
    text = f"{fmean(page_counts):.1f} ({min(page_counts)}-{max(page_counts)})"
    if not runs[0].model.incidents:
        return text
    return f"{text}, {format_median_delay(run.find_delay(rule) for run in runs)}"
