"""The command lines that run Prometheus and Alertmanager on loopback, with generated configs."""

import shutil
from pathlib import Path


def build_prometheus_command(directory: Path, port: int) -> list[str] | None:
    """Returns None if Prometheus is not installed."""
    executable = shutil.which("prometheus")
    if executable is None:
        return None
    return [
        executable,
        f"--config.file={directory / 'prometheus.yml'}",
        f"--storage.tsdb.path={directory / 'prometheus-data'}",
        *_build_web_flags(port),
    ]


def build_alertmanager_command(directory: Path, port: int) -> list[str] | None:
    """Returns None if Alertmanager is not installed."""
    executable = shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")
    if executable is None:
        return None
    return [
        executable,
        f"--config.file={directory / 'alertmanager.yml'}",
        f"--storage.path={directory / 'alertmanager-data'}",
        *_build_web_flags(port),
        "--cluster.listen-address=",
    ]


def _build_web_flags(port: int) -> list[str]:
    return [f"--web.listen-address=127.0.0.1:{port}", f"--web.external-url=http://127.0.0.1:{port}"]
