"""Makes a release write sensitive_store.json: text that it stored without masking. All values are test data."""

from tests.support.released import CAPTURE_TIME, HOUR
from tests.support.released.payloads import create_alert, create_events, format_csv
from tests.support.released.scenario import (
    CURRENT_HOUR,
    YESTERDAY,
    post_alerts,
    post_events,
    restart_server,
    run_background_jobs,
    run_command,
)

CHANNEL = "cards"
# Each is sent as a reason and as an unrecognized status.
SENSITIVE_TEXTS = [
    "4111  1111  1111  1111",
    "5500.0000.0000.0004",
    "jane.doe@example.com",
    "+86 138 0013 8000",
    "key_9fQ2xL7mZp4Rt8Vb3Nc6Hs1K",
    "https://user:hunter2pass@pay.example/x",
]
CARD_SUBCHANNELS = ["4242424242424242", "5555555555554444"]
CARD_CHANNEL = "4012888888881881"
SUBCHANNEL_HISTORY = format_csv(
    "hour,channel,subchannel,success,fail",
    [
        (CURRENT_HOUR - age * HOUR, CHANNEL, subchannel, 200 + 100 * index, 5 + age % 4)
        for age in range(1, 31)
        for index, subchannel in enumerate(CARD_SUBCHANNELS)
    ],
)


def build_sensitive_store(deployment):
    # Yesterday's reasons are folded into a day; today's stay by minute.
    for now in (YESTERDAY, CAPTURE_TIME):
        restart_server(deployment, now)
        write_orders(deployment, now)
    run_command(deployment, "learn -", SUBCHANNEL_HISTORY)
    write_incidents(deployment)
    run_background_jobs(deployment)


def write_orders(deployment, now):
    events = create_events(f"{now}-unlisted", 3, CARD_CHANNEL, "fail", now - 5, reason=SENSITIVE_TEXTS[2])
    for index, text in enumerate(SENSITIVE_TEXTS):
        prefix, fields = f"{now}-{index}", {"subchannel": CARD_SUBCHANNELS[index % 2]}
        events += create_events(f"{prefix}-paid", 1, CHANNEL, "success", now - 9, **fields)
        events += create_events(f"{prefix}-failed", 7 - index, CHANNEL, "fail", now - 8, reason=text, **fields)
        events += create_events(f"{prefix}-unmapped", 1, CHANNEL, text, now - 7, **fields)
    post_events(deployment, events)


def format_description(reasons, scope="", subchannels=()):
    """The wording of the template page_description.j2."""
    listed_reasons = ", ".join(f"{reason} ({7 - index})" for index, reason in enumerate(reasons))
    lines = [
        "Last 1m: 27 of 33 orders failed, a success rate of 18.2%.",
        "Last 5m: 27 of 33 orders failed, a success rate of 18.2%.",
        "The threshold is 90%, the default until a day of history is learned.",
        f"Top reasons in 5m{scope}: {listed_reasons}.",
    ]
    if subchannels:
        lines.append(f"Worst subchannels: {subchannels[0]} (16.67%), {subchannels[1]} (20%).")
    return "\n".join(lines)


def write_incidents(deployment):
    started_at, alerts = CAPTURE_TIME - 5, []
    for channel, description in (
        (CHANNEL, format_description(SENSITIVE_TEXTS[:3], subchannels=CARD_SUBCHANNELS)),
        (CARD_CHANNEL, format_description(SENSITIVE_TEXTS[2:3])),
    ):
        summary = f"Payments through {channel} are failing"
        alerts.append(create_alert("PaymentChannelDegraded", started_at, summary, description, channel=channel))
    for subchannel in CARD_SUBCHANNELS:
        summary = f"Payments through {subchannel} on {CHANNEL} are failing"
        description = format_description(SENSITIVE_TEXTS[3:], scope=", over the whole channel")
        labels = {"channel": CHANNEL, "subchannel": subchannel}
        alerts.append(create_alert("PaymentSubchannelDegraded", started_at, summary, description, **labels))
    for text in SENSITIVE_TEXTS:
        summary = f"{CHANNEL} sent a status that is not mapped: {text}"
        description = "Such orders count as unknown, never as failures. Map the code under `statuses` in the config."
        labels = {"channel": CHANNEL, "status": text, "severity": "warning"}
        alerts.append(create_alert("PaymentUnrecognizedStatus", started_at, summary, description, **labels))
    post_alerts(deployment, *alerts)
