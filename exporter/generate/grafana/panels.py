"""Builders for each panel type. Every panel has a description and a unit, and only explicit colors."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from exporter.generate.grafana.base import DATASOURCE

TEXT_COLOR = "text"
GRAY = "#7b7d86"
COLORED_CELL_STYLE = frozendict({"custom.cellOptions": {"type": "color-background", "mode": "basic"}})
COLORED_TEXT_STYLE = frozendict({"custom.cellOptions": {"type": "color-text"}})
# A value mapping covers [value, value + _MAPPING_RANGE], so that a query can add a fraction as a secondary sort key.
_MAPPING_RANGE = 0.5
_STAT_HEIGHT = 3
GRAPH_HEIGHT = 8
_STACKED_FILL_OPACITY_PERCENT = 70
_DASH_PATTERN_PIXELS = (8, 8)
_NAN_MAPPING = models.SpecialValueMap(
    models.DashboardSpecialValueMapOptions(
        models.SpecialValueMatch.NULL_AND_NAN, models.ValueMappingResult("-", TEXT_COLOR)
    )
)


class Column(NamedTuple):
    """Shows the value of `query`. If `query` is None, shows the label whose name is `title` in lowercase."""

    title: str
    query: str | None = None
    settings: Mapping[str, object] = frozendict()


class Line(NamedTuple):
    """If `legend` contains a label template, the query draws several lines, in shades of `color`."""

    legend: str
    query: str
    color: str
    width_pixels: int = 2
    is_dashed: bool = False


def build_thresholds(base_color: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    """Each step is a minimum value and its color."""
    return (
        dashboard.ThresholdsConfig()
        .mode(models.ThresholdsMode.ABSOLUTE)
        .steps([models.Threshold(None, base_color), *(models.Threshold(*step) for step in steps)])
    )


def build_value_mappings(displays: Mapping[int, tuple[str, str]]) -> list[models.ValueMapping]:
    """`displays` maps a value to its text and color."""
    return [
        models.RangeMap(
            models.DashboardRangeMapOptions(value, value + _MAPPING_RANGE, models.ValueMappingResult(text, color))
        )
        for value, (text, color) in displays.items()
    ]


def build_stat(title: str, description: str, unit: str, query: str, legend: str = "") -> stat.Panel:
    # An instant query, because a range query would still show its last value after the data stops.
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .with_target(_build_target(0, query).instant().legend_format(legend))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.VALUE)
        .thresholds(build_thresholds(TEXT_COLOR))
        .no_value("No data")
        .height(_STAT_HEIGHT)
    )


def build_graph(title: str, description: str, unit: str, *lines: Line) -> timeseries.Panel:
    """Every line has an explicit color, because Grafana's default for the first line is green, which implies health."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .height(GRAPH_HEIGHT)
        .show_points(options.VisibilityMode.NEVER)
        .legend(common.VizLegendOptions().show_legend(show_legend=True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.ASCENDING))
    )
    for index, line in enumerate(lines):
        panel.with_target(_build_target(index, line.query).range().legend_format(line.legend))
        panel.override_by_query(_get_ref_id(index), _build_overrides(_build_line_style(line)))
    return panel.axis_soft_min(0)


def enable_stacking(panel: timeseries.Panel) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return panel.stacking(stacking).fill_opacity(_STACKED_FILL_OPACITY_PERCENT)


def build_table(
    title: str, description: str, unit: str, row_query: str, group_labels: str, columns: Sequence[Column]
) -> table.Panel:
    """Has one row per series of `row_query`, joined to the columns by `group_labels`.

    At least two columns must have a query. The table is sorted by the first of them, in descending order.
    """
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .transformations(_build_table_transformations(group_labels, columns))
        .thresholds(build_thresholds(TEXT_COLOR))
    )
    # Missing cells are NaN, because Grafana omits the column of a query that returns no series.
    nan_cells = f"NaN * group by ({group_labels}) ({row_query})"
    for index, column in enumerate(_filter_value_columns(columns)):
        query = f"({column.query}) and on ({group_labels}) {row_query} or on ({group_labels}) {nan_cells}"
        panel.with_target(_build_target(index, query).instant().format(PromQueryFormat.TABLE))
    for column in columns:
        # A label column needs its own unit, or a channel named 1001 would be formatted as a percentage.
        defaults = {"mappings": [_NAN_MAPPING]} if column.query else {"unit": "string"}
        panel.override_by_name(column.title, _build_overrides({**defaults, **column.settings}))
    return panel


def _filter_value_columns(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.query]


def _build_table_transformations(group_labels: str, columns: Sequence[Column]) -> list[models.DataTransformerConfig]:
    value_columns = _filter_value_columns(columns)
    field_names = [
        f"Value #{_get_ref_id(value_columns.index(column))}" if column.query else column.title.lower()
        for column in columns
    ]
    organize_options = {
        "excludeByName": {name: True for name in ["Time", *group_labels.split(", ")] if name not in field_names},
        "indexByName": {name: index for index, name in enumerate(field_names)},
        "renameByName": {name: column.title for name, column in zip(field_names, columns, strict=True)},
    }
    return [
        models.DataTransformerConfig("merge", options={}),
        models.DataTransformerConfig("organize", options=organize_options),
        models.DataTransformerConfig("sortBy", options={"sort": [{"field": value_columns[0].title, "desc": True}]}),
    ]


def _build_line_style(line: Line) -> dict[str, object]:
    color_mode = "shades" if "{{" in line.legend else "fixed"
    style: dict[str, object] = {
        "color": {"mode": color_mode, "fixedColor": line.color},
        "custom.lineWidth": line.width_pixels,
    }
    if line.is_dashed:
        style["custom.lineStyle"] = {"fill": "dash", "dash": _DASH_PATTERN_PIXELS}
    return style


def _build_overrides(settings: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in settings.items()]


def _get_ref_id(query_index: int) -> str:
    return ascii_uppercase[query_index]


def _build_target(query_index: int, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).ref_id(_get_ref_id(query_index)).expr(query)
