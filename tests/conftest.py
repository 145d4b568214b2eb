"""The fixtures that every tier can use."""

import os
from contextlib import ExitStack, closing
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.broker_servers import Epmd, RabbitMQ
from tests.support.harness import PipelineHarness, load_config_text
from tests.support.servers import Payrate
from tests.support.topologies import TOPOLOGY_FACTORIES

pytest_plugins = ["tests.support.markers"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
    phases=set(Phase) - {Phase.explain},  # this phase runs git, and a unit test must not start a process
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Hides the user's PAYRATE_ variables and embedded Redis from the tests."""
    variable_names = [name for name in os.environ if name.startswith("PAYRATE_")]
    with pytest.MonkeyPatch.context() as patch:
        for name in variable_names:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def get_shared_topology(tmp_path_factory):
    """A function that starts each topology on first use, for the rest of the session."""
    with ExitStack() as session_stack:

        @cache
        def start_topology(name):
            return session_stack.enter_context(TOPOLOGY_FACTORIES[name](tmp_path_factory.mktemp(name)))

        yield start_topology


@pytest.fixture
def redis(get_shared_topology, request):
    """An empty, shared Redis. A test that stops or reconfigures Redis must start another."""
    topology = get_shared_topology(getattr(request, "param", "standalone"))
    topology.client.flushall()
    return topology


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rabbitmq")
    with Epmd(directory) as epmd, RabbitMQ(directory, epmd) as server:
        yield server


@pytest.fixture
def exit_stack():
    """An ExitStack that is closed when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_harness(redis, tmp_path, exit_stack):
    """A function that creates a PipelineHarness on `redis`, from the YAML text `config`."""

    def create_harness(config=""):
        return exit_stack.enter_context(closing(PipelineHarness(redis.url, load_config_text(config, tmp_path))))

    return create_harness


@pytest.fixture
def harness(make_harness):
    return make_harness()


@pytest.fixture
def start_payrate(redis, tmp_path, exit_stack):
    """A function that starts `payrate serve` until the test ends. It takes the arguments of Payrate."""

    def start_server(config=None, redis_url=redis.url, **options):
        return exit_stack.enter_context(Payrate(tmp_path, redis_url, config, **options))

    return start_server
