"""Captures what a release stores and prints, and replays the same inputs on the present code.

Nothing here imports payrate: it is driven through its command line and its HTTP API alone.
"""

from tests.support.paths import FIXTURES_DIRECTORY

FIXTURE_DIRECTORY = FIXTURES_DIRECTORY / "released"
CONFIG_DIRECTORY = FIXTURE_DIRECTORY / "config"

MINUTE = 60
HOUR = 3600
DAY = 86400
# Redis's time when the stores were dumped: Wednesday 2026-11-18 10:30:20 in Asia/Shanghai.
CAPTURE_TIME = 1794969020
