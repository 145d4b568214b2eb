"""Measures the CPU time of the shipped rule groups in Prometheus, on a healthy fleet and a failing one.

Usage: python -m bench.rule_cost

A mock exporter serves the series, so that the CPU has no events to count. Each group runs at its own interval, and the
figures are per 5 s cycle, without the cost of the scrape. The run takes about 6 minutes, so the longer lookbacks read
fewer samples than in production.
"""

import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from signal import SIGHUP
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from exporter.config.schema import Config
from exporter.config.stack import Stack
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.outcomes import OUTCOMES
from exporter.generate.files import write_stack_configs
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.servers import Prometheus

CHANNEL_COUNT = 500
SUBCHANNEL_COUNT = 9
SUBCHANNEL_RESULTS_PER_SECOND = 2
NORMAL_FAILURE_RATIO = 0.04
OUTAGE_FAILURE_RATIO = 0.7
DECLINE_RATIO = 0.05
RECENT_EXCESS_RATIO = 0.002
REASONS = ("TIMEOUT", "BANK_ERROR", "SYSTEM_BUSY", "91")
WINDOW_SECONDS = frozendict({"15s": 15, "1m": MINUTE, "5m": 5 * MINUTE, "1h": HOUR})
CHANNEL_PLACEHOLDER = "CHANNEL"

SCRAPE_WARM_UP_CYCLE_COUNT = 2
SCRAPE_CYCLE_COUNT = 4
# One interval of the thresholds, after which the test reads new series.
RULE_WARM_UP_CYCLE_COUNT = 6
# A multiple of every group's interval.
RULE_CYCLE_COUNT = MINUTE // EVALUATION_INTERVAL_SECONDS
CYCLES_PER_RULE_SAMPLE = 3
POLL_INTERVAL_SECONDS = 0.5
PAGE_TIMEOUT_SECONDS = 120
LISTED_RULE_COUNT = 10
FIRING_PAGES_QUERY = 'ALERTS{alertname=~"Payment.+", alertstate="firing", severity="critical"}'


def format_sample(name: str, value: float, **labels: str) -> str:
    label_text = "".join(f',{label}="{label_value}"' for label, label_value in labels.items())
    return f'payrate_{name}{{channel="{CHANNEL_PLACEHOLDER}"{label_text}}} {value}\n'


def count_failures(result_rate: float, seconds: float, outage_seconds: float) -> int:
    excess_ratio = OUTAGE_FAILURE_RATIO - NORMAL_FAILURE_RATIO
    return round(result_rate * (NORMAL_FAILURE_RATIO * seconds + excess_ratio * min(seconds, outage_seconds)))


def format_series_samples(
    subchannel: str, result_rate: float, outage_seconds: float, *, has_declines: bool
) -> Iterator[str]:
    for window, seconds in WINDOW_SECONDS.items():
        result_count = result_rate * seconds
        failure_count = count_failures(result_rate, seconds, outage_seconds)
        success_count = result_count - failure_count
        counts = {} if subchannel else dict.fromkeys(OUTCOMES, 0.0)
        counts |= {"success": success_count, "fail": failure_count}
        if has_declines:
            counts["declined"] = round(DECLINE_RATIO * success_count)
        for outcome, count in counts.items():
            yield format_sample("orders", count, subchannel=subchannel, window=window, outcome=outcome)
    expected_ratios = {"fail": NORMAL_FAILURE_RATIO} | ({"declined": DECLINE_RATIO} if has_declines else {})
    for outcome, ratio in expected_ratios.items():
        for window in ("1m", "5m", "1h"):
            yield format_sample("expected_ratio", ratio, subchannel=subchannel, window=window, outcome=outcome)
        yield format_sample("dispersion", 1.5, subchannel=subchannel, outcome=outcome)
        yield format_sample("drift", 0.15, subchannel=subchannel, outcome=outcome)
        yield format_sample("recent_excess_ratio", RECENT_EXCESS_RATIO, subchannel=subchannel, outcome=outcome)
    for caliber, mean in (("realtime", 0.96), ("overall", 0.92)):
        yield format_sample("baseline_ratio", mean, subchannel=subchannel, caliber=caliber, statistic="mean")
        yield format_sample("baseline_ratio", mean - 0.01, subchannel=subchannel, caliber=caliber, statistic="p5")
    yield format_sample("baseline_observations", 700, subchannel=subchannel)
    yield format_sample("recent_orders_per_second", result_rate, subchannel=subchannel)
    yield format_sample("recent_paid_orders_per_second", 0.96 * result_rate, subchannel=subchannel)


