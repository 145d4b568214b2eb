"""The `tls` section: the listener's certificate, and how Prometheus and Alertmanager verify it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TlsConfig:
    cert_file: str
    key_file: str
    # These two are copied into generated files unchanged.
    ca_file: str | None = None
    server_name: str | None = None

    @property
    def client_config(self) -> dict[str, dict[str, str]]:
        """The fragment to merge into an HTTP client config of Prometheus or Alertmanager."""
        tls_config = {key: value for key in ("ca_file", "server_name") if (value := getattr(self, key))}
        return {"tls_config": tls_config} if tls_config else {}
