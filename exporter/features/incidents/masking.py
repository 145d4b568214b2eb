"""Masks sensitive text in alerts and evidence. The repository does so on both write and read."""

from collections import Counter, defaultdict

import msgspec

from exporter.config.schema import Config
from exporter.counting.reasons import mask_and_sort_reasons
from exporter.domain.masking import mask_alert_text, mask_name
from exporter.features.incidents.models import Alert, Evidence


def mask_alert(config: Config, alert: Alert) -> Alert:
    """A channel's alert quotes label values that came from events, and Prometheus may still have unmasked ones."""
    if not alert.channel:
        return alert
    series = config.mask_series(alert.series)
    labels = {name: config.mask_code(value) if name == "status" else value for name, value in alert.labels.items()}
    original_values = [*alert.series, *alert.labels.values()]
    masked_values = [*series, *labels.values()]
    replacements = dict(zip(original_values, masked_values, strict=True))
    return msgspec.structs.replace(
        alert,
        channel=series.channel,
        subchannel=series.subchannel,
        labels=labels,
        summary=mask_alert_text(alert.summary, replacements, config.mask_code),
        description=mask_alert_text(alert.description, replacements, config.mask_code),
    )


def mask_evidence(config: Config, evidence: Evidence) -> Evidence:
    """Sums the counts of reasons, and of subchannels, whose masked names are equal."""
    counts_by_subchannel: dict[str, Counter[str]] = defaultdict(Counter)
    for subchannel, counts in evidence.counts_by_subchannel.items():
        counts_by_subchannel[mask_name(subchannel)].update(counts)
    return msgspec.structs.replace(
        evidence,
        reasons=mask_and_sort_reasons(config, ((entry.reason, entry.count) for entry in evidence.reasons)),
        counts_by_subchannel={subchannel: dict(counts) for subchannel, counts in counts_by_subchannel.items()},
    )
