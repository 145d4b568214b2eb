"""Rewrites the fixtures from a release: python -m tests.support.released.capture PATH/TO/payrate"""

import argparse
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.released import CAPTURE_TIME, DAY
from tests.support.released.actions import run_actions
from tests.support.released.deployment import Deployment, restore_main_store
from tests.support.released.fixture_files import save_fixture
from tests.support.released.reads import run_reads
from tests.support.released.scenario import build_main_store
from tests.support.released.sensitive_scenario import build_sensitive_store
from tests.support.released.store_dump import dump_store


@contextmanager
def create_temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def capture_store(executable, fixture_name, config_name, build_store):
    with (
        create_temporary_directory() as directory,
        Deployment(executable, directory, config_name, CAPTURE_TIME - 40 * DAY) as deployment,
    ):
        build_store(deployment)
        deployment.stop_server()
        save_fixture(fixture_name, dump_store(deployment.redis.client))


def describe_release(executable):
    def read_output(*arguments):
        return subprocess.check_output([*executable, *arguments], text=True)

    commands = re.findall(r"^    (\S+)", read_output("--help"), re.MULTILINE)
    return {
        "version": read_output("--version").strip(),
        "json_commands": [name for name in commands if re.search(r"--format \S*json", read_output(name, "--help"))],
    }


def capture_outputs(executable):
    """Runs on the restored dump, exactly as the tests do."""
    with create_temporary_directory() as directory, restore_main_store(directory, executable) as deployment:
        deployment.start_server()
        for fixture_name, results in run_reads(deployment).items():
            save_fixture(fixture_name, results)
        results = run_actions(deployment)
    errors = [result["reply"] for result in results.values() if isinstance(result["reply"], str)]
    assert not errors, "\n".join(errors)
    save_fixture("actions", results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", type=Path, help="the payrate executable of the release")
    parser.add_argument("--keep-stores", action="store_true", help="capture only the outputs, on the present dumps")
    arguments = parser.parse_args()
    executable = [str(arguments.executable.absolute())]
    if not arguments.keep_stores:
        capture_store(executable, "store", "main.yml", build_main_store)
        capture_store(executable, "sensitive_store", "minimal.yml", build_sensitive_store)
    save_fixture("release", describe_release(executable))
    capture_outputs(executable)


if __name__ == "__main__":
    main()
