"""Checks that the alerts of a config can be delivered."""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import yaml

from exporter.config.loader import ConfigError
from exporter.config.owners import Owner, collect_chat_bots
from exporter.config.schema import Config
from exporter.domain.hosts import is_loopback
from exporter.generate.alertmanager import (
    build_alertmanager_config,
    get_default_owner,
    list_monitor_alert_owners,
    list_relay_urls,
)

# amtool's line numbers refer to the temporary file, and the values that it quotes may be secrets.
_REDACTED_OUTPUT_PATTERN = re.compile(r'line \d+: |"[^"]*"|`[^`]*`')


def is_loopback_url(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def collect_warnings(config: Config) -> list[str]:
    if not config.owners:
        return ["no `owners` are configured, so alerts reach Alertmanager and go to nobody."]
    messages = [
        f"owner {name} has no receiver, so its alerts are not delivered."
        for name, owner in config.owners.items()
        if not _has_alertmanager_receiver(owner) and not owner.get_chat_bots(name)
    ]
    if config.shadow:
        messages.append(
            f"shadow is on: every alert goes to {config.shadow} and no other owner is paged. Failovers are proposed, "
            "and an approval is real, but no ticket is filed. Remove `shadow` to go live."
        )
    if collect_chat_bots(config.owners):
        messages += _collect_chat_relay_warnings(config)
    return messages


def _has_alertmanager_receiver(owner: Owner) -> bool:
    return any(owner.receiver.values())


def _collect_chat_relay_warnings(config: Config) -> list[str]:
    messages = []
    default_owner = get_default_owner(config)
    notified_owners = {name: config.owners[name] for name in (default_owner, *list_monitor_alert_owners(config))}
    if not any(_has_alertmanager_receiver(owner) for owner in notified_owners.values()):
        delivery = "are delivered only through payrate" if collect_chat_bots(notified_owners) else "are not delivered"
        messages.append(
            f"alerts about payrate itself {delivery}, so nobody is notified when payrate or a chat bot is down. "
            f"Give owner {default_owner} an Alertmanager receiver, such as email_configs, "
            "or set `monitor_alerts: true` on an owner that has one."
        )
    if not config.credentials.send and not all(is_loopback_url(url) for url in list_relay_urls(config)):
        messages.append("on a non-loopback address, the chat relay requires a credential; set credentials.send.")
    return messages


def check_receivers(config: Config, config_file: Path | None) -> None:
    """Validates the receiver settings with amtool, if it is installed. Their schema belongs to Alertmanager."""
    amtool = shutil.which("amtool")
    if amtool is None:
        return
    with NamedTemporaryFile("w", encoding="utf-8", suffix=".yml") as temporary_file:
        yaml.safe_dump(build_alertmanager_config(config), temporary_file)
        temporary_file.flush()
        command = [amtool, "check-config", temporary_file.name]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        _, _, error_text = result.stdout.partition("FAILED:")
        redacted_text = " ".join(_REDACTED_OUTPUT_PATTERN.sub("", error_text).split())
        raise ConfigError(f"{config_file}: owners: Alertmanager refuses these settings: {redacted_text}")
