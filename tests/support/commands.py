"""Runs payrate's commands, and other programs, to completion."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

PAYRATE_COMMAND = [sys.executable, "-m", "exporter"]
COMMAND_TIMEOUT_SECONDS = 120


def run_payrate(*arguments, env=None, timeout=COMMAND_TIMEOUT_SECONDS, **options):
    """Returns the CompletedProcess. `env` is added to this process's environment. `options` go to subprocess.run."""
    command = [str(argument) for argument in (*PAYRATE_COMMAND, *arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=timeout, **options)


def run_program(*command):
    """Returns the standard output, and fails the test if the exit status is not 0."""
    result = subprocess.run([str(argument) for argument in command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@contextmanager
def create_state_directory():
    """Yields the environment for an embedded Redis. pytest's temporary paths can be too long for a Unix socket."""
    with tempfile.TemporaryDirectory() as directory:
        yield {"XDG_STATE_HOME": directory}
