"""The files and messages that `payrate generate --kubernetes` writes."""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from exporter.config.owners import collect_chat_bots
from exporter.config.schema import Config
from exporter.config.stack import KubernetesConfig
from exporter.config.tls import TlsConfig
from exporter.domain.errors import PayrateError
from exporter.generate.alertmanager import build_alertmanager_fragment, get_url_scheme
from exporter.generate.checks import is_loopback_url
from exporter.generate.file_writer import format_yaml, write_files
from exporter.generate.files import read_dashboards
from exporter.generate.kubernetes.config_secret import CA_FILE_NAME, CONFIG_SECRET_NAME, collect_secret_files
from exporter.generate.kubernetes.receivers import convert_alertmanager_config
from exporter.generate.kubernetes.rules import build_rule_groups
from exporter.generate.kubernetes.workloads import (
    EXPORTER_SERVICE_NAME,
    HTTP_PORT,
    REDIS_SECRET_NAME,
    RELAY_SERVICE_NAME,
    SCRAPED_SERVICE_LABELS,
    build_manifest,
    build_workloads,
)
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

_PRIVATE_FILE_NAMES = ("1-secret.yml", "3-alertmanager.yml")


def write_manifests(config: Config, config_file: Path | None, output_directory: Path) -> list[Path]:
    if not config.stack.kubernetes.image:
        raise PayrateError("build and push the Dockerfile's image, then set --image or stack.kubernetes.image")
    if not config_file or not config.credentials.send:
        raise PayrateError("in a cluster payrate rejects events and alerts without a credential; set credentials.send")
    has_daily_report = any(owner.daily_report is not None for owner in config.owners.values())
    if has_daily_report and all(is_loopback_url(f"//{address}") for address in config.stack.alertmanagers):
        raise PayrateError(
            "a pod cannot post `daily_report` to an Alertmanager on loopback; "
            "set stack.alertmanagers, such as [alertmanager-operated.monitoring.svc:9093]"
        )
    manifests_by_file = _build_manifests(_adapt_config_to_cluster(config), config_file)
    contents = {name: format_yaml(*manifests) for name, manifests in manifests_by_file.items()}
    return write_files(output_directory, contents, _PRIVATE_FILE_NAMES)


def collect_cluster_warnings(config: Config) -> list[str]:
    messages = [
        f"links.{key} is a loopback address, so the links in a notification will not open; set it to the external URL."
        for key, url in (("payrate", config.links.payrate), ("grafana", config.links.grafana))
        if is_loopback_url(url)
    ]
    if not config.credentials.read:
        messages.append(
            "credentials.read is not set, so the status page and the links in a notification will return 403; set it."
        )
    messages.append(
        "the operator also forwards payrate's alerts to your own routes, even in shadow mode. If those routes page, "
        "drop the alerts there: see Routing in docs/operations/deploy.md."
    )
    return messages


def format_next_steps(config: Config, output_directory: Path) -> str:
    namespace = config.stack.kubernetes.namespace
    return (
        f"Once: kubectl -n {namespace} create secret generic {REDIS_SECRET_NAME} "
        "--from-literal=url=redis://HOST:6379/0\n"
        f"Then: kubectl apply -f {output_directory}"
    )


def _adapt_config_to_cluster(config: Config) -> Config:
    stack = replace(
        config.stack,
        payrate_urls=[_format_service_url(config, EXPORTER_SERVICE_NAME)],
        replica_labels=list(dict.fromkeys([*config.stack.replica_labels, "instance", "pod"])),
    )
    return replace(config, stack=stack)