def format_channel_samples(uptime_seconds: float, outage_seconds: float, *, has_declines: bool) -> Iterator[str]:
    result_rate = SUBCHANNEL_COUNT * SUBCHANNEL_RESULTS_PER_SECOND
    yield format_sample("channel_info", 1, owner="payments")
    yield format_sample("usual_orders_per_second", result_rate)
    yield format_sample("events_total", round(result_rate * uptime_seconds), age="15s")
    for age in ("1m", "10m", "1d", "older"):
        yield format_sample("events_total", 0, age=age)
    for name in ("late_events_total", "duplicate_events_total", "corrections_total"):
        yield format_sample(name, 0)
    for window in WINDOW_SECONDS:
        yield format_sample("window_completeness_ratio", 1, window=window)
    for reason in REASONS:
        failure_count = count_failures(result_rate / len(REASONS), uptime_seconds, outage_seconds)
        yield format_sample("failures_total", failure_count, reason=reason)
    yield from format_series_samples("", result_rate, outage_seconds, has_declines=has_declines)
    for index in range(SUBCHANNEL_COUNT):
        yield from format_series_samples(
            f"{CHANNEL_PLACEHOLDER}_bank_{index}",
            SUBCHANNEL_RESULTS_PER_SECOND,
            outage_seconds,
            has_declines=has_declines,
        )


