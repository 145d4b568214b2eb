"""payrate's Deployments and Services."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from exporter.config.schema import Config
from exporter.config.stack import KubernetesConfig
from exporter.generate.alertmanager import get_url_scheme
from exporter.generate.kubernetes.config_secret import CONFIG_FILE_NAME, CONFIG_SECRET_NAME, MOUNT_DIRECTORY

HTTP_PORT = 9810
# Also the `job` and `service` label of every scraped pod: the rules select that job, and merge replicas by label.
EXPORTER_SERVICE_NAME = "payrate"
RELAY_SERVICE_NAME = "payrate-relay"
REDIS_SECRET_NAME = "payrate-redis"
_APP_LABELS = frozendict({"app.kubernetes.io/name": "payrate"})
# Two Services select the relay pod. Only one has these labels, so that the pod is scraped once.
SCRAPED_SERVICE_LABELS = _APP_LABELS | {"payrate/scrape": "true"}

_NOBODY_USER_ID = 65534
_SECRET_FILE_MODE = 0o440
_CPU_LIMIT_TO_REQUEST_RATIO = 4
_MILLICORES_PER_CORE = 1000
_PROBE_TIMEOUT_SECONDS = 5
_TERMINATION_GRACE_SECONDS = 30
# Requests arrive until every node has removed the pod from the Service's endpoints.
_PRE_STOP_DELAY_SECONDS = 5
# The old pod must run until Prometheus has discovered the new pod.
_MIN_READY_SECONDS = 15


class _Component(NamedTuple):
    name: str
    role: str
    replica_count: int

    @property
    def labels(self) -> dict[str, str]:
        return {**_APP_LABELS, "app.kubernetes.io/component": self.name}


def build_manifest(
    settings: KubernetesConfig, api_version: str, kind: str, name: str, labels: Mapping[str, str], **body: Any
) -> dict[str, Any]:
    metadata = {"name": name, "namespace": settings.namespace, "labels": {**_APP_LABELS, **labels}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def build_workloads(config: Config, config_checksum: str, *, has_relay: bool) -> list[dict[str, Any]]:
    """`config_checksum` is a pod annotation, so that a config change starts a rolling update."""
    settings = config.stack.kubernetes
    sidecar = _Component("sidecar", "ingest", settings.sidecars)
    exporter = _Component("exporter", "export", settings.exporters)
    export_role_labels = {**_APP_LABELS, "payrate/role": "export"}
    manifests = [
        _build_deployment(config, sidecar, config_checksum),
        _build_service(settings, "payrate-sidecar", sidecar.labels, SCRAPED_SERVICE_LABELS),
        _build_deployment(config, exporter, config_checksum),
        _build_service(settings, EXPORTER_SERVICE_NAME, export_role_labels, SCRAPED_SERVICE_LABELS),
    ]
    if has_relay:
        # An additional exporter with its own Service, because a chat bot's rate limit is enforced per process.
        relay = _Component("relay", "export", replica_count=1)
        manifests += [
            _build_deployment(config, relay, config_checksum),
            _build_service(settings, RELAY_SERVICE_NAME, relay.labels, _APP_LABELS),
        ]
    return manifests


def _build_service(
    settings: KubernetesConfig, name: str, pod_selector: dict[str, str], labels: Mapping[str, str]
) -> dict[str, Any]:
    spec = {"selector": pod_selector, "ports": [{"name": "http", "port": HTTP_PORT, "targetPort": "http"}]}
    return build_manifest(settings, "v1", "Service", name, {**pod_selector, **labels}, spec=spec)


def _build_deployment(config: Config, component: _Component, config_checksum: str) -> dict[str, Any]:
    pod_metadata = {
        "labels": component.labels | {"payrate/role": component.role},
        "annotations": {"payrate/config": config_checksum},
    }
    spec = {
        "replicas": component.replica_count,
        "selector": {"matchLabels": component.labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "minReadySeconds": _MIN_READY_SECONDS,
        "template": {"metadata": pod_metadata, "spec": _build_pod_spec(config, component)},
    }
    name = f"payrate-{component.name}"
    return build_manifest(config.stack.kubernetes, "apps/v1", "Deployment", name, component.labels, spec=spec)


def _build_pod_spec(config: Config, component: _Component) -> dict[str, Any]:
    spread_constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": component.labels},
    }
    return {
        "containers": [_build_container(config, component.role)],
        "volumes": [{"name": "config", "secret": {"secretName": CONFIG_SECRET_NAME, "defaultMode": _SECRET_FILE_MODE}}],
        "imagePullSecrets": [{"name": name} for name in config.stack.kubernetes.image_pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY_USER_ID,
            "runAsGroup": _NOBODY_USER_ID,
            "fsGroup": _NOBODY_USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        # Service links would set PAYRATE_* environment variables, which payrate reads as flags.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _TERMINATION_GRACE_SECONDS,
        "topologySpreadConstraints": [spread_constraint],
    }


def _build_container(config: Config, role: str) -> dict[str, Any]:
    settings = config.stack.kubernetes
    # An exporter must stay ready without Redis, to report the outage and to relay its alert.
    readiness_path = "/-/ready" if role == "ingest" else "/-/healthy"
    return {
        # The same in every pod: different `container` labels would produce one alert per Deployment.
        "name": "payrate",
        "image": settings.image,
        "args": ["serve", f"--role={role}"],
        # Variables instead of flags, so that they also apply to `kubectl exec … payrate status`.
        "env": [
            {"name": "PAYRATE_WEB_LISTEN_ADDRESS", "value": f"0.0.0.0:{HTTP_PORT}"},
            {"name": "PAYRATE_CONFIG_FILE", "value": f"{MOUNT_DIRECTORY}/{CONFIG_FILE_NAME}"},
            {"name": "PAYRATE_REDIS_URL", "valueFrom": {"secretKeyRef": {"name": REDIS_SECRET_NAME, "key": "url"}}},
        ],
        "ports": [{"name": "http", "containerPort": HTTP_PORT}],
        "startupProbe": _build_probe(config, "/-/healthy", period_seconds=2, failure_threshold=60),
        "livenessProbe": _build_probe(config, "/-/healthy", period_seconds=10, failure_threshold=6),
        "readinessProbe": _build_probe(config, readiness_path, period_seconds=5, failure_threshold=3),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_PRE_STOP_DELAY_SECONDS)]}}},
        "resources": {
            "requests": {"cpu": _compute_cpu_request(settings.cpu), "memory": settings.memory},
            "limits": {"cpu": settings.cpu, "memory": settings.memory},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "config", "mountPath": MOUNT_DIRECTORY, "readOnly": True}],
    }


def _build_probe(config: Config, path: str, *, period_seconds: int, failure_threshold: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": path, "port": "http", "scheme": get_url_scheme(config).upper()},
        "periodSeconds": period_seconds,
        "timeoutSeconds": _PROBE_TIMEOUT_SECONDS,
        "failureThreshold": failure_threshold,
    }


def _compute_cpu_request(cpu_limit: str) -> str:
    """`cpu_limit` is a Kubernetes quantity, such as `2` or `500m`."""
    limit_millicores = float(cpu_limit.removesuffix("m"))
    if not cpu_limit.endswith("m"):
        limit_millicores *= _MILLICORES_PER_CORE
    return f"{max(round(limit_millicores / _CPU_LIMIT_TO_REQUEST_RATIO), 1)}m"
