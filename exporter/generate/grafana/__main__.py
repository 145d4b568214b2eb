"""Writes every dashboard: python -m exporter.generate.grafana dashboards"""

import argparse
import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from exporter.generate.grafana.channel import build_channel_dashboard
from exporter.generate.grafana.monitors import build_monitors_dashboard
from exporter.generate.grafana.overview import build_overview_dashboard
from exporter.generate.grafana.pipeline import build_pipeline_dashboard


def format_dashboard(dashboard: Dashboard) -> str:
    document = json.loads(json.dumps(dashboard.build(), cls=JSONEncoder))
    # The SDK always sets a placement, and its only value hides the control in a menu.
    for control in document["links"] + document["annotations"].get("list", []):
        del control["placement"]
    for panel_id, panel in enumerate(document["panels"], 1):
        panel["id"] = panel_id
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def write_dashboards(output_directory: Path) -> None:
    dashboards = {
        "overview": build_overview_dashboard(),
        "channel": build_channel_dashboard(),
        "pipeline": build_pipeline_dashboard(),
        "monitors": build_monitors_dashboard(),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, dashboard in dashboards.items():
        (output_directory / f"{name}.json").write_text(format_dashboard(dashboard), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m exporter.generate.grafana")
    parser.add_argument("output_directory", type=Path)
    write_dashboards(parser.parse_args().output_directory)