class MockExporter(HTTPServer):
    """Serves CHANNEL_COUNT identical channels, which fail from `outage_started_at`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), ScrapeHandler)
        self.started_at = time.monotonic()
        self.outage_started_at: float | None = None
        self.has_declines = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def format_scrape(self) -> bytes:
        now = time.monotonic()
        outage_seconds = 0 if self.outage_started_at is None else now - self.outage_started_at
        template = "".join(
            format_channel_samples(now - self.started_at, outage_seconds, has_declines=self.has_declines)
        )
        channel_texts = (template.replace(CHANNEL_PLACEHOLDER, f"channel_{index}") for index in range(CHANNEL_COUNT))
        return f"payrate_redis_up 1\n{''.join(channel_texts)}".encode()


class ScrapeHandler(BaseHTTPRequestHandler):
    server: MockExporter

    def do_GET(self) -> None:
        body = self.server.format_scrape()
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_arguments: object) -> None:
        pass


class Counters(NamedTuple):
    cpu_seconds: float
    scrape_count: float
    missed_evaluation_count: float


def read_counters(prometheus: Prometheus) -> Counters:
    totals: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(send_request(f"{prometheus.url}/metrics").text):
        for sample in family.samples:
            totals[sample.name] += sample.value
    return Counters(
        totals["process_cpu_seconds_total"],
        totals["prometheus_target_interval_length_seconds_count"],
        totals["prometheus_rule_group_iterations_missed_total"],
    )


def wait_for_cycles(prometheus: Prometheus, cycle_count: int) -> Counters:
    """Returns at the start of a scrape, so that two results are a whole number of cycles apart."""
    target_count = read_counters(prometheus).scrape_count + cycle_count
    time.sleep((cycle_count - 1) * EVALUATION_INTERVAL_SECONDS)
    while (counters := read_counters(prometheus)).scrape_count < target_count:
        time.sleep(POLL_INTERVAL_SECONDS)
    return counters


def compute_cycle_cpu_seconds(start: Counters, end: Counters) -> float:
    return (end.cpu_seconds - start.cpu_seconds) / (end.scrape_count - start.scrape_count)


def measure_scrape_cpu_seconds(prometheus: Prometheus) -> float:
    """Requires that Prometheus has no rules."""
    start = wait_for_cycles(prometheus, SCRAPE_WARM_UP_CYCLE_COUNT)
    return compute_cycle_cpu_seconds(start, wait_for_cycles(prometheus, SCRAPE_CYCLE_COUNT))


class RuleCost(NamedTuple):
    # Includes the scrape.
    cycle_cpu_seconds: float
    missed_evaluation_count: float
    # Wall time, which is all that Prometheus reports for a rule.
    cycle_seconds_by_rule: dict[str, float]


def read_cycle_seconds_by_rule(prometheus: Prometheus) -> Iterator[tuple[str, float]]:
    for group in send_request(f"{prometheus.url}/api/v1/rules").json()["data"]["groups"]:
        for rule in group["rules"]:
            assert rule["health"] != "err", rule
            if rule["health"] == "ok":
                yield rule["name"], rule["evaluationTime"] * EVALUATION_INTERVAL_SECONDS / group["interval"]


def measure_rule_cost(prometheus: Prometheus, warm_up_cycle_count: int) -> RuleCost:
    start = end = wait_for_cycles(prometheus, warm_up_cycle_count)
    seconds_by_rule: dict[str, float] = {}
    while end.scrape_count < start.scrape_count + RULE_CYCLE_COUNT:
        end = wait_for_cycles(prometheus, CYCLES_PER_RULE_SAMPLE)
        # The minimum excludes most of the wait for a CPU.
        for name, seconds in read_cycle_seconds_by_rule(prometheus):
            seconds_by_rule[name] = min(seconds, seconds_by_rule.get(name, seconds))
    missed_count = end.missed_evaluation_count - start.missed_evaluation_count
    return RuleCost(compute_cycle_cpu_seconds(start, end), missed_count, seconds_by_rule)


def report_rule_cost(label: str, cost: RuleCost, scrape_cpu_seconds: float) -> None:
    print(
        f"{label}: {cost.cycle_cpu_seconds - scrape_cpu_seconds:.2f} CPU-s a cycle, "
        f"and {scrape_cpu_seconds:.2f} for the scrape"
    )
    if cost.missed_evaluation_count:
        print(f"  That is too low, because {cost.missed_evaluation_count:.0f} group evaluations were skipped")
    seconds_by_rule = cost.cycle_seconds_by_rule
    print(f"  {sum(seconds_by_rule.values()):6.3f} s  all rules, as wall time")
    for name in sorted(seconds_by_rule, key=seconds_by_rule.__getitem__, reverse=True)[:LISTED_RULE_COUNT]:
        print(f"  {seconds_by_rule[name]:6.3f} s  {name}", flush=True)


def list_firing_pages(prometheus: Prometheus) -> list[str]:
    return [labels["alertname"] for labels, _ in prometheus.run_query(FIRING_PAGES_QUERY)]


def run_benchmark(directory: Path, exporter: MockExporter) -> None:
    config = Config(stack=Stack(exporters=[f"127.0.0.1:{exporter.server_port}"], alertmanagers=[]))
    write_stack_configs(config, directory)
    rules_directory = directory / "rules"
    disabled_directory = rules_directory.rename(directory / "disabled_rules")
    with Prometheus(directory) as prometheus:
        scrape_cpu_seconds = measure_scrape_cpu_seconds(prometheus)

        disabled_directory.rename(rules_directory)
        prometheus.process.send_signal(SIGHUP)
        report_rule_cost("Healthy", measure_rule_cost(prometheus, RULE_WARM_UP_CYCLE_COUNT), scrape_cpu_seconds)
        assert not list_firing_pages(prometheus)

        exporter.outage_started_at = time.monotonic()
        wait_until(lambda: len(list_firing_pages(prometheus)) >= CHANNEL_COUNT, PAGE_TIMEOUT_SECONDS, 1)
        print(f"All {CHANNEL_COUNT} channels page after {time.monotonic() - exporter.outage_started_at:.0f} s")
        report_rule_cost("All failing", measure_rule_cost(prometheus, SCRAPE_WARM_UP_CYCLE_COUNT), scrape_cpu_seconds)

        exporter.has_declines = True
        cost = measure_rule_cost(prometheus, RULE_WARM_UP_CYCLE_COUNT)
        alert_names = list_firing_pages(prometheus)
        assert alert_names == ["PaymentChannelDegraded"] * CHANNEL_COUNT, set(alert_names)
        rules_directory.rename(disabled_directory)
        prometheus.process.send_signal(SIGHUP)
        report_rule_cost("All failing, with declines", cost, measure_scrape_cpu_seconds(prometheus))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, MockExporter() as mock_exporter:
        run_benchmark(Path(temporary_directory), mock_exporter)
