"""Makes a release write store.json. Only the capture runs this.

Each channel that has a failover is named after the state in which the scenario leaves it.
"""

import time

from tests.support.polling import wait_until
from tests.support.released import CAPTURE_TIME, DAY, HOUR, MINUTE
from tests.support.released.payloads import (
    create_alert,
    create_degraded_alert,
    create_event,
    create_events,
    create_webhook,
    format_csv,
    format_json_lines,
)

FAILOVER_STATES = [
    "blocked",
    "proposed",
    "rejected",
    "lapsed",
    "pushing",
    "push_failed",
    "drained",
    "restoring",
    "restored",
]
ESCAPED_CHANNEL, ESCAPED_SUBCHANNEL = "bank/x: {eu}", "100% visa"
CHINESE_CHANNEL, CHINESE_SUBCHANNEL = "云闪付", "工商银行"
CURRENT_HOUR = CAPTURE_TIME - CAPTURE_TIME % HOUR
YESTERDAY = CAPTURE_TIME - DAY
TRAFFIC_START = CAPTURE_TIME - 120
PAGE_START = CAPTURE_TIME - 60
# A heartbeat covers the seconds since the previous one only if they are fewer than 5.
CLOCK_STEP = 4
# Longer than the period of the loops that send pushes, tickets and lookups.
DELIVERY_DELAY = 1.5
# Longer than the period of the loop that starts the background jobs.
BACKGROUND_JOB_DELAY = 6


def build_main_store(deployment):
    """`deployment` starts empty, and ends at CAPTURE_TIME with its server running."""
    write_old_day(deployment)
    write_yesterday(deployment)
    restart_server(deployment, TRAFFIC_START - 10 * MINUTE)
    write_history(deployment)
    write_maintenance_windows(deployment)
    restart_server(deployment, TRAFFIC_START)
    # It is superseded while it is still firing.
    post_alerts(deployment, create_late_events_alert(TRAFFIC_START))
    advance_clock(deployment, PAGE_START)
    write_orders(deployment)
    write_monitor_events(deployment)
    write_failovers(deployment)
    write_final_state(deployment)


def run_command(deployment, command_line, standard_input="", exit_status=0):
    result = deployment.run_command(command_line, standard_input)
    assert result["exit_status"] == exit_status, (command_line, result)
    return result["output"]


def post_request(deployment, path, body, role="send", http_status=200):
    result = deployment.send_request(path, body, role)
    assert result["http_status"] == http_status, (path, result)


def post_events(deployment, events):
    post_request(deployment, "/api/v1/events", events)


def post_alerts(deployment, *alerts):
    post_request(deployment, "/api/v1/alerts", create_webhook(*alerts))


def post_decision(deployment, channel, action, http_status=200, **body):
    post_request(deployment, f"/api/v1/failovers/{channel}/{action}", body, "approver", http_status)


def restart_server(deployment, timestamp):
    deployment.stop_server()
    deployment.redis.set_time(timestamp)
    deployment.start_server()
    wait_for_heartbeats(deployment)


def wait_for_heartbeats(deployment):
    client, now = deployment.redis.client, deployment.redis.get_time()
    wait_until(lambda: (keys := client.keys("*:seconds:*")) and all(client.zscore(key, now) for key in keys))


def advance_clock(deployment, end, step=CLOCK_STEP):
    """Moves the clock without a gap in coverage, while the backup channel takes two orders a second."""
    for now in range(deployment.redis.get_time() + step, end + 1, step):
        deployment.redis.set_time(now)
        wait_for_heartbeats(deployment)
        post_events(deployment, create_events(f"B{now % 1000}", 2 * step, "wechat_pay", "SUCCESS", now - 1))


def run_background_jobs(deployment):
    """Ends every lease, so that no job has work left for a server that later starts at this time."""
    client = deployment.redis.client
    client.delete(*client.keys("*:turn:*"))
    time.sleep(BACKGROUND_JOB_DELAY)


def write_old_day(deployment):
    """Orders that are old enough to be rolled up into the daily ledger."""
    now = CAPTURE_TIME - 36 * DAY
    restart_server(deployment, now)
    post_events(
        deployment,
        create_events("old-paid", 9, "alipay", "TRADE_SUCCESS", now - 5, subchannel="icbc")
        + create_events("old-failed", 2, "alipay", "PAY_FAIL", now - 5, subchannel="icbc", reason="91"),
    )


