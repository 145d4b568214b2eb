"""The Pipeline dashboard's panels for payrate's processes. These metrics are per process, so they are summed."""

from grafana_foundation_sdk.builders import table, timeseries

from exporter.generate.grafana.panels import (
    COLORED_CELL_STYLE,
    GRAY,
    Column,
    Line,
    build_graph,
    build_table,
    build_value_mappings,
)
from exporter.generate.grafana.queries import query_rate_per_minute, select_metric

_PROCESS_STATE_DISPLAYS = frozendict(
    {0: ("Up", "dark-green"), 1: ("Reload refused", "orange"), 2: ("Down", "dark-red")}
)


def build_process_panels() -> list[timeseries.Panel | table.Panel]:
    graphs = [_build_write_time_graph(), _build_queue_graph(), *_build_resource_graphs()]
    return [
        _build_process_table().min_width(100).span(16),
        _build_job_failure_graph().span(8),
        *(panel.span(6) for panel in graphs),
    ]


def _build_process_table() -> table.Panel:
    group_labels = "instance, role, version"
    is_down = f"{select_metric('up')} == 0"
    processes = f"group by ({group_labels}) ({select_metric('payrate_build_info')} or on (instance) {is_down})"

    def add_process_labels(query: str) -> str:
        return f"max by (instance) ({query}) * on (instance) group_left (role, version) {processes}"

    state = f"2 + ({is_down}) or on (instance) 1 - {select_metric('payrate_config_last_reload_successful')}"
    uptime = f"time() - {select_metric('process_start_time_seconds')}"
    config_age = f"time() - {select_metric('payrate_config_last_reload_success_timestamp_seconds')}"
    job_failures = f"sum by (instance) ({select_metric('payrate_job_failures_total')})"
    duration_style = {"unit": "s", "decimals": 0}
    return build_table(
        "Processes",
        "Every sidecar and exporter that Prometheus scrapes. Reload refused: the config file has an error, and the "
        "old config is still active. Job failures are counted from the start of the process.",
        "none",
        processes,
        group_labels,
        [
            Column(
                "State",
                add_process_labels(state),
                {"mappings": build_value_mappings(_PROCESS_STATE_DISPLAYS), **COLORED_CELL_STYLE},
            ),
            Column("Instance", settings={"custom.width": 170}),
            Column("Role"),
            Column("Version"),
            Column("Uptime", add_process_labels(uptime), duration_style),
            Column("Config age", add_process_labels(config_age), duration_style),
            Column("Job failures", add_process_labels(job_failures)),
        ],
    )


def _build_job_failure_graph() -> timeseries.Panel:
    counter = select_metric("payrate_job_failures_total")
    return build_graph(
        "Job failures",
        "Failed runs of background jobs since each process started, in total and for each job that has any.",
        "none",
        Line("all", f"sum({counter})", GRAY),
        Line("{{job_name}}", f"sum by (job_name) ({counter}) > 0", "red"),
    ).axis_soft_max(5)


def _build_write_time_graph() -> timeseries.Panel:
    buckets = (
        f"sum by (le) ({query_rate_per_minute(select_metric('payrate_write_duration_seconds_bucket'), 'instance, le')})"
    )
    return build_graph(
        "Write time",
        "The time that a batch of events takes to be written to Redis. A gap means no writes.",
        "s",
        Line("p99", f"histogram_quantile(0.99, {buckets}) >= 0", "orange"),
        Line("median", f"histogram_quantile(0.5, {buckets}) >= 0", "blue"),
    )


def _build_queue_graph() -> timeseries.Panel:
    return build_graph(
        "Queued events",
        "Events that wait for Redis or are being written. At `limits.queued_events`, senders get 503.",
        "locale",
        Line("{{instance}}", f"max by (instance) ({select_metric('payrate_queued_events')})", "blue", width_pixels=1),
    ).axis_soft_max(100)


def _build_resource_graphs() -> list[timeseries.Panel]:
    memory = f"max by (instance) ({select_metric('process_resident_memory_bytes')})"
    cpu = f"{query_rate_per_minute(select_metric('process_cpu_seconds_total'), 'instance')} / 60"
    return [
        build_graph(
            "Process memory",
            "Resident memory of each process, without an exporter's scrape workers.",
            "bytes",
            Line("{{instance}}", memory, "blue", width_pixels=1),
        ),
        build_graph(
            "Process CPU",
            "The fraction of one core that each process uses, without an exporter's scrape workers.",
            "percentunit",
            Line("{{instance}}", cpu, "blue", width_pixels=1),
        ).axis_soft_max(0.5),
    ]
