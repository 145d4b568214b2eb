"""Reads slices, the dimension ledger and amounts through a PipelineHarness."""

from fractions import Fraction

from exporter.domain.outcomes import OUTCOMES
from exporter.features.slices.jobs import archive_slice_ledgers, fold_change_logs
from exporter.features.slices.ledger import SliceLedgerReader
from exporter.features.slices.repository import SliceRepository
from exporter.metrics.collector import RedisCollector
from tests.support.harness import COLLECT_TIMEOUT_SECONDS
from tests.support.samples import Samples


def create_scraper(harness, timeout_seconds=COLLECT_TIMEOUT_SECONDS):
    """Returns a function that scrapes as one worker does, with a view that it keeps between scrapes."""
    collector = RedisCollector(harness.storage, harness.runner, timeout_seconds)
    return lambda: Samples.from_families(collector.collect())


def get_slice_counts(samples, window="1h", **selected_labels):
    """Returns the nonzero counts by channel, dimension, value and outcome."""
    return {
        (labels["channel"], labels["dimension"], labels["value"], labels["outcome"]): count
        for labels, count in samples.find_all("payrate_slice_orders", window=window, **selected_labels)
        if count
    }


def run_fold_job(harness):
    harness.run_coroutine(fold_change_logs(harness.storage))


def run_archive_job(harness):
    harness.run_coroutine(archive_slice_ledgers(harness.storage))


def _create_ledger_reader(harness):
    return SliceLedgerReader(SliceRepository(harness.storage), harness.storage.config.timezone)


def read_value_counts(harness, channels, dimension, start_time, end_time):
    """Returns the nonzero counts by channel, value and outcome."""
    reader = _create_ledger_reader(harness)
    return {
        (channel, value, outcome): count
        for channel in channels
        for value, counts in harness.run_coroutine(
            reader.read_value_counts(channel, dimension, start_time, end_time)
        ).items()
        for outcome, count in zip(OUTCOMES, counts, strict=True)
        if count
    }


def read_amounts(harness, channels, start_time, end_time):
    """Returns the nonzero (orders, their sum) by channel, currency and outcome."""
    reader = _create_ledger_reader(harness)
    return {
        (channel, currency, outcome): (order_count, Fraction(amount))
        for channel in channels
        for currency, sums in harness.run_coroutine(reader.read_amounts(channel, start_time, end_time)).items()
        for outcome, (order_count, amount) in zip(OUTCOMES, sums, strict=True)
        if order_count or amount
    }
