"""Measures the alternatives to payrate. Each function returns events per second."""

import subprocess
import time
from pathlib import Path

import msgspec
from prometheus_client import Counter
from redis import Redis

from bench.workloads import Event

REFERENCE_SCRIPT_FILE = Path(__file__).with_name("record_order.lua")
MTAIL_PROGRAM_FILE = Path(__file__).with_name("count_payments.mtail")
KEY_TTL_SECONDS = 3660


def measure_reference(client: Redis, events: list[Event], pipeline_size: int | None = None) -> float:
    """The reference implementation: one Lua call and one EXPIRE per event, pipelined if `pipeline_size` is set."""
    script_sha = client.script_load(REFERENCE_SCRIPT_FILE.read_text())
    pipeline = client.pipeline(transaction=False)
    target = pipeline if pipeline_size else client
    started_at = time.perf_counter()
    for sent_count, event in enumerate(events, 1):
        outcome, opposite_outcome = ("success", "fail") if event["status"] == "success" else ("fail", "success")
        prefix = f"recipe:{event['channel']}:"
        target.evalsha(script_sha, 2, prefix + outcome, prefix + opposite_outcome, event["time"], event["order_id"])
        target.expire(prefix + outcome, KEY_TTL_SECONDS)
        if pipeline_size and sent_count % pipeline_size == 0:
            pipeline.execute()
    return len(events) / (time.perf_counter() - started_at)


def measure_mtail(directory: Path, events: list[Event]) -> float:
    """Counts log lines, without deduplication."""
    log_file = directory / "events.log"
    log_file.write_text("".join("{order_id} {channel} {status}\n".format_map(event) for event in events))
    command = ["mtail", "--one_shot", "--logtostderr", "--progs", str(MTAIL_PROGRAM_FILE), "--logs", str(log_file)]
    started_at = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert b"channel_0" in output
    return len(events) / (time.perf_counter() - started_at)


def measure_counter(events: list[Event]) -> float:
    """Increments an in-process Counter, without deduplication."""
    lines = [msgspec.json.encode(event) for event in events]
    counter = Counter("payments", "", ["channel", "status"], registry=None)
    started_at = time.perf_counter()
    for event in map(msgspec.json.decode, lines):
        counter.labels(event["channel"], event["status"]).inc()
    return len(events) / (time.perf_counter() - started_at)
