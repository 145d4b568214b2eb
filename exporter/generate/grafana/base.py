"""The settings, variables, links and annotations that the dashboards have in common."""

from grafana_foundation_sdk.builders.dashboard import (
    AnnotationQuery,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as dashboard_models
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from exporter.generate.grafana.queries import match_variables, select_metric
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

DATASOURCE = DataSourceRef("prometheus", "${datasource}")
_DASHBOARD_NAMES = ("overview", "channel", "pipeline", "monitors")
_PRESERVED_URL_PARAMETERS = ("${datasource:queryparam}", "${job:queryparam}", "${__url_time_range}")


def format_dashboard_url(name: str, *parameters: str) -> str:
    """The URL preserves the current data source, job and time range."""
    query_string = "&".join([*parameters, *_PRESERVED_URL_PARAMETERS])
    return f"/d/payrate-{name}?{query_string}"


def build_base_dashboard(name: str, description: str) -> Dashboard:
    links: list[Builder[dashboard_models.DashboardLink]] = [
        DashboardLink(linked_name.title()).type(DashboardLinkType.LINK).url(format_dashboard_url(linked_name))
        for linked_name in _DASHBOARD_NAMES
        if linked_name != name
    ]
    return (
        Dashboard(f"payrate / {name.title()}")
        .uid(f"payrate-{name}")
        .description(description)
        .tags(["payrate"])
        .readonly()
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(build_label_variable("job", "payrate_redis_up"))
        .links(links)
    )


def build_payment_dashboard(name: str, description: str, *, is_single_channel: bool = False) -> Dashboard:
    """Returns the base dashboard with the variables `owner` and `channel`."""
    owner_variable = enable_multi_select(build_label_variable("owner", select_metric("payrate_channel_info")))
    channel_variable = build_label_variable("channel", select_metric("payrate_channel_info", match_variables("owner")))
    if not is_single_channel:
        channel_variable = enable_multi_select(channel_variable)
    return build_base_dashboard(name, description).with_variable(owner_variable).with_variable(channel_variable)


def build_alert_annotation(name: str, alert_selector: str, color: str) -> AnnotationQuery:
    """Shades the graphs while `alert_selector` matches a series."""
    return (
        AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .enable(enable=True)
        .icon_color(color)
        .expr(f"group by (alertname, subchannel, status) ({alert_selector})")
        .step(f"{EVALUATION_INTERVAL_SECONDS}s")
        .title_format("{{alertname}}")
        .tag_keys("subchannel,status")
    )


def build_label_variable(label: str, selector: str) -> QueryVariable:
    return (
        QueryVariable(label)
        .label(label.title())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def enable_multi_select(variable: QueryVariable) -> QueryVariable:
    all_option = VariableOption(text="All", value="$__all")
    return variable.multi(multi=True).include_all(include_all=True).all_value(".+").current(all_option)
