"""The reference pages list exactly what the code has, and every link in the manual leads somewhere."""

import dataclasses
import re
import types
import typing

import pytest

from exporter.cli.main import COMMANDS, create_app
from exporter.cli.tokens import DEFAULT_PARAMETER
from exporter.config.schema import Config
from exporter.config.sources import FieldSelector, Preset
from exporter.generate.rules import list_alert_names
from tests.support.paths import REPOSITORY_ROOT
from tests.support.routes import list_routes

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *DOCS_DIRECTORY.rglob("*.md")])
# These occur under many keys, so the reference describes their keys once.
REUSED_SECTIONS = (FieldSelector, Preset)
MAX_INTRODUCTION_WORDS = 3000


def read_reference(name):
    return (DOCS_DIRECTORY / "reference" / f"{name}.md").read_text()


def list_table_keys(text, pattern):
    """Returns the code in the first cell of each table row, where it matches `pattern`."""
    return set(re.findall(rf"(?m)^\| \[?`({pattern})`", text))


def iterate_config_keys(value_type, path):
    origin = typing.get_origin(value_type)
    arguments = typing.get_args(value_type)
    if isinstance(value_type, typing.TypeAliasType):
        yield from iterate_config_keys(value_type.__value__, path)
    elif origin in (types.UnionType, list, typing.Annotated):
        yield from iterate_config_keys(arguments[0], path)
    elif origin is dict:
        yield from iterate_config_keys(arguments[1], [*path, "NAME"])
    elif dataclasses.is_dataclass(value_type) and value_type not in REUSED_SECTIONS:
        field_types = typing.get_type_hints(value_type)
        for field in dataclasses.fields(value_type):
            field_path = [*path, "*_configs" if "suffix" in field.metadata else field.name.removesuffix("_")]
            yield ".".join([*path, "DIMENSION"] if "other_keys" in field.metadata else field_path)
            yield from iterate_config_keys(field_types[field.name], field_path)


def test_the_config_reference_lists_every_key():
    reference = read_reference("config")
    documented_keys = list_table_keys(reference, "[^`]+")
    section_keys = {key for key in documented_keys if key.endswith(".NAME") and key.count(".") == 1}
    assert documented_keys - section_keys == set(iterate_config_keys(Config, []))
    reused_keys = [field.name for section in REUSED_SECTIONS for field in dataclasses.fields(section)]
    assert [key for key in reused_keys if f"`{key}`" not in reference] == []


def list_flags(app):
    flags = set()
    if app.default_command:
        arguments = app.assemble_argument_collection(default_parameter=DEFAULT_PARAMETER)
        flags = {name for argument in arguments for name in argument.names if name.startswith("--")}
    return flags.union(*(list_flags(app[name]) for name in app if not name.startswith("-")))


@pytest.mark.parametrize("command_name", [command.name for command in COMMANDS])
def test_the_command_reference_lists_every_subcommand_and_flag(command_name):
    sections = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", read_reference("commands")))
    app = create_app()[command_name]
    title = f"payrate {command_name}"
    titles = {title, *(f"{title} {name}" for name in app if not name.startswith("-"))}
    assert {name for name in sections if f"{name} ".startswith(f"{title} ")} == titles

    text = "".join(sections[name] for name in ("Common flags", *titles))
    flags = list_flags(app)
    assert flags - set(re.findall(r"`(--[\w.-]+)`", text)) == set()
    assert list_table_keys(text, r"--[\w.-]+") - flags == {"--help"}


def test_the_api_reference_lists_every_route():
    paths = {
        (route.method, re.sub(r"\{(\w+)\}", lambda match: match[1].upper(), route.path)) for route in list_routes()
    }
    documented_routes = list_table_keys(read_reference("http-api"), r"(?:GET|POST) \S+")
    assert documented_routes == {f"{method} {path}" for method, path in paths}


def test_the_metrics_reference_lists_every_metric():
    source = "".join(file.read_text() for file in (REPOSITORY_ROOT / "exporter").rglob("*.py"))
    names = {f"payrate_{name}" for name in re.findall(r'MetricFamilyBuilder\(\s*"(\w+)"', source)}
    names.update(re.findall(r'Histogram(?:MetricFamily)?\(\s*"(\w+)"', source))
    assert list_table_keys(read_reference("metrics"), r"payrate_\w+") == names


def test_the_alerts_reference_lists_every_alert():
    alerts_without_a_rule = {"PageTest", "DailyReport"}
    documented_alerts = list_table_keys(read_reference("alerts"), r"[A-Z]\w+")
    assert documented_alerts == set(list_alert_names(Config())) | alerts_without_a_rule


def read_prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_a_target():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)\s:]+)\)", read_prose(page))]
    broken_links = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{page.name}: {link}")
    assert len(links) > 100
    assert broken_links == []


def test_the_introduction_is_short():
    pages = [REPOSITORY_ROOT / "README.md", DOCS_DIRECTORY / "getting-started.md", DOCS_DIRECTORY / "concepts.md"]
    assert sum(len(page.read_text().split()) for page in pages) < MAX_INTRODUCTION_WORDS
