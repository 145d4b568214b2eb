"""Senders that retry, a scraper that records its results, and the comparison of both with the reference model."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException
from math import inf
from typing import NamedTuple

from tests.support import model
from tests.support.harness import make_event
from tests.support.polling import wait_until
from tests.support.samples import Samples

SENDER_COUNT = 3
SEND_INTERVAL_SECONDS = 0.05
RETRY_INTERVAL_SECONDS = 0.1
SCRAPE_INTERVAL_SECONDS = 0.3
SCRAPE_TIMEOUT_SECONDS = 4
FINISH_TIMEOUT_SECONDS = 60

DUPLICATE_RATIO = 0.15
UPDATE_RATIO = 0.2
BATCH_SIZES = (1, 5, 30)
EVENT_AGES_SECONDS = (0, 0, 10, 100, 1000)

WINDOW_SECONDS = frozendict({"15s": 15, "1m": 60, "5m": 300, "1h": 3600})
REDIS_DOWN_SAMPLES = [("payrate_redis_up", {}, 0)]
PROCESS_METRIC_PREFIXES = (
    "payrate_build_",
    "payrate_config_last_",
    "payrate_queued_",
    "payrate_write_",
    "payrate_job_",
    "process_",
)
# The status of an attempt that got no HTTP response.
NO_RESPONSE = None


def drop_process_metrics(samples):
    """Returns the samples that come from Redis."""
    return Samples(
        (name, labels, value) for name, labels, value in samples if not name.startswith(PROCESS_METRIC_PREFIXES)
    )


@dataclass
class PostRecord:
    events: list
    started_at: float
    acknowledged_at: float = inf
    is_discarded: bool = False


class ScrapeRecord(NamedTuple):
    started_at: float
    ended_at: float
    samples: Samples | None  # None if there was no response


def generate_batches(seed):
    """Yields lists of events without end: new orders, duplicates, and other results for earlier orders."""
    rng = random.Random(seed)
    earlier_events = []
    order_numbers = itertools.count()

    def generate_event():
        draw = rng.random()
        now = int(time.time())
        if earlier_events and draw < DUPLICATE_RATIO:
            return rng.choice(earlier_events)
        status = rng.choice(model.OUTCOMES_BY_PRECEDENCE)
        if earlier_events and draw < DUPLICATE_RATIO + UPDATE_RATIO:
            # Only successes are confirmed, so their count never decreases.
            return rng.choice(earlier_events) | {"status": status, "time": now, "confirmed": status == "success"}
        age_seconds = rng.choice(EVENT_AGES_SECONDS)
        subchannel = rng.choice([None, "s"])
        channel = rng.choice(["a", "b"])
        event = make_event(f"{seed}-{next(order_numbers)}", status, now - age_seconds, channel, subchannel=subchannel)
        earlier_events.append(event)
        return event

    while True:
        yield [generate_event() for _ in range(rng.choice(BATCH_SIZES))]


class LoadGenerator:
    """Posts to `sidecar` and scrapes `exporter` in background threads, until `finish` or `close`."""

    def __init__(self, sidecar, exporter):
        self.sidecar = sidecar
        self.exporter = exporter
        self.posts = []
        self.scrapes = []
        # Earlier scrapes cannot be compared with the model.
        self.comparable_since = -inf
        # The HTTP status of each failed attempt, or NO_RESPONSE.
        self.retry_statuses = []
        self._stop_requested = threading.Event()
        self._abort_requested = threading.Event()
        self._executor = ThreadPoolExecutor(SENDER_COUNT + 1)
        self._futures = [self._executor.submit(self._run_sender, seed) for seed in range(SENDER_COUNT)]
        self._futures.append(self._executor.submit(self._run_scraper))

    def post_events(self, events):
        """Retries until the sidecar acknowledges `events`."""
        post = PostRecord(events, time.time())
        self.posts.append(post)
        while not self._abort_requested.is_set():
            try:
                response = self.sidecar.post_events(events)
            except OSError, HTTPException:
                self.retry_statuses.append(NO_RESPONSE)
            else:
                if response.status == 200:
                    assert response.json()["accepted"] + response.json()["late"] == len(events), response.text
                    post.acknowledged_at = time.time()
                    return
                assert (response.status, response.headers["Retry-After"]) == (503, "1"), response.text
                self.retry_statuses.append(response.status)
            time.sleep(RETRY_INTERVAL_SECONDS)

    def record_scrape(self):
        started_at = time.time()
        headers = {"X-Prometheus-Scrape-Timeout-Seconds": str(SCRAPE_TIMEOUT_SECONDS)}
        try:
            samples = drop_process_metrics(self.exporter.scrape_metrics(headers))
        except OSError, HTTPException:
            samples = None
        scrape = ScrapeRecord(started_at, time.time(), samples)
        self.scrapes.append(scrape)
        return scrape

    def _run_sender(self, seed):
        for events in generate_batches(seed):
            self.post_events(events)
            if self._stop_requested.wait(SEND_INTERVAL_SECONDS):
                return

    def _run_scraper(self):
        while not self._stop_requested.wait(SCRAPE_INTERVAL_SECONDS):
            self.record_scrape()

    def wait_for_progress(self, post_count=15):
        """Waits until `post_count` new posts are acknowledged, and a new scrape has counts."""
        since = time.time()

        def has_progressed():
            for future in self._futures:
                assert not future.done(), future.result()
            acknowledged_count = sum(since < post.started_at < post.acknowledged_at < inf for post in self.posts)
            return acknowledged_count >= post_count and any(
                scrape.started_at > since and scrape.samples not in (None, REDIS_DOWN_SAMPLES)
                for scrape in self.scrapes
            )

        wait_until(has_progressed)

    def discard_lost_posts(self, loss_started_at, loss_ended_at):
        """Redis was emptied between these times. Posts that were in flight may have survived, so they are resent."""
        earlier_posts = [post for post in self.posts if post.started_at < loss_ended_at]
        for post in earlier_posts:
            post.is_discarded = True
            if post.acknowledged_at > loss_started_at:
                self.post_events(post.events)
        self.comparable_since = time.time()

    def finish(self):
        """Stops after the posts in flight are acknowledged."""
        self._stop_requested.set()
        for future in self._futures:
            future.result(FINISH_TIMEOUT_SECONDS)

    def close(self):
        self._stop_requested.set()
        self._abort_requested.set()
        self._executor.shutdown()

    def get_events(self, should_include=lambda post: True):
        posts = [post for post in self.posts if should_include(post) and not post.is_discarded]
        return [event for post in posts for event in post.events]

    def check_scrape(self, scrape):
        """`scrape` must count all that was acknowledged before it started, and nothing that was sent after it ended."""
        lower_bound = _compute_expected_totals(self.get_events(lambda post: post.acknowledged_at < scrape.started_at))
        upper_bound = _compute_expected_totals(self.get_events(lambda post: post.started_at < scrape.ended_at))
        assert lower_bound <= _sum_monotonic_totals(_get_window_counts(scrape.samples, "1h")) <= upper_bound

    def check_windows(self, scrape):
        """All windows must equal the model's, at one of the seconds that `scrape` took."""
        events = self.get_events()
        actual = [_get_window_counts(scrape.samples, window) for window in WINDOW_SECONDS]
        candidates = [
            [model.count_window(events, now, window_seconds) for window_seconds in WINDOW_SECONDS.values()]
            for now in range(int(scrape.started_at), int(scrape.ended_at) + 1)
        ]
        assert actual in candidates


def _get_window_counts(samples, window):
    counts = Counter()
    for labels, value in samples.find_all("payrate_orders", window=window):
        if value:
            counts[labels["channel"], labels["subchannel"], labels["outcome"]] = int(value)
    return counts


def _sum_monotonic_totals(outcome_counts):
    """Returns the totals that a further event never decreases: all orders, and successes."""
    totals = Counter()
    for (channel, subchannel, outcome), count in outcome_counts.items():
        totals[channel, subchannel, "all"] += count
        if outcome == "success":
            totals[channel, subchannel, "success"] += count
    return totals


def _compute_expected_totals(events):
    return _sum_monotonic_totals(
        Counter(key for order in model.compute_counted_orders(events) for key in order.list_count_keys())
    )
