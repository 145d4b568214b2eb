"""The markers that select tests by tier and by Redis topology. pyproject.toml describes each."""

import subprocess

import pytest

# These fixtures start a server, or stop the servers that a test starts.
SERVER_FIXTURES = {"redis", "exit_stack"}


def pytest_generate_tests(metafunc):
    """Applies `topologies`. A test that runs `payrate serve` is slow, and stays on a standalone Redis."""
    marker = metafunc.definition.get_closest_marker("topologies")
    if marker and "redis" in metafunc.fixturenames and "start_payrate" not in metafunc.fixturenames:
        parameters = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in marker.args]
        metafunc.parametrize("redis", parameters, indirect=True)


def pytest_itemcollected(item):
    if SERVER_FIXTURES.intersection(item.fixturenames):
        item.add_marker("integration")


def refuse_subprocess(_process, command, *_arguments, **_options):
    pytest.fail(f"a unit test must not start {command}; mark the test `integration`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keeps `make test-unit` independent of installed programs, in fixtures too."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("integration"):
            patch.setattr(subprocess.Popen, "__init__", refuse_subprocess)
        return (yield)
