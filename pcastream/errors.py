"""The exception tree. Each class has a stable `code`; each message names the cause and the cure."""

import importlib
import reprlib
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Every refusal by pcastream."""

    code = "error"


class InputError(Error, ValueError):
    """The caller can mend this by changing what they passed."""

    code = "invalid_input"


class OptionError(InputError):
    code = "invalid_option"


class DataError(InputError):
    code = "invalid_data"


class SourceError(InputError):
    code = "unreadable_source"


class SourceNotFoundError(SourceError):
    code = "source_not_found"


class ModelNotFoundError(InputError):
    code = "model_not_found"


class ModelFileError(InputError):
    code = "invalid_model_file"


class LimitError(InputError):
    code = "over_limit"


class AccessError(InputError):
    code = "forbidden_path"


class ConflictError(InputError):
    code = "conflict"


class SourceChangedError(Error):
    code = "source_changed"

    @classmethod
    def of(cls, name: str) -> "SourceChangedError":
        return cls(f"{quoted(name)} changed while it was read. Try again once the writer is done.")


class StorageError(Error):
    code = "storage_failed"


class UnavailableError(Error):
    """Something outside the process is absent: a scheduler, an endpoint, an optional package."""

    code = "unavailable"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"This needs {module.partition('.')[0]}. In a checkout of pcastream, run: pip install '.[{extra}]'"
        ) from error


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and short however large the value."""
    text = repr(str(value)[:100]) if isinstance(value, str) else reprlib.repr(value)
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def listed(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    shown = ", ".join(quoted(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
