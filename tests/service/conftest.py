import numpy as np
import pandas as pd
import pytest

from helpers import correlated, store
from serving import serving


@pytest.fixture(scope="session")
def table():
    frame = pd.DataFrame(correlated(150, 5), columns=["a", "b", "c", "d", "y"])
    return frame.assign(kind=np.repeat(["one", "two", "three"], 50))


@pytest.fixture(scope="session")
def server(tmp_path_factory, table):
    """Two workers, with the models `default` of x.zarr and `table` of table.csv. Tests use other names."""
    with serving(tmp_path_factory.mktemp("server"), workers=2, MAX_BODY="16MiB") as server:
        store(server.data / "x.zarr", table[list("abcd")])
        table.to_csv(server.data / "table.csv", index=False)
        server.answer("/fit", source="x.zarr", k=2)
        server.answer("/fit", source="table.csv", name="table", k=2, targets="y", label="kind")
        yield server
