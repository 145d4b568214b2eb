"""The geometry of every chart: scales, lines with gaps and stacked bars, as SVG paths.

Coordinates are in a viewBox of 1000 by 100, which the browser stretches to fit. The y axis points down.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Self

from exporter.counting.models import Point, TimeSeries
from exporter.domain.outcomes import OUTCOMES, SUCCESS, compute_success_ratios

_VIEW_BOX_WIDTH = 1000
_VIEW_BOX_HEIGHT = 100
# The rest of a bar's interval is the space before the next bar.
_BAR_WIDTH_RATIO = 0.85
# From bottom to top. Successes are last, so that the other outcomes can be read against the axis.
_STACKING_ORDER = (*OUTCOMES[SUCCESS + 1 :], OUTCOMES[SUCCESS])

# A position on the x axis, and the value there. A value of None is a gap in the line.
type LineSample = tuple[float, float | None]


class Scale(NamedTuple):
    """Maps the values from `minimum` to `maximum` linearly onto an axis."""

    minimum: float
    maximum: float

    def get_x(self, value: float) -> float:
        return _VIEW_BOX_WIDTH * ((value - self.minimum) / (self.maximum - self.minimum))

    def get_y(self, value: float) -> float:
        return _VIEW_BOX_HEIGHT - _VIEW_BOX_HEIGHT * ((value - self.minimum) / (self.maximum - self.minimum))


_FULL_RATIO_SCALE = Scale(0, 1)


class LinePaths(NamedTuple):
    """The path data of a line, and of the area between that line and the x axis."""

    line: str
    area: str


def build_line_paths(
    samples: Iterable[LineSample], x_scale: Scale, y_scale: Scale, decimal_places: int | None = None
) -> LinePaths:
    """Rounds coordinates to `decimal_places`, by default to integers, which keeps a page of many charts small."""
    line = ""
    area = ""
    for _, segment in groupby(samples, lambda sample: sample[1] is None):
        vertices = [
            (round(x_scale.get_x(position), decimal_places), round(y_scale.get_y(value), decimal_places))
            for position, value in segment
            if value is not None
        ]
        if vertices:
            first_x, _ = vertices[0]
            coordinates = " ".join([f"{x},{y}" for x, y in vertices])
            # With round line caps, `h0` makes a segment of one vertex visible as a dot.
            line += f"M{coordinates}h0"
            area += f"M{first_x},{_VIEW_BOX_HEIGHT} {coordinates}V{_VIEW_BOX_HEIGHT}z"
    return LinePaths(line, area)


def build_sparkline(time_series: TimeSeries) -> LinePaths:
    """Returns the paths of the realtime ratio."""
    ratios = [
        success_count / (success_count + failure_count) if success_count + failure_count else None
        for success_count, failure_count in zip(time_series.counts["success"], time_series.counts["fail"], strict=True)
    ]
    return build_line_paths(enumerate(ratios), Scale(0, len(ratios) - 1), _FULL_RATIO_SCALE)


class OrderChart:
    """Order counts over time, which are drawn as success ratios and as stacked bars."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points
        self.start = points[0].time - points[0].seconds
        self.end = points[-1].time
        self.peak_rate = max(sum(point.counts.values()) / point.seconds for point in points)  # in orders per second
        self._time_scale = Scale(self.start, self.end)

    @classmethod
    def from_intervals(cls, counts_per_interval: Iterable[dict[str, int]]) -> Self:
        """Gives every interval the same width. The unit of time is one interval, so `peak` is an order count."""
        return cls([Point(end, 1, counts) for end, counts in enumerate(counts_per_interval, 1)])

    def get_x(self, time: float) -> float:
        """Returns the x coordinate of `time`, or of the nearest edge if `time` is outside the chart."""
        clamped_time = min(max(time, self.start), self.end)
        return round(self._time_scale.get_x(clamped_time), 1)

    def build_ratio_paths(self, ratio_type: str) -> LinePaths:
        return build_line_paths(self._iterate_ratios(ratio_type), self._time_scale, _FULL_RATIO_SCALE)

    def _iterate_ratios(self, ratio_type: str) -> Iterator[LineSample]:
        """Yields the ratio at the middle of each point's interval, and a gap between points that are not adjacent."""
        previous_end = self.start
        for point in self.points:
            if point.time - point.seconds > previous_end:
                yield previous_end, None
            previous_end = point.time
            ratios = compute_success_ratios(list(point.counts.values()))
            yield point.time - point.seconds / 2, ratios.get(ratio_type)

    def build_stacked_bars(self) -> dict[str, str]:
        """Returns the path data of the stacked bars, by outcome."""
        paths = dict.fromkeys(_STACKING_ORDER, "")
        for point in self.points:
            left_x = self.get_x(point.time - point.seconds)
            bar_width = (self.get_x(point.time) - left_x) * _BAR_WIDTH_RATIO
            base_y = float(_VIEW_BOX_HEIGHT)
            for outcome in _STACKING_ORDER:
                if order_count := point.counts[outcome]:
                    bar_height = _VIEW_BOX_HEIGHT * order_count / point.seconds / self.peak_rate
                    paths[outcome] += f"M{left_x},{base_y:.1f}v-{bar_height:.1f}h{bar_width:.1f}v{bar_height:.1f}z"
                    base_y -= bar_height
        return paths
