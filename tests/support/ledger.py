"""Writes hours to the ledger as `payrate learn` does, without a file."""

from exporter.features.history.repository import HistoryRepository


async def import_hours(storage, series, counts_by_hour, now):
    repository = HistoryRepository(storage)
    history = await repository.read_history(series, await repository.read_first_reachable_hour(now))
    for hour, counts in counts_by_hour.items():
        history.import_hour(hour, counts)
    await repository.write_changes([history])
