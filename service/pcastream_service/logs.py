"""The log: one JSON object on each line of standard error."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("pcastream")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        return json.dumps(line | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": f"{__name__}.JsonLines"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"pcastream": {"level": "INFO"}, "uvicorn": {"level": "INFO"}},
}


def warn(message: str, **fields: Any) -> None:
    _logger.warning(message, extra={"fields": fields})


def log(message: str, error: BaseException | None = None, **fields: Any) -> None:
    _logger.log(logging.ERROR if error else logging.INFO, message, exc_info=error, extra={"fields": fields})
