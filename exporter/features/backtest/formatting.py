"""Formats the texts that both the table and the HTML page of a backtest show."""

from datetime import tzinfo

from exporter.counting.ledger import HOURLY_RETENTION_SECONDS
from exporter.domain.durations import DAY, format_duration
from exporter.domain.times import format_time
from exporter.features.backtest.alert_episodes import AlertEpisode
from exporter.features.backtest.models import BacktestResult
from exporter.features.backtest.time_ranges import MAX_GAP_SECONDS
from exporter.ingest.files.error_summary import ImportErrorSummary

_LOCAL_TIME_LENGTH = len("2027-01-31 09:00:00")


def format_local_time(timestamp: int, timezone: tzinfo | None) -> str:
    """Omits the UTC offset."""
    return format_time(timestamp, timezone)[:_LOCAL_TIME_LENGTH]


def format_episode_duration(result: BacktestResult, episode: AlertEpisode) -> str:
    duration = format_duration(episode.end - episode.start)
    return f"{duration}, to the end" if episode.end >= result.end else duration


def format_reference_delay(result: BacktestResult, episode: AlertEpisode) -> str:
    """Compares the start of `episode` with that of the first reference alert on its channel that overlaps it."""
    for reference in result.reference_alerts:
        if reference.channel == episode.channel and reference.start <= episode.end and reference.end >= episode.start:
            delay_seconds = reference.start - episode.start
            return f"{format_duration(abs(delay_seconds))} {'later' if delay_seconds >= 0 else 'sooner'}"
    return "silent"


def build_notes(result: BacktestResult) -> list[str]:
    """Describes the input that was not replayed, and the imported history."""
    notes = []
    if gap_count := len(result.time_ranges) - 1:
        notes.append(
            f"Gaps of over {format_duration(MAX_GAP_SECONDS)} with no event, replayed only in part: {gap_count}."
        )
    if result.excluded_event_count:
        notes.append(f"Events excluded as outliers, before or after all the others: {result.excluded_event_count:,}.")
    notes += _describe_rejections("Events", result.error_summary)
    if result.error_summary.unusable_fields:
        notes.append(result.error_summary.unusable_fields_note)
    if history := result.history_summary:
        notes.append(f"Hours of history loaded: {history.imported_hour_count:,}.")
        if history.skipped_hour_count:
            day_count = HOURLY_RETENTION_SECONDS // DAY
            notes.append(
                f"Hours of history not within {day_count} days before the replay: {history.skipped_hour_count:,}."
            )
        notes += _describe_rejections("Records of history", history.error_summary)
    return notes


def _describe_rejections(subject: str, error_summary: ImportErrorSummary) -> list[str]:
    error_lines = [f"  {message}" for message in error_summary.error_messages]
    if not error_lines:
        return []
    return [f"{subject} rejected: {error_summary.rejected_count:,}.", *error_lines]
