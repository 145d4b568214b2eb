"""Actions that continue on the released store, in order. Each returns its reply once its writes are in Redis.

The clock stays at CAPTURE_TIME until no failover awaits a decision: the guard reevaluates those every 5 s of real time.
It then advances by less than the shortest lease of a background job, so that none of them runs.
"""

import traceback
from functools import partial

from tests.support.polling import wait_until
from tests.support.released import CAPTURE_TIME, DAY, HOUR
from tests.support.released.payloads import (
    create_degraded_alert,
    create_event,
    create_webhook,
    format_csv,
    format_json_lines,
)
from tests.support.released.scenario import (
    CHINESE_CHANNEL,
    CURRENT_HOUR,
    PAGE_START,
    create_decline_alert,
    create_subchannel_alert,
)
from tests.support.released.store_dump import decode_store, dump_store, find_changes

OVERRIDE = "--override --reason 'the bank confirmed a fix'"
WAIT_TIMEOUT = 20
# The only action that writes an order after CAPTURE_TIME runs at this time.
LOOKUP_TIME = CAPTURE_TIME + 23


def define_command(command_line, standard_input=""):
    return partial(run_command, command_line, standard_input)


def run_command(command_line, standard_input, deployment):
    return {"command": command_line} | deployment.run_command(command_line, standard_input)


def define_request(path, body, role="send"):
    return partial(send_request, path, body, role)


def send_request(path, body, role, deployment):
    return {"path": path} | deployment.send_request(path, body, role)


def define_api_decision(channel, action, **body):
    request = define_request(f"/api/v1/failovers/{channel}/{action}", body, "approver")
    return partial(run_decision, request, channel)


def define_command_decision(channel, action, flags=""):
    return partial(run_decision, define_command(f"failover {action} {channel} --by oncall_b {flags}".strip()), channel)


def run_decision(action, channel, deployment):
    """The server's delivery loop can claim the push first. The reply then says `pushing`, and the push is awaited."""
    reply = action(deployment)
    if reply.get("http_status") == 202:
        return reply | {"http_status": 200, "body": wait_for_push(deployment, channel)}
    if reply.get("exit_status") == 1 and reply["output"]["state"] == "pushing":
        return reply | {"exit_status": 0, "output": wait_for_push(deployment, channel)}
    return reply


def wait_for_push(deployment, channel):
    wait_until(lambda: get_failover(deployment, channel)["state"] != "pushing", WAIT_TIMEOUT)
    return get_failover(deployment, channel)


def add_maintenance_window(deployment):
    reply = run_command("maintenance add wechat_pay --from '2026-11-21 01:00' --for 45m --reason test", "", deployment)
    deployment.placeholders[reply["output"]["windows"][0]["id"]] = "<window id>"
    return reply


def get_counter(deployment, family, labels):
    return deployment.scrape_metrics()[family]["samples"][f"{family}_total"].get(labels, 0)


def post_invalid_event(deployment):
    """Its counter and its sample are written by the next heartbeat, the sample last."""
    before = deployment.redis.client.zrange("pay:rejects:http", 0, -1)
    reply = send_request("/api/v1/events", [create_event("invalid-1", "alipay", "success", 0)], "send", deployment)
    wait_until(lambda: deployment.redis.client.zrange("pay:rejects:http", 0, -1) != before, WAIT_TIMEOUT)
    return reply


def get_failover(deployment, channel):
    return deployment.send_request(f"/api/v1/failovers?channel={channel}")["body"]["failovers"][0]


def describe_requests(deployment, path):
    return [
        {
            "method": request.method,
            "path": request.path,
            "idempotency_key": request.headers.get("Idempotency-Key"),
            "body": request.json() if request.body else None,
        }
        for request in deployment.mocks.get_requests(path)
    ]


def retry_delivery(channel, kind, elapsed_seconds, deployment, response_status=200):
    """Advances the clock to the retry of the push or ticket (`kind`) of `channel`, which gets `response_status`."""
    path = f"/{'router' if kind == 'push' else 'tickets'}/{channel}"
    deployment.mocks.status_by_path[path] = response_status
    earlier_requests = describe_requests(deployment, path)
    before = get_failover(deployment, channel)[kind]
    deployment.redis.set_time(CAPTURE_TIME + elapsed_seconds)
    wait_until(lambda: get_failover(deployment, channel)[kind] != before, WAIT_TIMEOUT)
    return {
        "failover": get_failover(deployment, channel),
        "earlier_request_count": len(earlier_requests),
        "requests": describe_requests(deployment, path),
    }


def answer_waiting_lookup(deployment):
    def get_correction_count():
        return get_counter(deployment, "payrate_lookups", "result=corrected")

    before = get_correction_count()
    deployment.redis.set_time(LOOKUP_TIME)
    wait_until(lambda: get_correction_count() > before, WAIT_TIMEOUT)
    wait_until(lambda: not deployment.redis.client.exists("pay:lookups:alipay"), WAIT_TIMEOUT)
    return {"requests": describe_requests(deployment, "/orders/waiting-1")} | deployment.run_command("order waiting-1")


