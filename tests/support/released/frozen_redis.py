"""A Redis whose clock is set by the test. payrate takes its time from Redis, so this sets payrate's time too."""

import shutil
import subprocess
from datetime import UTC, datetime

import redis

from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess


def find_libfaketime():
    assert shutil.which("faketime"), "faketime is not installed; run .ci/install faketime"
    return subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True).strip()


class FrozenRedis(ServerProcess):
    def __init__(self, directory, timestamp):
        port = find_free_port()
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis("127.0.0.1", port, decode_responses=True, protocol=2, retry=None, socket_timeout=30)
        self._clock_file = directory / "redis-clock"
        self._write_clock_file(timestamp)
        environment = {
            # Debian's Redis takes malloc from a shared jemalloc, which reads the clock while libfaketime initializes,
            # and deadlocks. Preloading libc makes Redis use libc's malloc.
            "LD_PRELOAD": f"{find_libfaketime()} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(self._clock_file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "TZ": "UTC",
        }
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", directory]
        super().__init__(command, directory / "redis.log", environment)

    def is_up(self):
        return self.get_time()

    def get_time(self):
        return self.client.time()[0]

    def set_time(self, timestamp):
        self._write_clock_file(timestamp)
        # Valkey caches the wall clock for a millisecond.
        wait_until(lambda: self.get_time() == timestamp)

    def _write_clock_file(self, timestamp):
        # Redis reads the file at any moment, so it is replaced atomically.
        temporary_file = self._clock_file.with_suffix(".tmp")
        temporary_file.write_text(f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S}\n")
        temporary_file.replace(self._clock_file)