def _build_manifests(config: Config, config_file: Path) -> dict[str, list[dict[str, Any]]]:
    settings = config.stack.kubernetes
    has_relay = bool(collect_chat_bots(config.owners))
    config_files = collect_secret_files(config_file, config.tls)
    config_checksum = sha256(repr(config_files).encode()).hexdigest()
    alertmanager_spec, receiver_secrets = _build_alertmanager_spec(config)
    secret_data = {name: b64encode(content).decode() for name, content in (config_files | receiver_secrets).items()}
    rule_spec = {"groups": build_rule_groups(config, has_relay=has_relay)}
    # kubectl applies files in name order, so the Secret exists before the objects that reference it.
    return {
        "1-secret.yml": [build_manifest(settings, "v1", "Secret", CONFIG_SECRET_NAME, {}, data=secret_data)],
        "2-workloads.yml": build_workloads(config, config_checksum, has_relay=has_relay),
        "3-alertmanager.yml": [_build_operator_manifest(settings, "v1alpha1", "AlertmanagerConfig", alertmanager_spec)],
        "4-prometheus.yml": [
            _build_operator_manifest(settings, "v1", "ServiceMonitor", _build_service_monitor_spec(config)),
            _build_operator_manifest(settings, "v1", "PrometheusRule", rule_spec),
        ],
        # One ConfigMap per dashboard: `kubectl apply` copies an object into an annotation, limited to 256 KiB.
        "5-dashboards.yml": [
            _build_dashboard_config_map(settings, f"payrate-{name}", text) for name, text in read_dashboards().items()
        ],
    }


def _format_service_url(config: Config, service_name: str) -> str:
    return f"{get_url_scheme(config)}://{service_name}.{config.stack.kubernetes.namespace}.svc:{HTTP_PORT}"


def _build_operator_manifest(
    settings: KubernetesConfig, version: str, kind: str, spec: dict[str, Any]
) -> dict[str, Any]:
    return build_manifest(settings, f"monitoring.coreos.com/{version}", kind, "payrate", settings.labels, spec=spec)


def _build_dashboard_config_map(settings: KubernetesConfig, file_name: str, text: str) -> dict[str, Any]:
    name = Path(file_name).stem
    return build_manifest(settings, "v1", "ConfigMap", name, settings.dashboard_labels, data={file_name: text})


def _build_client_tls_config(config: Config, tls: TlsConfig) -> dict[str, Any]:
    """Pods are scraped by IP address, so every certificate is verified against one server name."""
    server_name = tls.server_name or urlsplit(_format_service_url(config, EXPORTER_SERVICE_NAME)).hostname
    tls_config: dict[str, Any] = {"serverName": server_name}
    if tls.ca_file:
        tls_config["ca"] = {"secret": {"name": CONFIG_SECRET_NAME, "key": CA_FILE_NAME}}
    return tls_config


def _build_service_monitor_spec(config: Config) -> dict[str, Any]:
    endpoint: dict[str, Any] = {
        "port": "http",
        "interval": f"{EVALUATION_INTERVAL_SECONDS}s",
        "scrapeTimeout": f"{EVALUATION_INTERVAL_SECONDS}s",
        "relabelings": [{"targetLabel": label, "replacement": EXPORTER_SERVICE_NAME} for label in ("job", "service")],
    }
    if config.tls:
        endpoint |= {"scheme": "https", "tlsConfig": _build_client_tls_config(config, config.tls)}
    return {"selector": {"matchLabels": dict(SCRAPED_SERVICE_LABELS)}, "endpoints": [endpoint]}


def _build_alertmanager_spec(config: Config) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns the AlertmanagerConfig spec, and the Secret entries that it references."""
    relay_url = _format_service_url(config, RELAY_SERVICE_NAME)
    # An AlertmanagerConfig accepts no file paths, so TLS settings are added after the conversion.
    spec, secrets = convert_alertmanager_config(
        build_alertmanager_fragment(replace(config, tls=None), relay_url=relay_url)
    )
    if config.tls:
        payrate_urls = (_format_service_url(config, EXPORTER_SERVICE_NAME), relay_url)
        webhooks = [webhook for receiver in spec["receivers"] for webhook in receiver.get("webhookConfigs", ())]
        for webhook in webhooks:
            secret_key = webhook.get("urlSecret", {}).get("key")
            if secrets.get(secret_key, b"").decode().startswith(payrate_urls):
                webhook.setdefault("httpConfig", {})["tlsConfig"] = _build_client_tls_config(config, config.tls)
    return spec, secrets
