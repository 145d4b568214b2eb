"""Log lines in Prometheus's two formats."""

import json
import logging
from datetime import UTC, datetime


class _LogFormatter(logging.Formatter):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._log_format = log_format

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower().replace("warning", "warn")
        message = super().format(record)
        if self._log_format == "json":
            return json.dumps({"time": timestamp, "level": level, "msg": message}, ensure_ascii=False)
        return f"time={timestamp} level={level} msg={json.dumps(message, ensure_ascii=False)}"


def configure_logging(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(log_format))
    # Libraries stay at WARNING, because their debug lines can contain URLs with passwords.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("exporter").setLevel(level.upper())
