"""Packs the config, and every variable and file that it references, into one Secret, which the pods mount."""

import re
from pathlib import Path

import yaml

from exporter.config.loader import REFERENCE_PATTERN, ConfigReader
from exporter.config.tls import TlsConfig
from exporter.domain.errors import PayrateError

CONFIG_SECRET_NAME = "payrate-config"
MOUNT_DIRECTORY = "/etc/payrate"
CONFIG_FILE_NAME = "payrate.yml"
CA_FILE_NAME = "ca.pem"
_PRESET_PATH_PATTERN = re.compile(r"/|\.ya?ml$")
_TLS_FILE_KEY_PATTERN = re.compile(r"(cert|key)[-_ ]file")
_KAFKA_FILE_KEY_PATTERN = re.compile(r"ssl\.\w+\.location")


def collect_secret_files(config_file: Path, tls: TlsConfig | None) -> dict[str, bytes]:
    """Returns the content of each file in the Secret, by file name."""
    files: dict[str, bytes] = {}
    files[CONFIG_FILE_NAME] = _ReferenceRewriter(config_file, files).rewrite_file()
    if tls:
        for name in (tls.cert_file, tls.key_file, tls.ca_file):
            if name and not (config_file.parent / name).is_file():
                raise PayrateError(f"tls: the file {name} does not exist, so it cannot be copied into the Secret")
        if tls.ca_file:
            files[CA_FILE_NAME] = (config_file.parent / tls.ca_file).read_bytes()
    return files


class _ReferenceRewriter:
    """Adds each variable and file that `yaml_file` references to `files`, and points the reference at that copy.

    It rewrites YAML nodes instead of values, so that a status such as 00 keeps its spelling.
    """

    def __init__(self, yaml_file: Path, files: dict[str, bytes]) -> None:
        self._yaml_file = yaml_file
        self._files = files

    def rewrite_file(self) -> bytes:
        root = yaml.compose(self._yaml_file.read_bytes(), Loader=yaml.CSafeLoader)
        if root is None:
            return b""
        text: str = yaml.serialize(self._rewrite_node(root), allow_unicode=True)
        return text.encode()

    def _rewrite_node(self, node: yaml.Node, parent_key: object = "") -> yaml.Node:
        if isinstance(node, yaml.MappingNode):
            pairs = [(self._rewrite_node(key), self._rewrite_node(value, key.value)) for key, value in node.value]
            return yaml.MappingNode(node.tag, pairs)
        if isinstance(node, yaml.SequenceNode):
            return yaml.SequenceNode(node.tag, [self._rewrite_node(item) for item in node.value])
        text = self._rewrite_scalar(str(parent_key).lower(), node.value)
        return yaml.ScalarNode(node.tag, text, style=node.style)  # type: ignore[attr-defined]

    def _rewrite_scalar(self, key: str, text: str) -> str:
        expanded_text = self._expand_references(text).strip()
        path = self._yaml_file.parent / expanded_text
        if key == "preset" and _PRESET_PATH_PATTERN.search(expanded_text.lower()) and path.is_file():
            return self._add_file(_ReferenceRewriter(path, self._files).rewrite_file(), ".yml")
        if _TLS_FILE_KEY_PATTERN.fullmatch(key) and path.is_file():
            return self._add_file(path.read_bytes())
        # The Kafka client resolves a path against the working directory, not the config's directory.
        if _KAFKA_FILE_KEY_PATTERN.fullmatch(key) and Path(expanded_text).is_file():
            return f"{MOUNT_DIRECTORY}/{self._add_file(Path(expanded_text).read_bytes())}"
        return REFERENCE_PATTERN.sub(self._rewrite_reference, text)

    def _rewrite_reference(self, reference: re.Match[str]) -> str:
        is_escaped = bool(reference[1])
        if is_escaped:
            return reference[0]
        file_name = self._add_file(self._expand_references(reference[0]).encode())
        return f"${{file:{file_name}}}"

    def _expand_references(self, text: str) -> str:
        return ConfigReader(self._yaml_file).expand_references(yaml.ScalarNode("", text), ())

    def _add_file(self, content: bytes, suffix: str = "") -> str:
        """Returns the file's name. Reuses a file that has the same `content` and `suffix`."""
        for name, existing_content in self._files.items():
            if existing_content == content and Path(name).suffix == suffix:
                return name
        name = f"file-{len(self._files) + 1}{suffix}"
        self._files[name] = content
        return name
