"""The files that `payrate generate` writes, with or without `--fragments`."""

from importlib import resources
from pathlib import Path
from typing import Any

from exporter.config.schema import Config
from exporter.generate.alertmanager import RECEIVER_PREFIX, build_alertmanager_config, build_alertmanager_fragment
from exporter.generate.file_writer import format_yaml, write_files
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from exporter.generate.rules import render_rule_files

# Receiver settings contain secrets.
_PRIVATE_FILE_NAMES = ("alertmanager.yml", "alertmanager.fragment.yml")


def write_stack_configs(config: Config, output_directory: Path) -> list[Path]:
    """Writes complete configs for a dedicated Prometheus, Alertmanager and Grafana."""
    documents = {
        "prometheus.yml": {
            "rule_files": ["rules/*.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": config.stack.alertmanagers}]}]},
            "scrape_configs": [_build_scrape_config(config)],
        },
        "alertmanager.yml": build_alertmanager_config(config),
        **_build_grafana_provisioning(config, output_directory),
    }
    return _write_with_rules_and_dashboards(config, output_directory, documents)


def write_fragments(config: Config, output_directory: Path) -> list[Path]:
    """Writes fragments to merge into the configs of an existing Prometheus and Alertmanager."""
    alertmanager_fragment = build_alertmanager_fragment(config, RECEIVER_PREFIX)
    documents = {
        "prometheus.fragment.yml": {
            "rule_files": [str(output_directory.absolute() / "rules" / "*.yml")],
            "scrape_configs": [_build_scrape_config(config)],
        },
        "alertmanager.fragment.yml": alertmanager_fragment | {"route": {"routes": [alertmanager_fragment["route"]]}},
    }
    return _write_with_rules_and_dashboards(config, output_directory, documents)


def read_dashboards() -> dict[str, str]:
    """Returns the JSON text of each packaged dashboard, by file name."""
    dashboard_files = (resources.files("exporter.generate") / "dashboards").iterdir()
    return dict(sorted((file.name, file.read_text("utf-8")) for file in dashboard_files))


def _build_scrape_config(config: Config) -> dict[str, Any]:
    unique_targets = list(dict.fromkeys([*config.stack.exporters, *config.stack.sidecars]))
    scrape_config: dict[str, Any] = {
        "job_name": "payrate",
        "scrape_interval": f"{EVALUATION_INTERVAL_SECONDS}s",
        "scrape_timeout": f"{EVALUATION_INTERVAL_SECONDS}s",
        "static_configs": [{"targets": unique_targets}],
    }
    if config.tls:
        scrape_config |= {"scheme": "https", **config.tls.client_config}
    return scrape_config


def _build_grafana_provisioning(config: Config, output_directory: Path) -> dict[str, dict[str, Any]]:
    datasource = {
        "name": "Prometheus",
        "uid": "payrate",
        "type": "prometheus",
        "access": "proxy",
        "isDefault": True,
        "url": config.stack.prometheus_url,
        "jsonData": {"timeInterval": f"{EVALUATION_INTERVAL_SECONDS}s"},
    }
    dashboard_directory = output_directory.absolute() / "dashboards"
    provider = {"name": "payrate", "folder": "payrate", "options": {"path": str(dashboard_directory)}}
    return {
        "grafana/datasources/payrate.yml": {"apiVersion": 1, "datasources": [datasource]},
        "grafana/dashboards/payrate.yml": {"apiVersion": 1, "providers": [provider]},
    }


def _write_with_rules_and_dashboards(
    config: Config, output_directory: Path, documents: dict[str, dict[str, Any]]
) -> list[Path]:
    contents = {name: format_yaml(document) for name, document in documents.items()}
    contents |= {f"rules/{name}": text for name, text in render_rule_files(config).items()}
    contents |= {f"dashboards/{name}": text for name, text in read_dashboards().items()}
    return write_files(output_directory, contents, _PRIVATE_FILE_NAMES)
