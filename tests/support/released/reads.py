"""The commands and requests that leave the store as it is."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.released import CAPTURE_TIME
from tests.support.released.payloads import create_event, create_events, format_json_lines
from tests.support.released.scenario import CHINESE_CHANNEL, YESTERDAY

# The PaymentSubchannelDegraded incident. An id is a hash of the labels, then the start.
INCIDENT_ID = "e60f568e5124-1794968960"
EXPLAINED_MESSAGES = [
    {"order": {"id": 7}, "gateway": "alipay", "result": {"code": "PAY_FAIL", "at": CAPTURE_TIME}, "reason": "91"},
    {"order": {"id": 8}},
]
RECONCILED_ORDERS = create_events("R", 12, CHINESE_CHANNEL, "success", YESTERDAY)


def create_backtest_events():
    """Five healthy minutes, then two minutes of failures."""
    return [
        create_event(second, "alipay", "success" if second < 300 else "fail", CAPTURE_TIME + second)
        for second in range(420)
    ]


# Command line → standard input.
COMMANDS = {
    "backtest - --config.file minimal.yml": format_json_lines(create_backtest_events()),
    "check every_key.yml": "",
    "check every_key_requests.yml": "",
    "check every_key_shadow.yml": "",
    "check no_such_file.yml": "",
    "explain - --source orders": format_json_lines(EXPLAINED_MESSAGES),
    "failover list": "",
    "failover show blocked": "",
    "failover show restoring": "",
    "incidents": "",
    f"incidents {INCIDENT_ID}": "",
    "maintenance list": "",
    "monitor risk_hits": "",
    "monitor api_latency /pay": "",
    "order retried-1": "",
    "order no-such-order": "",
    "page-test wallets": "",
    "reconcile - --dry-run": format_json_lines(RECONCILED_ORDERS),
    "rejects": "",
    "report": "",
    "report --from 2026-11-17 --to today --format csv": "",
    "status": "",
}
REQUEST_PATHS = [
    "/api/v1/failovers",
    "/api/v1/failovers?channel=restored",
    "/api/v1/monitors/api_latency?key=/pay",
    "/api/v1/monitors/api_volume",
    "/api/v1/monitors/risk_hits?key=M1",
    "/api/v1/weights",
    # A day of the daily ledger.
    "/report?format=json&from=2026-10-13&to=2026-10-13&channel=alipay",
    "/report?format=json&from=2026-11-16&to=today&channel=alipay",
    "/report?format=csv&owner=cards",
]
# The values of these depend on the Redis build and the allocator.
VARIABLE_METRICS = ["payrate_redis_memory_bytes"]


def run_reads(deployment):
    """Returns `{"commands", "requests", "metrics"}`. The server of `deployment` must be running."""
    with ThreadPoolExecutor(max_workers=3) as executor:
        commands = dict(zip(COMMANDS, executor.map(deployment.run_command, COMMANDS, COMMANDS.values()), strict=True))
    metrics = deployment.scrape_metrics()
    for name in metrics.keys() & VARIABLE_METRICS:
        metrics[name]["samples"] = {name: dict.fromkeys(metrics[name]["samples"][name], "<variable>")}
    requests = {path: deployment.send_request(path) for path in REQUEST_PATHS}
    return deployment.normalize({"commands": commands, "requests": requests, "metrics": metrics})
