"""The base class of the servers that tests start. A program that is not installed fails the test."""

import os
import subprocess

from tests.support.http_client import send_request
from tests.support.polling import wait_until

START_TIMEOUT_SECONDS = 90
STOP_TIMEOUT_SECONDS = 30


class ServerProcess:
    """Starts `command`, and waits until it is up. A subclass sets `url` or overrides `is_up`."""

    def __init__(self, command, log_file, env=None, cwd=None):
        assert command, "the program is not installed"
        self.command = [str(argument) for argument in command]
        self.log_file = log_file
        self.env = env or {}
        self.cwd = cwd
        self.start()

    def start(self):
        with self.log_file.open("ab") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, env=os.environ | self.env, cwd=self.cwd
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_up(), START_TIMEOUT_SECONDS)
            assert self.process.poll() is None, self.log_file.read_text()
        except BaseException:
            self.stop()
            raise

    def is_up(self):
        return send_request(f"{self.url}/-/ready").status == 200

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(STOP_TIMEOUT_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
