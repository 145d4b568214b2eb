"""Prometheus with the generated rules, after it has scraped known events from two exporters on one Redis."""

import itertools
import re
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlencode

import yaml

from exporter.generate.parameters import MIN_SERIES_AGE
from tests.support.dashboards import DASHBOARDS, PANELS, SPECIAL_CHANNEL, interpolate_variables
from tests.support.harness import PipelineHarness, load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Payrate, Prometheus, Redis

# contracts/monitor_panels.py covers the `monitors` dashboard.
PAYMENT_DASHBOARDS = {name: dashboard for name, dashboard in DASHBOARDS.items() if name != "monitors"}
PAYMENT_PANELS = {name: panel for name, panel in PANELS.items() if not name.startswith("monitors/")}
# Needs escaping in a regular expression and in a URL.
JOB_NAME = "pay.rate/eu (1)"
DASHBOARD_STACK_CONFIG = {
    "owners": {"wallets": {}, "cards": {}},
    "default_owner": "wallets",
    "dimensions": ["method"],
    "channels": {
        SPECIAL_CHANNEL: {"threshold": 0.8, "backups": ["visa"]},
        "visa": {"owner": "cards", "statuses": {"ignore": ["refunded"]}},
    },
}
REPLICA_COUNT = 2
# Three channels and two subchannels.
REFERENCE_COUNT = 5
# Longer than the 5m window, which is then complete.
HEARTBEAT_HISTORY_SECONDS = 360
# Inside the 5m window, and outside the 1m window.
FIRST_BATCH_AGE_SECONDS = 90
LATE_EVENT_AGE_SECONDS = 7200
TOO_OLD_EVENT_AGE_SECONDS = 400_000
BANK_FAILURES_PER_BATCH = 6
# With this many samples, the extrapolation of a rate stays small.
MIN_SCRAPES_PER_BATCH = 6
QUERY_RANGE_SECONDS = 60
QUERY_STEP_SECONDS = 5
_ORDER_NUMBERS = itertools.count()


def make_orders(channel, count, status, timestamp=None, **fields):
    return [make_event(f"o{next(_ORDER_NUMBERS)}", status, timestamp, channel, **fields) for _ in range(count)]


def make_batch(now):
    """Two batches are sent: 5m holds both, 1m holds the second, and the scraped counters increase by the second."""
    paid_orders = make_orders("visa", 190, "success")
    corrected_orders = make_orders("visa", 4, "declined")
    return [
        *make_orders(SPECIAL_CHANNEL, 120, "success", subchannel="good", method="card", latency_ms=300),
        *make_orders(SPECIAL_CHANNEL, 20, "success", subchannel="bad"),
        *make_orders(SPECIAL_CHANNEL, 200, "fail", subchannel="bad", reason="TIMEOUT", method="upi"),
        *make_orders(SPECIAL_CHANNEL, 60, "fail", subchannel="bad", reason="BUSY", method="card"),
        *make_orders(SPECIAL_CHANNEL, 40, "declined", reason="NO_FUNDS", method="card"),
        *make_orders(SPECIAL_CHANNEL, 10, "closed"),
        *make_orders(SPECIAL_CHANNEL, 30, "pending"),
        *make_orders(SPECIAL_CHANNEL, 20, "NEW_CODE"),
        *make_orders(SPECIAL_CHANNEL, 7, "success", now - LATE_EVENT_AGE_SECONDS),
        *paid_orders,
        *paid_orders[:8],
        *corrected_orders,
        *({**order, "status": "success"} for order in corrected_orders),
        *make_orders("visa", BANK_FAILURES_PER_BATCH, "fail", reason="BANK"),
        *make_orders("visa", 3, "refunded"),
        *make_orders("quiet", 1, "success", latency_ms="slow"),
        *make_orders(SPECIAL_CHANNEL, 2, "success", now - TOO_OLD_EVENT_AGE_SECONDS),
        *make_orders("quiet", 1, "fail", reason="CHANCE"),
        *[{"channel": "visa"}] * 12,
    ]


class DashboardStack:
    """Runs dashboard queries at `end_time` on `prometheus`, which is any server with Prometheus's query API."""

    def __init__(self, prometheus, replicas, end_time):
        self.prometheus = prometheus
        self.replicas = replicas
        self.end_time = end_time

    def _fetch_result(self, path, **parameters):
        response = send_request(f"{self.prometheus.url}/api/v1/{path}", urlencode(parameters).encode()).json()
        assert response["status"] == "success", response
        return response["data"]["result"]

    def run_query(self, expression, dashboard_name, *, is_range):
        """Returns the labels and the last value of each series."""
        variables = {"channel": SPECIAL_CHANNEL} if dashboard_name == "channel" else {}
        query = interpolate_variables(expression, job=JOB_NAME, **variables)
        if is_range:
            start_time = self.end_time - QUERY_RANGE_SECONDS
            result = self._fetch_result(
                "query_range", query=query, start=start_time, end=self.end_time, step=QUERY_STEP_SECONDS
            )
            return [(series["metric"], float(series["values"][-1][1])) for series in result]
        result = self._fetch_result("query", query=query, time=self.end_time)
        return [(series["metric"], float(series["value"][1])) for series in result]


