"""What is stored for one series' hours, and the changes that a file makes to it. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from exporter.counting.overlay import OverlayEntry, apply_entry
from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.domain.series import Series
from exporter.features.history.models import FilePart

# The markers of the hours that a file covered.
_IMPORTED_TO_LEDGER: Sequence[int] = ()  # the hour's ledger entry is from `learn`
_COVERED: Sequence[int] = (0,)  # any ledger entry is from live events or from a repair


@dataclass
class HistoryChanges:
    """By hour. None deletes the hour's value."""

    ledger: dict[int, Sequence[int] | None] = field(default_factory=dict)
    overlay: dict[int, OverlayEntry | None] = field(default_factory=dict)
    markers: dict[int, Sequence[int]] = field(default_factory=dict)
    # Only a channel's series has these.
    parts: dict[int, list[FilePart] | None] = field(default_factory=dict)
    reasons_by_outcome: dict[int, dict[int, Mapping[str, int] | None]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SeriesHistory:
    """Its methods add to `changes`, and always read the state that was stored."""

    series: Series
    ledger: Mapping[int, Sequence[int]]
    overlay: Mapping[int, OverlayEntry]
    markers: Mapping[int, Sequence[int]]
    first_reachable_hour: int  # live events can change the hours from this time on
    changes: HistoryChanges = field(default_factory=HistoryChanges)

    def get_live_counts(self, hour: int) -> Sequence[int]:
        """A repair of an hour that live events could no longer reach also counts as live."""
        return ZERO_COUNTS if self._is_in_ledger(hour) else self.ledger.get(hour, ZERO_COUNTS)

    def get_imported_order_count(self, hour: int) -> int | None:
        """Returns None unless the hour has counts from a file that `learn` may replace."""
        if entry := self.overlay.get(hour):
            return None if entry.is_repair else sum(filter(None, entry.file_counts))
        return sum(self.ledger.get(hour, ())) if self._is_in_ledger(hour) else None

    def is_protected(self, hour: int) -> bool:
        """Whether the hour has been repaired, or has had live orders since a file said that it was empty."""
        if entry := self.overlay.get(hour):
            return entry.is_repair
        return hour in self.ledger and tuple(self.markers.get(hour, ())) == _COVERED

    def import_hour(
        self,
        hour: int,
        file_counts: Sequence[int | None],
        *,
        is_finished: bool = True,
        file_end_time: int | None = None,
        later_counts: Sequence[int] = ZERO_COUNTS,
    ) -> None:
        """OverlayEntry describes the parameters."""
        live_counts = self.get_live_counts(hour)
        # Keeping the live counts apart lets a later file replace this one.
        if hour >= self.first_reachable_hour or any(live_counts):
            earlier_counts = [count - later for count, later in zip(live_counts, later_counts, strict=True)]
            entry = OverlayEntry(file_counts, earlier_counts, file_end_time=file_end_time, later_counts=later_counts)
            self._set_entry(hour, entry)
            if is_finished:
                self.changes.markers[hour] = _COVERED
        else:
            self.delete_entry(hour)
            self.changes.ledger[hour] = [count or 0 for count in file_counts]
            self.changes.markers[hour] = _IMPORTED_TO_LEDGER

    def repair_hour(
        self, hour: int, reference_counts: Sequence[int], outcome_indexes: Collection[int], *, is_complete: bool
    ) -> None:
        """Sets the counts of `outcome_indexes`. `is_complete` marks the hour as covered."""
        entry = self.overlay.get(hour)
        counts = list(self.ledger.get(hour, ZERO_COUNTS))
        if entry:
            counts = apply_entry(entry, counts)
        for index in outcome_indexes:
            counts[index] = reference_counts[index]

        live_counts = self.get_live_counts(hour)
        if entry is None and hour < self.first_reachable_hour:
            self.changes.ledger[hour] = counts if any(counts) else None
        elif entry or self._is_in_ledger(hour) or counts != list(live_counts):
            file_counts = [
                count if index in outcome_indexes or count != live_counts[index] else None
                for index, count in enumerate(counts)
            ]
            is_repair = is_complete or self.is_protected(hour)
            self._set_entry(hour, OverlayEntry(file_counts, live_counts, is_repair))
        if is_complete:
            self.changes.markers[hour] = _COVERED

    def mark_empty_hour(self, hour: int) -> None:
        if hour not in self.markers and hour not in self.ledger:
            self.changes.markers[hour] = _COVERED

    def delete_entry(self, hour: int) -> None:
        if hour in self.overlay:
            self.changes.overlay[hour] = None

    def _set_entry(self, hour: int, entry: OverlayEntry) -> None:
        self.changes.overlay[hour] = entry
        if self._is_in_ledger(hour):
            self.changes.ledger[hour] = None
            self.changes.markers[hour] = _COVERED

    def _is_in_ledger(self, hour: int) -> bool:
        return hour in self.markers and tuple(self.markers[hour]) == _IMPORTED_TO_LEDGER