def write_yesterday(deployment):
    restart_server(deployment, YESTERDAY)
    post_events(
        deployment,
        create_events("Y-paid", 30, CHINESE_CHANNEL, "success", YESTERDAY - 9, subchannel=CHINESE_SUBCHANNEL)
        + create_events("Y-busy", 7, CHINESE_CHANNEL, "fail", YESTERDAY - 8, reason="系统繁忙")
        + create_events("Y-paid", 20, ESCAPED_CHANNEL, "success", YESTERDAY - 7)
        + create_events("Y-error", 3, ESCAPED_CHANNEL, "fail", YESTERDAY - 6, reason="Acquirer Error")
        + create_events("Y-timeout", 4, "restored", "fail", YESTERDAY - 5, reason="GATEWAY_TIMEOUT"),
    )
    # The first is never reported again. The second is superseded by the same alert of the next day.
    post_alerts(deployment, create_decline_alert(YESTERDAY - 30), create_degraded_alert("restored", YESTERDAY - 20))
    post_alerts(deployment, create_degraded_alert("restored", YESTERDAY - 20, ended_at=YESTERDAY))


def write_history(deployment):
    # Three full days give baselines and usual traffic.
    rows = []
    for index in range(1, 76):
        hour = CURRENT_HOUR - index * HOUR
        rows.append((hour, "alipay", "", 950 + index % 7, 20 + index % 11, 30))
        if index <= 30:
            rows.append((hour, "alipay", "icbc", 400 + index % 5, 8 + index % 3, 12))
    run_command(deployment, "learn -", format_csv("hour,channel,subchannel,success,fail,declined", rows))
    # A ratio that falls each day gives a trend.
    rows = [(CURRENT_HOUR - age * DAY, "wechat_pay", 900 + 4 * age, 100 - 4 * age) for age in range(1, 18)]
    run_command(deployment, "learn -", format_csv("hour,channel,success,fail", rows))

    header = "day,channel,success,fail"
    run_command(deployment, "reconcile - --repair", format_csv(header, [("2026-11-17", ESCAPED_CHANNEL, 40, 5)]))
    run_command(deployment, "reconcile -", format_csv(header, [("2026-11-17", CHINESE_CHANNEL, 60, 7)]), exit_status=3)


def write_maintenance_windows(deployment):
    for arguments in (
        "add alipay --subchannel icbc --for 1h --reason 'core upgrade'",
        "add alipay --from '2026-11-20 02:00' --to '2026-11-20 04:00'",
        "add alipay --from '2026-11-16 02:00' --for 90m",
        f"add {CHINESE_CHANNEL} --days mon-fri --from 10:00 --to 11:00 --reason 系统升级",
        f"add '{ESCAPED_CHANNEL}' --days wed,sun --from 10:00 --for 2h",
        f"end '{ESCAPED_CHANNEL}'",
    ):
        run_command(deployment, f"maintenance {arguments}")


def write_orders(deployment):
    now, icbc = deployment.redis.get_time(), {"subchannel": "icbc"}
    events = [
        *create_events("paid", 12, "alipay", "TRADE_SUCCESS", now - 20, **icbc),
        *create_events("timeout", 4, "alipay", "PAY_FAIL", now - 15, reason="GATEWAY_TIMEOUT", **icbc),
        create_event("declined-1", "alipay", "51", now - 14),
        create_event("closed-1", "alipay", "TRADE_CLOSED", now - 13),
        create_event("pending-1", "alipay", "PROCESSING", now - 12, **icbc),
        create_event("unmapped-1", "alipay", "UNDER_REVIEW", now - 11),
        create_event("refund-1", "alipay", "REFUNDED", now - 10),
        create_event("late-1", "alipay", "TRADE_SUCCESS", now - 20 * MINUTE),
        create_event("expired-1", "alipay", "TRADE_SUCCESS", now - 2 * DAY),
        create_event("confirmed-1", "alipay", "TRADE_SUCCESS", now - 9, confirmed=True, **icbc),
        create_event("retried-1", "alipay", "PAY_FAIL", now - 8, attempt_id="1", reason="91", **icbc),
        create_event("retried-1", "alipay", "TRADE_SUCCESS", now - 7, attempt_id="2", **icbc),
        create_event("answered-1", "alipay", "PAY_FAIL", now - 6, reason="91"),
        create_event("waiting-1", "alipay", "PAY_FAIL", now - 5, reason="Acquirer Error", **icbc),
        create_event("订单-1", CHINESE_CHANNEL, "fail", now - 4, subchannel=CHINESE_SUBCHANNEL, reason="系统繁忙"),
        create_event("order 1/2", ESCAPED_CHANNEL, "success", now - 3, subchannel=ESCAPED_SUBCHANNEL),
        create_event("empty-status-1", "alipay", "", now),
    ]
    for channel in FAILOVER_STATES:
        events += create_events("paid", 2, channel, "success", now - 2)
        events += create_events("failed", 6, channel, "fail", now - 1, reason="GATEWAY_TIMEOUT")
    post_events(deployment, events)
    post_events(deployment, [events[0], create_event("answered-1", "alipay", "TRADE_CLOSED", now - 4)])

    messages = [{"order": {"id": 7}, "gateway": CHINESE_CHANNEL, "result": {"code": "PAID", "at": now}}, {"order": {}}]
    post_request(deployment, "/api/v1/events/orders", messages)
    lines = format_json_lines([create_event("file-1", "alipay", "TRADE_SUCCESS", now), {"order_id": "file-2"}])
    run_command(deployment, "send -", lines, exit_status=1)