def patch_generated_files(output_directory, extra_settings):
    """Sets the job label to JOB_NAME, and the intervals and the shorter `for` durations to one second."""
    config_file = output_directory / "prometheus.yml"
    settings = yaml.safe_load(config_file.read_text())
    del settings["alerting"]
    [job] = settings["scrape_configs"]
    job |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
    job["static_configs"][0]["labels"] = {"job": JOB_NAME}
    config_file.write_text(yaml.safe_dump(settings | extra_settings))
    for rule_file in (output_directory / "rules").iterdir():
        rules = rule_file.read_text().replace(f"offset {MIN_SERIES_AGE}", "offset 1s")
        rules = re.sub(r"(?m)^( +interval): \w+$", r"\1: 1s", rules)
        # PaymentTrafficLow would fire between the two batches.
        if rule_file.name != "blind_spots.yml":
            rules = re.sub(r"(?m)^( +for): (5s|15s|1m)$", r"\1: 1s", rules)
        rule_file.write_text(rules)


def count_references(port):
    lines = send_request(f"http://127.0.0.1:{port}/metrics").text.splitlines()
    return sum(line.startswith("payrate_drift{") and 'outcome="fail"' in line for line in lines)


def wait_for_series(prometheus, query, series_count):
    wait_until(lambda: len(prometheus.run_query(query)) == series_count, interval_seconds=0.5)


def wait_for_scrapes(prometheus, batch_count):
    counter = f'payrate_failures_total{{reason="BANK"}} == {BANK_FAILURES_PER_BATCH * batch_count}'
    wait_for_series(prometheus, f"count_over_time(({counter})[1m:1s]) >= {MIN_SCRAPES_PER_BATCH}", REPLICA_COUNT)


@contextmanager
def run_dashboard_stack(directory, extra_prometheus_settings):
    """Yields a DashboardStack. The exporters are stopped by then."""
    ports = [find_free_port() for _ in range(REPLICA_COUNT)]
    replicas = [f"127.0.0.1:{port}" for port in ports]
    config = DASHBOARD_STACK_CONFIG | {"stack": {"exporters": replicas}}
    output_directory = directory / "out"
    with ExitStack() as exit_stack:
        redis = exit_stack.enter_context(Redis(directory))
        harness = PipelineHarness(redis.url, load_config_text(yaml.safe_dump(config), directory))
        exit_stack.enter_context(closing(harness))
        harness.now = int(time.time()) - HEARTBEAT_HISTORY_SECONDS
        harness.advance_clock(HEARTBEAT_HISTORY_SECONDS)
        servers = [exit_stack.enter_context(Payrate(directory, redis.url, config, port=port)) for port in ports]
        assert servers[0].run_command("generate", "--out", output_directory).returncode == 0
        patch_generated_files(output_directory, extra_prometheus_settings)

        # Failures that precede the first scrape are no transient spike to the rules, so the alert fires at once.
        batch_time = int(time.time()) - FIRST_BATCH_AGE_SECONDS
        servers[0].post_events([{**event, "time": event.get("time") or batch_time} for event in make_batch(batch_time)])
        # Otherwise the channel's reference could be first, and the channel would page in place of its subchannel.
        wait_until(lambda: count_references(ports[0]) >= REFERENCE_COUNT, timeout_seconds=60, interval_seconds=0.5)
        prometheus = exit_stack.enter_context(Prometheus(output_directory))
        first_alerts = (
            'ALERTS{alertstate="firing", alertname=~"Payment(SubchannelDegraded|UnrecognizedStatus|EventsTooOld)"}'
        )
        wait_for_series(prometheus, first_alerts, series_count=3)
        wait_for_scrapes(prometheus, batch_count=1)

        servers[1].post_events(make_batch(int(time.time())))
        wait_for_scrapes(prometheus, batch_count=2)
        wait_for_series(prometheus, 'ALERTS{alertstate="firing", alertname="PayrateEventsRejected"}', series_count=1)
        time_query = f"vector(time()) and count(payrate_redis_up == 1) == {REPLICA_COUNT}"
        [(_, end_time)] = wait_until(lambda: prometheus.run_query(time_query))
        for server in servers:
            server.stop()
        yield DashboardStack(prometheus, replicas, end_time)
