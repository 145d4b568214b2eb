"""Alertmanager's config: each alert is routed to its channel's owner, and to payrate, which stores the evidence."""

from collections.abc import Collection
from typing import Any
from urllib.parse import quote

from exporter.config.loader import ConfigError
from exporter.config.owners import DAILY_REPORT_ALERT_NAME
from exporter.config.schema import Config
from exporter.generate.rules import WATCHDOG_ALERT_NAME, list_alert_names

# The prefix of receiver names in a shared Alertmanager. The Prometheus operator prepends the namespace to it.
RECEIVER_PREFIX = "payrate/"


def get_url_scheme(config: Config) -> str:
    return "https" if config.tls else "http"


def list_relay_urls(config: Config) -> list[str]:
    """Returns at most one URL: a chat bot's rate limit is enforced per process, so one replica relays all messages."""
    return _list_payrate_urls(config)[:1]


def get_default_owner(config: Config) -> str:
    """Returns the owner of the alerts that match no other owner's route."""
    return config.shadow or config.fallback_owner


def list_monitor_alert_owners(config: Config) -> list[str]:
    """Returns the owners that receive the alerts about payrate itself, except the default owner."""
    if config.shadow:
        return []
    return [name for name, owner in config.owners.items() if owner.monitor_alerts and name != config.fallback_owner]


def build_alertmanager_config(config: Config, relay_url: str | None = None) -> dict[str, Any]:
    """Returns a complete config. `relay_url` overrides the base URL of the chat relay."""
    relay_urls = [relay_url] if relay_url else list_relay_urls(config)
    receivers = [_build_owner_receiver(config, name, relay_urls) for name in config.owners]
    if not receivers:
        receivers = [{"name": get_default_owner(config)}]
    owner_names = [receiver["name"] for receiver in receivers]
    evidence_receiver = _build_evidence_receiver(config, owner_names)
    null_receiver = {"name": _make_unique_name("discard", owner_names)}

    document: dict[str, Any] = {}
    if config.stack.alertmanager_global:
        document["global"] = config.stack.alertmanager_global
    document["route"] = _build_root_route(config, owner_names, evidence_receiver["name"], null_receiver["name"])
    document["receivers"] = [*receivers, null_receiver, evidence_receiver]
    return document


def build_alertmanager_fragment(
    config: Config, receiver_prefix: str = "", relay_url: str | None = None
) -> dict[str, Any]:
    """Returns one route and its receivers, for an Alertmanager that has other alerts and its own `global` section."""
    document = build_alertmanager_config(config, relay_url)
    root_route = document["route"]
    for route in (root_route, *root_route["routes"]):
        route["receiver"] = receiver_prefix + route["receiver"]
    receivers = []
    for receiver in document["receivers"]:
        prefixed_receiver = {"name": receiver_prefix + receiver.pop("name")}
        for integration, entries in receiver.items():
            if entries:
                prefixed_receiver[integration] = _inline_global_settings(
                    integration, entries, document.get("global", {})
                )
        receivers.append(prefixed_receiver)
    # Exact names, because the user may have other alerts whose names start with "Payment".
    name_pattern = "|".join([*list_alert_names(config), "PageTest", DAILY_REPORT_ALERT_NAME])
    return {"route": {"matchers": [f'alertname=~"{name_pattern}"'], **root_route}, "receivers": receivers}


def _list_payrate_urls(config: Config) -> list[str]:
    if config.stack.payrate_urls:
        return config.stack.payrate_urls
    return [f"{get_url_scheme(config)}://{address}" for address in config.stack.exporters]


def _build_payrate_webhook(config: Config, base_url: str, path: str) -> dict[str, Any]:
    # An explicit http_config overrides a global proxy or credential, which is intended for the owners' receivers.
    http_config: dict[str, Any] = {"follow_redirects": False}
    if config.tls:
        http_config |= config.tls.client_config
    if config.credentials.send:
        http_config["authorization"] = {"credentials": config.credentials.send[0]}
    return {"url": base_url.rstrip("/") + path, "http_config": http_config}


