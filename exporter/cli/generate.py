"""`payrate generate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter, validators

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.config.value_types import ConfigValidationError
from exporter.console.converters import make_list_converter
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions
from exporter.domain.errors import PayrateError
lazy from exporter.generate.checks import check_receivers, collect_warnings
lazy from exporter.generate.files import write_fragments, write_stack_configs
lazy from exporter.generate.kubernetes.manifests import collect_cluster_warnings, format_next_steps, write_manifests

_TARGET_PARAMETER = Parameter(
    group=Group("Target (at most one)", validator=validators.mutually_exclusive), show_default=False
)
_KUBERNETES_PARAMETER = Parameter(group=Group("With --kubernetes, overriding the keys of stack.kubernetes"))


def _parse_label(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return key, value


def generate_files(
    *,
    output_directory: Annotated[Path, Parameter(name="--out", metavar="DIR", help="The output directory.")],
    fragments: Annotated[
        bool, _TARGET_PARAMETER, Parameter(help="Fragments to merge into your Prometheus and Alertmanager.")
    ] = False,
    kubernetes: Annotated[
        bool, _TARGET_PARAMETER, Parameter(help="Manifests for a cluster with the Prometheus operator.")
    ] = False,
    namespace: Annotated[str | None, _KUBERNETES_PARAMETER, Parameter(metavar="NAME", help="The namespace.")] = None,
    image: Annotated[
        str | None, _KUBERNETES_PARAMETER, Parameter(metavar="IMAGE", help="An image built from the Dockerfile.")
    ] = None,
    labels: Annotated[
        list[tuple[str, str]] | None,
        _KUBERNETES_PARAMETER,
        Parameter(
            name="--label",
            converter=make_list_converter(_parse_label),
            n_tokens=1,
            metavar="KEY=VALUE",
            help="A label that the operator selects by. Repeatable.",
        ),
    ] = None,
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    config = load_config(options.config_file)
    option_values = {"namespace": namespace, "image": image, "labels": dict(labels) if labels else None}
    overrides = {key: value for key, value in option_values.items() if value is not None}
    config_warnings = collect_warnings(config)
    if kubernetes:
        config = _override_kubernetes_config(config, overrides)
        lines = _generate_manifests(config, options.config_file, output_directory)
        config_warnings += collect_cluster_warnings(config)
    elif overrides:
        raise PayrateError("--namespace, --image and --label need --kubernetes")
    elif fragments:
        lines = list(write_fragments(config, output_directory))
    else:
        lines = list(write_stack_configs(config, output_directory))
    for line in lines:
        print(line)
    for warning in config_warnings:
        print(f"Warning: {warning}")


def _override_kubernetes_config(config: Config, overrides: dict[str, Any]) -> Config:
    try:
        kubernetes_config = replace(config.stack.kubernetes, **overrides)
        return replace(config, stack=replace(config.stack, kubernetes=kubernetes_config))
    except ConfigValidationError as error:
        raise PayrateError(str(error)) from None


def _generate_manifests(config: Config, config_file: Path | None, output_directory: Path) -> list[Path | str]:
    """Returns the written paths, followed by the instructions for applying them."""
    # The operator drops a whole AlertmanagerConfig for one invalid receiver, and `kubectl apply` does not report it.
    check_receivers(config, config_file)
    return [*write_manifests(config, config_file, output_directory), format_next_steps(config, output_directory)]
