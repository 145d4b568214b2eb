"""The `init` service of docker-compose.yml: python compose_init.py CONFIG_FILE SECRETS_DIRECTORY OUTPUT_DIRECTORY"""

import shutil
import subprocess
import sys
from pathlib import Path
from secrets import token_urlsafe

import yaml

OWNER_ONLY_MODE = 0o600
WORLD_READABLE_MODE = 0o644
# Grafana runs as another user, and may read only its own password.
SECRET_FILE_MODES = frozendict(
    send=OWNER_ONLY_MODE, read=OWNER_ONLY_MODE, operate=OWNER_ONLY_MODE, grafana=WORLD_READABLE_MODE
)
SECRET_BYTES = 24
DEFAULT_CONFIG = """
credentials:
  send: ${file:send}
  read: ${file:read}
  operate: ${file:operate}
stack:
  exporters: [exporter:9810, sidecar:9810]
  alertmanagers: alertmanager:9093
  prometheus_url: http://prometheus:9090
"""


def run_payrate(*arguments: str | Path, is_quiet: bool = False) -> None:
    """Exits with the command's status if it fails."""
    stdout = subprocess.DEVNULL if is_quiet else None
    if exit_status := subprocess.call([sys.executable, "-m", "exporter", *arguments], stdout=stdout):
        sys.exit(exit_status)


def merge_defaults(user_node: yaml.Node | None, default_node: yaml.Node) -> yaml.Node:
    """Merges YAML nodes, not values, so that a status such as 00 keeps its spelling."""
    if user_node is None or user_node.tag.endswith(":null"):
        return default_node
    if isinstance(user_node, yaml.MappingNode):
        entries = {key_node.value.lower(): (key_node, value_node) for key_node, value_node in user_node.value}
        for key_node, default_value_node in default_node.value:
            _, user_value_node = entries.get(key_node.value, (None, None))
            entries[key_node.value] = (key_node, merge_defaults(user_value_node, default_value_node))
        user_node.value = list(entries.values())
    return user_node


def write_file(path: Path, text: str, mode: int) -> None:
    """Sets `mode` before writing, so that a secret is never more widely readable."""
    path.touch(mode)
    path.chmod(mode)
    path.write_text(text, "utf-8")


def create_missing_secrets(secrets_directory: Path) -> None:
    for name, mode in SECRET_FILE_MODES.items():
        secret_file = secrets_directory / name
        if not secret_file.exists() or secret_file.stat().st_size == 0:
            write_file(secret_file, token_urlsafe(SECRET_BYTES) + "\n", mode)


def main(user_config_file: Path, secrets_directory: Path, output_directory: Path) -> None:
    create_missing_secrets(secrets_directory)
    # Checked before the merge, so that a validation error has its line number in the user's file.
    run_payrate("check", user_config_file, is_quiet=True)
    merged_config = merge_defaults(yaml.compose(user_config_file.read_bytes()), yaml.compose(DEFAULT_CONFIG))
    merged_config_file = secrets_directory / "payrate.yml"
    write_file(merged_config_file, yaml.serialize(merged_config, allow_unicode=True), OWNER_ONLY_MODE)
    # Prometheus reads every file in this directory, including any that an older version wrote.
    shutil.rmtree(output_directory / "rules", ignore_errors=True)
    run_payrate("generate", "--config.file", merged_config_file, "--out", output_directory)


if __name__ == "__main__":
    main(*(Path(argument) for argument in sys.argv[1:]))
