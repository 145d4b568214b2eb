"""Writes the ledgers and files that the scaling benchmarks read. The seed is fixed, so the results can be verified."""

import json
import random
import time
from collections import Counter
from pathlib import Path

from bench.workloads import SUBCHANNEL_COUNT, SUCCESS_RATIO
from exporter.domain.durations import DAY, HOUR
from tests.support.harness import make_event
from tests.support.servers import Redis

SEED = 1
TODAY = int(time.time()) // DAY * DAY

HOURLY_LEDGER_DAYS = 35
DAILY_LEDGER_DAYS = 365
# Further channels are copies of these.
DISTINCT_CHANNEL_COUNT = 30
HOURLY_VOLUMES = (100, 400, 9000)
MIN_FAILURE_RATIO = 0.02
FAILURE_RATIO_SPREAD = 0.02
OUTAGE_PROBABILITY = 0.002
OUTAGE_FAILURE_RATIO = 0.3
SUCCESS_OR_FAILURE_RATIO = 0.9
OTHER_OUTCOME_RATIOS = (0.06, 0.03, 0.002, 0.001)
COUNT_NOISE_RANGE = (0.9, 1.1)
DECLINING_CHANNEL_INTERVAL = 10
DAILY_DECLINE = 0.002
# The server trains no baseline for a channel that has been idle this long.
IDLE_SECONDS = 3 * DAY

ORDER_FILE_CHANNEL_COUNT = 50
PENDING_ORDER_INTERVAL = 10
# Channel volumes are in the proportion 1/5, 1/6, 1/7 and so on.
CHANNEL_WEIGHT_OFFSET = 5

DEGRADED_CHANNEL_INTERVAL = 20
DEGRADED_SUCCESS_RATIO = 0.6
DEGRADATION_SECONDS = 600


def is_declining_channel(channel_index: int) -> bool:
    return channel_index % DECLINING_CHANNEL_INTERVAL == 1


def is_degraded_channel(channel_index: int) -> bool:
    return channel_index % DEGRADED_CHANNEL_INTERVAL == 0


def generate_ledger(rng: random.Random, timestamps: range, order_count: int, daily_decline: float) -> dict[int, str]:
    """Returns the encoded outcome counts by timestamp. The decline starts with the hourly ledger."""
    decline_start = TODAY - HOURLY_LEDGER_DAYS * DAY
    ledger = {}
    for timestamp in timestamps:
        decline = daily_decline * max(timestamp - decline_start, 0) / DAY
        failure_ratio = MIN_FAILURE_RATIO + FAILURE_RATIO_SPREAD * rng.random() + decline
        success_ratio = SUCCESS_OR_FAILURE_RATIO - failure_ratio
        if rng.random() < OUTAGE_PROBABILITY:
            failure_ratio += OUTAGE_FAILURE_RATIO
        ratios = (success_ratio, failure_ratio, *OTHER_OUTCOME_RATIOS)
        counts = [round(order_count * ratio * rng.uniform(*COUNT_NOISE_RANGE)) for ratio in ratios]
        ledger[timestamp] = json.dumps(counts, separators=(",", ":"))
    return ledger


def fill_ledger(redis: Redis, channel_count: int) -> None:
    rng = random.Random(SEED)
    now = int(time.time())
    first_hour = TODAY - HOURLY_LEDGER_DAYS * DAY
    first_day = first_hour - DAILY_LEDGER_DAYS * DAY
    hours = range(first_hour, now - HOUR, HOUR)
    days = range(first_day, first_hour, DAY)
    with redis.client.pipeline(transaction=False) as pipeline:
        pipeline.hset("pay:hours:http", mapping=dict.fromkeys(range(first_day, now - HOUR, HOUR), HOUR))
        for index in range(DISTINCT_CHANNEL_COUNT):
            hourly_volume = rng.choice(HOURLY_VOLUMES)
            daily_volume = hourly_volume * DAY // HOUR
            daily_decline = DAILY_DECLINE if is_declining_channel(index) else 0
            pipeline.hset(f"pay:ledger:c{index}", mapping=generate_ledger(rng, hours, hourly_volume, daily_decline))
            pipeline.hset(f"pay:daily:c{index}", mapping=generate_ledger(rng, days, daily_volume, daily_decline))
            reasons = json.dumps(
                {"SYSTEM_ERROR": hourly_volume // 2, "BANK_TIMEOUT": hourly_volume // 5, "ACQ.ERROR": 3}
            )
            pipeline.hset(f"pay:reasons:c{index}", mapping={f"d{day}": reasons for day in range(first_day, now, DAY)})
        for index in range(channel_count):
            if index >= DISTINCT_CHANNEL_COUNT:
                for key_type in ("ledger", "daily", "reasons"):
                    pipeline.copy(f"pay:{key_type}:c{index % DISTINCT_CHANNEL_COUNT}", f"pay:{key_type}:c{index}")
            pipeline.zadd("pay:series", {f"c{index}": now - IDLE_SECONDS})
        pipeline.execute()


def read_imported_counts(redis: Redis, channel: str) -> list[list[int | None]]:
    """Returns each hour's counts. A recent hour is in the overlay, whose entries start with the file's counts."""
    ledger_counts = map(json.loads, redis.client.hvals(f"pay:ledger:{channel}"))
    return [*ledger_counts, *(json.loads(entry)[0] for entry in redis.client.hvals(f"pay:overlay:{channel}"))]


def choose_channel_indexes(rng: random.Random, channel_count: int, order_count: int) -> list[int]:
    weights = [1 / (index + CHANNEL_WEIGHT_OFFSET) for index in range(channel_count)]
    return rng.choices(range(channel_count), weights, k=order_count)


def write_orders_csv(file: Path, order_count: int, day_count: int) -> Counter[str]:
    """Returns the number of successes by channel."""
    rng = random.Random(SEED)
    start_time = TODAY - (day_count + 1) * DAY
    success_counts = Counter[str]()
    with file.open("w") as stream:
        stream.write("order_id,channel,subchannel,status,time\n")
        for order_index, channel_index in enumerate(choose_channel_indexes(rng, ORDER_FILE_CHANNEL_COUNT, order_count)):
            timestamp = start_time + order_index * day_count * DAY // order_count
            iso_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))
            row_prefix = f"{order_index:032x},c{channel_index},bank{rng.randrange(SUBCHANNEL_COUNT)}"
            is_paid = rng.random() < SUCCESS_RATIO
            if order_index % PENDING_ORDER_INTERVAL == 0:
                stream.write(f"{row_prefix},PROCESSING,{iso_time}\n")
            stream.write(f"{row_prefix},{'TRADE_SUCCESS' if is_paid else 'PAY_FAIL'},{iso_time}\n")
            success_counts[f"c{channel_index}"] += is_paid
    return success_counts


def write_degradation_events(file: Path, channel_count: int, duration_seconds: int, event_count: int) -> None:
    """Writes JSON Lines. The degradation starts at half of `duration_seconds`."""
    rng = random.Random(SEED)
    degradation = range(duration_seconds // 2, duration_seconds // 2 + DEGRADATION_SECONDS)
    with file.open("w") as stream:
        for order_index, channel_index in enumerate(choose_channel_indexes(rng, channel_count, event_count)):
            second = order_index * duration_seconds // event_count
            is_degraded = is_degraded_channel(channel_index) and second in degradation
            success_ratio = DEGRADED_SUCCESS_RATIO if is_degraded else SUCCESS_RATIO
            status = "success" if rng.random() < success_ratio else "fail"
            stream.write(json.dumps(make_event(f"A{order_index}", status, TODAY + second, f"c{channel_index}")) + "\n")