def write_monitor_events(deployment):
    now = deployment.redis.get_time()
    requests = [{"id": index, "key": "/pay", "value": 200 * index, "time": now - index} for index in range(6)]
    post_request(deployment, "/api/v1/monitors/api_latency", [*requests, {"id": 9, "key": "/pay", "value": "none"}])
    hits = [{"id": index, "key": "M1" if index < 3 else "商户 2", "time": now - index} for index in range(5)]
    post_request(deployment, "/api/v1/monitors/risk_hits", hits)
    post_request(deployment, "/api/v1/monitors/api_volume", [{"id": index, "time": now - index} for index in range(4)])


def write_failovers(deployment):
    # One a second: the release lists failovers that opened in the same second in the random order of a Redis hash.
    for channel in FAILOVER_STATES:
        if channel != "proposed":
            advance_clock(deployment, deployment.redis.get_time() + 1, step=1)
            post_alerts(deployment, create_degraded_alert(channel, PAGE_START))
    time.sleep(DELIVERY_DELAY)
    post_decision(deployment, "blocked", "approve", http_status=409)
    run_command(deployment, "failover reject rejected --by oncall_b --reason 'the bank is recovering'")
    for channel in ("drained", "restoring", "restored"):
        post_decision(deployment, channel, "approve")
    advance_clock(deployment, CAPTURE_TIME - 40)
    post_alerts(deployment, create_degraded_alert("lapsed", PAGE_START, ended_at=CAPTURE_TIME - 40))
    for channel, percent in (("restoring", 5), ("restored", 5), ("restored", 25), ("restored", 100)):
        post_decision(deployment, channel, "restore", to=percent, override=True, reason="the bank confirmed a fix")

    # When the lease of the killed command ends, the server retries a push that is marked as unanswered.
    approve_and_kill(deployment, "push_failed")
    deployment.mocks.status_by_path["/router/push_failed"] = 500
    advance_clock(deployment, CAPTURE_TIME - 16)
    # It fails three times, and is next due 4 s after CAPTURE_TIME.
    for timestamp in (CAPTURE_TIME - 12, CAPTURE_TIME - 8, CAPTURE_TIME - 4):
        advance_clock(deployment, timestamp)
        time.sleep(DELIVERY_DELAY)


def approve_and_kill(deployment, channel):
    """Leaves the push of `channel` leased to a process that is gone."""
    path = f"/router/{channel}"
    deployment.stop_server()
    deployment.mocks.blocked_paths.add(path)
    with deployment.start_command(f"failover approve {channel} --by oncall_b") as process:
        try:
            wait_until(lambda: deployment.mocks.get_requests(path))
        finally:
            process.kill()
    deployment.mocks.blocked_paths.remove(path)
    deployment.start_server()
    wait_for_heartbeats(deployment)


def write_final_state(deployment):
    deployment.mocks.status_by_path |= {"/orders/waiting-1": 503, "/tickets/proposed": 500}
    post_events(deployment, [create_event("waiting-1", "alipay", "TRADE_CLOSED", CAPTURE_TIME - 50, subchannel="icbc")])
    advance_clock(deployment, CAPTURE_TIME)
    post_alerts(
        deployment,
        create_degraded_alert("proposed", PAGE_START),
        create_subchannel_alert(),
        create_late_events_alert(CAPTURE_TIME),
        create_alert("PayrateEventsRejected", PAGE_START, "Events are rejected", severity="warning", source="http"),
    )
    time.sleep(DELIVERY_DELAY)
    approve_and_kill(deployment, "pushing")
    run_background_jobs(deployment)


def create_decline_alert(started_at):
    summary = f"Orders of {CHINESE_CHANNEL} are declined or closed instead of paid"
    return create_alert("PaymentDeclineSurge", started_at, summary, channel=CHINESE_CHANNEL, severity="warning")


def create_late_events_alert(started_at):
    summary = "Events of alipay arrive over 10 minutes late"
    return create_alert("PaymentEventsLate", started_at, summary, channel="alipay", severity="warning")


def create_subchannel_alert(ended_at=None):
    summary = "Payments through icbc on alipay are failing"
    description = "Last 5m: 6 of 20 orders failed, a success rate of 70.0%."
    labels = {"channel": "alipay", "subchannel": "icbc"}
    return create_alert("PaymentSubchannelDegraded", PAGE_START, summary, description, ended_at, **labels)
