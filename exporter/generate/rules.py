"""Renders Prometheus's rule files from the templates in templates/."""

import re

import jinja2

from exporter.config.schema import Config
from exporter.generate import parameters
from exporter.generate.alert_expiry import add_earliest_end_annotations
from exporter.generate.alert_messages import write_message
from exporter.generate.file_writer import GENERATED_FILE_HEADER

WATCHDOG_ALERT_NAME = "PayrateWatchdog"
RULE_FILES = (
    "page.yml",
    "fields.yml",
    "blind_spots.yml",
    "channels.yml",
    "failover.yml",
    "delivery.yml",
    "monitor.yml",
    "lookup.yml",
    "reconcile.yml",
    "other_monitors.yml",
)
_ALERT_NAME_PATTERN = re.compile(r"^ +- alert: (\w+)", re.MULTILINE)


def render_rule_files(config: Config) -> dict[str, str]:
    """Returns the text of each rule file, by file name."""
    environment = _create_environment(config)
    return {
        name: GENERATED_FILE_HEADER + add_earliest_end_annotations(environment.get_template(f"{name}.j2").render())
        for name in RULE_FILES
    }


def list_alert_names(config: Config) -> list[str]:
    return sorted({name for text in render_rule_files(config).values() for name in _ALERT_NAME_PATTERN.findall(text)})


def _create_environment(config: Config) -> jinja2.Environment:
    # Prometheus's templates use {{ }}, so these use other delimiters.
    environment = jinja2.Environment(
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        loader=jinja2.PackageLoader("exporter.generate"),
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    payrate_url = config.links.payrate.rstrip("/")
    environment.globals |= {name: value for name, value in vars(parameters).items() if name.isupper()}
    environment.globals |= {
        "evidence_limit": config.evidence_limit,
        "replica_labels": ", ".join(config.stack.replica_labels),
        "payrate_url": payrate_url,
        "runbooks_url": (config.links.runbooks or f"{payrate_url}/runbooks").rstrip("/"),
        "grafana_url": config.links.grafana.rstrip("/"),
        "write_message": write_message,
    }
    return environment
