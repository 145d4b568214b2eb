"""The `stack` section: the addresses and deployment settings that generated files use."""

import re
from dataclasses import dataclass, field
from typing import Any

from exporter.config.value_types import ConfigValidationError, PositiveInteger, Url

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_LABEL_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_LABEL_NAME}"


@dataclass(frozen=True)
class KubernetesConfig:
    namespace: str = "payrate"
    image: str | None = None
    image_pull_secrets: list[str] = field(default_factory=list)
    # The labels by which the Prometheus Operator and Grafana select objects.
    labels: dict[str, str] = field(default_factory=lambda: {"release": "kube-prometheus-stack"})
    dashboard_labels: dict[str, str] = field(default_factory=lambda: {"grafana_dashboard": "1"})
    sidecars: PositiveInteger = 2
    exporters: PositiveInteger = 2
    cpu: str = "1"
    memory: str = "1Gi"

    def __post_init__(self) -> None:
        if not re.fullmatch(_DNS_LABEL, self.namespace):
            raise ConfigValidationError("a namespace has up to 63 lower-case letters, digits and hyphens", "namespace")
        if self.image is not None and not re.fullmatch(r"\S+", self.image):
            raise ConfigValidationError("expected an image, such as registry.example/payrate:1", "image")
        for key in ("labels", "dashboard_labels"):
            for name, value in getattr(self, key).items():
                if not re.fullmatch(_LABEL_KEY, name) or not re.fullmatch(f"({_LABEL_NAME})?", value):
                    raise ConfigValidationError(
                        f"{name}={value} is no Kubernetes label; use up to 63 letters, digits and _ . -", key
                    )
        if not re.fullmatch(r"[1-9]\d*(\.\d+)?|0\.\d*[1-9]\d*|[1-9]\d*m", self.cpu):
            raise ConfigValidationError("write it like 1 or 500m", "cpu")
        if not re.fullmatch(r"[1-9]\d*(\.\d+)?[MG]i?", self.memory):
            raise ConfigValidationError("write it like 512Mi or 1Gi", "memory")


@dataclass(frozen=True)
class Stack:
    exporters: list[str] = field(default_factory=lambda: ["127.0.0.1:9810"])
    # Scraped only for process metrics.
    sidecars: list[str] = field(default_factory=list)
    alertmanagers: list[str] = field(default_factory=lambda: ["127.0.0.1:9093"])
    # The URLs at which Alertmanager reaches payrate. Defaults to `exporters`.
    payrate_urls: list[Url] = field(default_factory=list)
    prometheus_url: Url = "http://127.0.0.1:9090"
    replica_labels: list[str] = field(default_factory=lambda: ["instance", "pod", "node"])
    # Alertmanager's `global` section, passed through.
    alertmanager_global: dict[str, Any] = field(default_factory=dict)
    kubernetes: KubernetesConfig = KubernetesConfig()

    def __post_init__(self) -> None:
        for key in ("exporters", "sidecars", "alertmanagers"):
            if not all(re.fullmatch(r"[^/\s]+:\d+", address) for address in getattr(self, key)):
                raise ConfigValidationError("write each address as host:port", key)
        if not self.replica_labels or not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in self.replica_labels):
            raise ConfigValidationError("expected label names, such as [instance, pod]", "replica_labels")