ORDER_TIME = CAPTURE_TIME - 80
ACTIONS = {
    "resend an order": define_request(
        "/api/v1/events", [create_event("paid-0", "alipay", "TRADE_SUCCESS", ORDER_TIME, subchannel="icbc")]
    ),
    "correct orders": define_request(
        "/api/v1/events",
        [
            create_event("timeout-0", "alipay", "TRADE_SUCCESS", ORDER_TIME + 30, subchannel="icbc", confirmed=True),
            create_event("pending-1", "alipay", "PAY_FAIL", ORDER_TIME + 10, subchannel="icbc", reason="91"),
            create_event("late-2", "alipay", "TRADE_SUCCESS", ORDER_TIME - 1200),
            create_event("refund-2", "alipay", "REFUNDED", ORDER_TIME),
        ],
    ),
    "post to a source": define_request(
        "/api/v1/events/orders",
        {"order": {"id": 8}, "gateway": CHINESE_CHANNEL, "result": {"code": "PAID", "at": ORDER_TIME}},
    ),
    "post an invalid event": post_invalid_event,
    "post to a monitor": define_request(
        "/api/v1/monitors/risk_hits", [{"id": index, "key": "M1", "time": ORDER_TIME} for index in (0, 10)]
    ),
    "send a file": define_command(
        "send -",
        format_json_lines(
            [
                create_event("file-3", "alipay", "UNDER_REVIEW", ORDER_TIME),
                create_event("file-4", "alipay", "", ORDER_TIME),
            ]
        ),
    ),
    "learn history": define_command(
        "learn -", format_csv("hour,channel,success,fail", [(CURRENT_HOUR - 3 * DAY - 4 * HOUR, "alipay", 940, 25)])
    ),
    "reconcile with a gap": define_command(
        "reconcile -", format_csv("day,channel,success,fail", [("2026-11-16", "wechat_pay", 950, 92)])
    ),
    "repair the ledger": define_command(
        "reconcile - --repair", format_csv("day,channel,success,fail", [("2026-11-17", CHINESE_CHANNEL, 60, 7)])
    ),
    "add a maintenance window": add_maintenance_window,
    "end a one-off maintenance window": define_command("maintenance end alipay --subchannel icbc"),
    "end a recurring maintenance window": define_command(f"maintenance end {CHINESE_CHANNEL}"),
    "resolve an incident": define_request("/api/v1/alerts", create_webhook(create_subchannel_alert(CAPTURE_TIME))),
    "supersede an incident": define_request("/api/v1/alerts", create_webhook(create_decline_alert(PAGE_START))),
    "relay to a chat robot": define_request(
        "/api/v1/chat?robot=wallets/wecom", create_webhook(create_degraded_alert("alipay", PAGE_START))
    ),
    "refuse a blocked failover": define_api_decision("blocked", "approve"),
    "reject a blocked failover": define_api_decision("blocked", "reject", reason="no backup is healthy"),
    "approve by command": define_command_decision("proposed", "approve"),
    "propose by command": define_command_decision("rejected", "propose"),
    "reject by command": define_command_decision("rejected", "reject"),
    "propose by API": define_api_decision("rejected", "propose"),
    "approve by API": define_api_decision("rejected", "approve"),
    "restore by command": define_command_decision("drained", "restore", f"--to 5 {OVERRIDE}"),
    "drain by API": define_api_decision("drained", "drain"),
    "restore by API": define_api_decision(
        "restoring", "restore", to=25, override=True, reason="the bank confirmed a fix"
    ),
    "drain by command": define_command_decision("restoring", "drain"),
    "retry a failed ticket": partial(retry_delivery, "proposed", "ticket", 2),
    "retry a failed push, which fails again": partial(retry_delivery, "push_failed", "push", 4, response_status=503),
    "retry a failed push, which succeeds": partial(retry_delivery, "push_failed", "push", 19),
    "answer a waiting lookup": answer_waiting_lookup,
    "take over a pending push when its lease ends": partial(retry_delivery, "pushing", "push", 25),
}


def read_store(deployment):
    deployment.send_request("/metrics")  # a scrape applies the deferred totals
    store = decode_store(dump_store(deployment.redis.client), deployment.redis.get_time())
    return deployment.normalize(store)


def run_actions(deployment):
    """Returns `{name: {"reply", "store_changes"}}`. The server of `deployment` must be running."""
    results = {}
    before = read_store(deployment)
    for name, action in ACTIONS.items():
        try:
            reply = action(deployment)
        except AssertionError, LookupError, TypeError:
            # A timeout or a reply of another shape fails the test of this action, and the others still run.
            reply = traceback.format_exc()
        after = read_store(deployment)
        results[name] = {"reply": deployment.normalize(reply), "store_changes": find_changes(before, after)}
        before = after
    return results
