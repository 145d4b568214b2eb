"""Formats a ratio as a percentage."""

_MAX_ROUNDED_RATIO = 0.999


def format_percent(ratio: float | None, placeholder: str = "-") -> str:
    """Formats `ratio` with one decimal place. A ratio below 1 is never rounded up to 100%."""
    if ratio is None:
        return placeholder
    if ratio == 1:
        return "100%"
    return f"{min(ratio, _MAX_ROUNDED_RATIO):.1%}"