def _build_owner_receiver(config: Config, owner_name: str, relay_urls: list[str]) -> dict[str, Any]:
    """Each chat bot is a separate webhook, so that Alertmanager retries it independently."""
    owner = config.owners[owner_name]
    receiver = {"name": owner_name, **owner.receiver}
    relay_webhooks = [
        _build_payrate_webhook(config, url, f"/api/v1/chat?robot={quote(bot_name)}")
        for bot_name in owner.get_chat_bots(owner_name)
        for url in relay_urls
    ]
    if relay_webhooks:
        configured_webhooks = owner.receiver.get("webhook_configs") or []
        receiver["webhook_configs"] = [*configured_webhooks, *relay_webhooks]
    return receiver


def _build_evidence_receiver(config: Config, owner_names: Collection[str]) -> dict[str, Any]:
    """Returns the receiver that posts to payrate itself. Its name is not in `owner_names`."""
    webhooks = [_build_payrate_webhook(config, url, "/api/v1/alerts") for url in _list_payrate_urls(config)]
    return {"name": _make_unique_name("payrate", owner_names), "webhook_configs": webhooks}


def _make_unique_name(name: str, owner_names: Collection[str]) -> str:
    while name in owner_names:
        name += "_"
    return name


def _build_watchdog_routes(config: Config, null_receiver_name: str) -> list[dict[str, Any]]:
    """The last route stops the alert, so no later route receives it.

    Shadow mode does not apply, because a dead man's switch pages if the alert is withheld.
    """
    receiver_names = [name for name, owner in config.owners.items() if owner.watchdog] or [null_receiver_name]
    return [
        {
            "matchers": [_format_equality_matcher("alertname", WATCHDOG_ALERT_NAME)],
            "receiver": name,
            "continue": name != receiver_names[-1],
            # A repeat is sent at the first group_interval after repeat_interval, so once a minute.
            "group_interval": "30s",
            "repeat_interval": "50s",
        }
        for name in receiver_names
    ]


def _build_root_route(
    config: Config, owner_names: list[str], evidence_receiver_name: str, null_receiver_name: str
) -> dict[str, Any]:
    evidence_route = {
        "matchers": ['alertname=~"(Payment|Payrate).+"'],
        "receiver": evidence_receiver_name,
        "continue": True,
        "group_by": ["alertname"],
        "group_wait": "1s",
        "group_interval": "5s",
        # A silenced alert sends no resolved notification, so payrate checks whether the alert is still repeated.
        "repeat_interval": "1m",
    }
    routes = [*_build_watchdog_routes(config, null_receiver_name), evidence_route]
    for name in list_monitor_alert_owners(config):
        routes.append({"matchers": ['alertname=~"Payrate.+"'], "receiver": name, "continue": True})
    if not config.shadow:
        routes += [{"matchers": [_format_equality_matcher("owner", name)], "receiver": name} for name in owner_names]
    # An alert that matches the evidence route does not fall back to the root receiver.
    routes.append({"receiver": get_default_owner(config)})
    return {
        "receiver": get_default_owner(config),
        # One group per channel, so that its alert does not wait for another channel's group_interval.
        "group_by": ["alertname", "channel", "monitor"],
        "group_wait": "2s",
        "group_interval": "30s",
        "repeat_interval": "4h",
        "routes": routes,
    }


def _format_equality_matcher(label: str, value: str) -> str:
    escaped_value = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{label}="{escaped_value}"'


def _inline_global_settings(integration: str, entries: Any, global_settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Adds to `entries` the defaults that Alertmanager would take from `global_settings`.

    `integration` is a receiver key, such as `slack_configs`.
    """
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ConfigError(f"owners: {integration}: expected a list of settings, such as [{{…}}]")
    is_email = integration == "email_configs"
    key_prefix = "smtp_" if is_email else integration.removesuffix("configs")
    defaults = {
        key.removeprefix(key_prefix).replace("api_corp_id", "corp_id"): value
        for key, value in global_settings.items()
        if key.startswith(key_prefix) or (key == "http_config" and not is_email)
    }
    return [_apply_defaults(entry, defaults) for entry in entries]


def _apply_defaults(entry: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Treats `KEY` and `KEY_file` as one setting."""
    provided_keys = {key.removesuffix("_file") for key in entry}
    return entry | {key: value for key, value in defaults.items() if key.removesuffix("_file") not in provided_keys}
