"""Prints what happens in the demo."""

import time


def print_message(text: str) -> None:
    """Prefixes `text` with the time, and aligns its further lines with the first."""
    prefix = f"{time.strftime('%X')}  "
    print(prefix + text.replace("\n", "\n" + " " * len(prefix)), flush=True)
