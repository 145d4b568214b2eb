"""The listener's TLS certificate, which a reload replaces."""

import ssl
from pathlib import Path

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError

# OpenSSL's reason codes. It reports the second if the key and the certificate have different algorithms.
_KEY_MISMATCH_REASONS = ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


class TlsCertificate:
    """Its contexts are None if the config has no `tls` section."""

    def __init__(self, config: Config, config_file: Path | None) -> None:
        self._config_directory = config_file.parent if config_file else Path()
        self._context = _load_context(config, self._config_directory)

    def get_listener_context(self) -> ssl.SSLContext | None:
        """A listener keeps its first context, so each handshake switches to the current one."""
        if self._context:
            self._context.sni_callback = lambda connection, *_: setattr(connection, "context", self._context)
        return self._context

    def load_replacement(self, config: Config) -> ssl.SSLContext | None:
        """Returns the context for install_replacement(). Raises if `config` cannot be applied."""
        context = _load_context(config, self._config_directory)
        if (context is None) != (self._context is None):
            raise PayrateError("turning `tls` on or off needs a restart")
        return context

    def install_replacement(self, context: ssl.SSLContext | None) -> None:
        self._context = context


def _load_context(config: Config, config_directory: Path) -> ssl.SSLContext | None:
    if not config.tls:
        return None
    certificate_file = config_directory / config.tls.cert_file
    key_file = config_directory / config.tls.key_file
    _check_readable(certificate_file, "tls.cert_file")
    _check_readable(key_file, "tls.key_file")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would prompt for one on the terminal.
        context.load_cert_chain(certificate_file, key_file, password="")
    except OSError as error:
        if getattr(error, "reason", None) in _KEY_MISMATCH_REASONS:
            raise PayrateError("tls.key_file is not the key of the certificate in tls.cert_file") from None
        raise PayrateError("tls.cert_file must hold a PEM certificate, and tls.key_file its unencrypted key") from None
    return context


def _check_readable(file: Path, config_key: str) -> None:
    try:
        file.open("rb").close()
    except OSError as error:
        # The message omits the path, because the user may have configured the private key itself in its place.
        raise PayrateError(f"{config_key}: {error.strerror}; give the path of a PEM file") from None
