"""Splits the incident list into pages, by start time."""

from typing import NamedTuple

from exporter.features.incidents.models import Incident
from exporter.features.incidents.repository import IncidentRepository

_PAGE_SIZE = 300


class IncidentPage(NamedTuple):
    firing_incidents: list[Incident]  # only on the first page, which omits them from `incidents`
    incidents: list[Incident]
    next_started_before: int | None  # None on the last page


async def read_incident_page(repository: IncidentRepository, started_before: int | None) -> IncidentPage:
    """`started_before` is None for the first page."""
    incidents = await repository.list_incidents(until=started_before, limit=_PAGE_SIZE + 1)
    next_started_before = _compute_next_cursor(incidents) if len(incidents) > _PAGE_SIZE else None
    page_incidents = incidents[:_PAGE_SIZE]
    if started_before is not None:
        return IncidentPage([], page_incidents, next_started_before)
    past_incidents = [incident for incident in page_incidents if not incident.is_firing]
    return IncidentPage(await repository.list_firing(), past_incidents, next_started_before)


def _compute_next_cursor(incidents: list[Incident]) -> int:
    """The next page includes the second in which this one ends, unless it would then repeat this page."""
    oldest_start = incidents[-1].started
    return oldest_start if oldest_start == incidents[0].started else oldest_start + 1
