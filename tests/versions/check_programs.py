"""Usage: python -m tests.versions.check_programs PREFIX NAME...

Prints the version of each named program as the tests resolve it, and fails if one is outside the PREFIX directory.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import aiormq

from exporter.generate.command_lines import build_alertmanager_command, build_prometheus_command
from tests.support.broker_servers import Epmd, RabbitMQ, find_rabbitmq_server

COMMAND_BUILDERS = {"prometheus": build_prometheus_command, "alertmanager": build_alertmanager_command}
# These have no --version. The broker's handshake reports Erlang's version.
PROGRAMS_WITHOUT_VERSION_FLAG = {"erl", "epmd", "vmalert-tool"}


def find_program(name):
    if name == "rabbitmq-server":
        return find_rabbitmq_server()
    if build_command := COMMAND_BUILDERS.get(name):
        command = build_command(Path(), 0)
        return command[0] if command else None
    return shutil.which(name)


async def fetch_broker_version(url):
    connection = await aiormq.connect(url)
    try:
        return "{product} {version} on {platform}".format_map(connection.server_properties)
    finally:
        await connection.close()


def read_version(name, program):
    if name == "rabbitmq-server":
        with (
            tempfile.TemporaryDirectory() as directory,
            Epmd(Path(directory)) as epmd,
            RabbitMQ(Path(directory), epmd) as broker,
        ):
            return asyncio.run(fetch_broker_version(broker.url))
    result = subprocess.run([program, "--version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{program} does not run on this machine: {result.stdout.strip()}")
    # Debian builds VictoriaMetrics without a version string. .ci/test-versions prints the package's version.
    return result.stdout.partition("\n")[0] or program


def check_programs(prefix, names):
    for name in names:
        program = find_program(name)
        if not program or not Path(program).resolve().is_relative_to(prefix.resolve()):
            sys.exit(f"{name} resolves to {program}; expected a program under {prefix}")
        if name not in PROGRAMS_WITHOUT_VERSION_FLAG:
            print(f"{name}: {read_version(name, program)}")


if __name__ == "__main__":
    check_programs(Path(sys.argv[1]), sys.argv[2:])
