"""The peak resident memory of a process, as Linux reports it."""

import re
from pathlib import Path

KIB = 2**10
MIB = 2**20
# The value for /proc/PID/clear_refs that resets the peak.
RESET_PEAK_COMMAND = "5"


def get_peak_memory(process_id):
    """Returns bytes."""
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * KIB


def reset_peak_memory(process_id):
    Path(f"/proc/{process_id}/clear_refs").write_text(RESET_PEAK_COMMAND)
