"""The most that one request may hold, beside `MAX_BODY`. docs/service.md states them."""

from pcastream.errors import LimitError

MOST_ROWS = 1_000_000
MOST_CELLS = 1 << 25
MOST_COLUMNS = 1 << 21
MOST_COLUMNS_FITTED = 8192
DEEPEST = 8

_CURE = "Send fewer at a time, or give a `source`."


def check_size(rows: int, width: int = 1) -> None:
    if rows > MOST_ROWS:
        raise LimitError(f"A request may hold {MOST_ROWS:,} rows, and this has more. {_CURE}")
    if width > MOST_COLUMNS:
        raise LimitError(f"A row may have {MOST_COLUMNS:,} values here, and this has more. Send NPY, or use Python.")
    if rows * width > MOST_CELLS:
        raise LimitError(f"{rows:,} rows of {width:,} values are past the limit of {MOST_CELLS:,} values. {_CURE}")


def check_results(rows: int, values: int) -> None:
    check_size(rows)
    if values > MOST_CELLS:
        raise LimitError(
            f"The answer would have {values:,} values, past the limit of {MOST_CELLS:,}. "
            "Send fewer rows at a time, ask for a diagnosis as CSV, which has no contributions, or use /project/bulk."
        )


def check_fitted_width(width: int) -> None:
    if width > MOST_COLUMNS_FITTED:
        raise LimitError(
            f"Rows in a request may have {MOST_COLUMNS_FITTED:,} columns to fit, and these have {width:,}. "
            "Give a `source`."
        )
