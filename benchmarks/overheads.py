"""Work whose time should not go into its form: wide tables, one row in a frame, an update, and many names."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import csv, parquet

import pcastream
from benchmarks import data, shapes
from benchmarks.timing import Bench, table
from pcastream.workspace.names import Pointer, _file_name


def _ms(work: Callable[[], Any]) -> float:
    return 1000 * min(shapes.best(work)[0] for _ in range(2))


def _wide_tables(folder: Path) -> None:
    rows = []
    for n in (24, 200):
        frame = pd.DataFrame(x := shapes.dense(n, 20_000)).add_prefix("gene")
        text = data.made(folder / f"genes{n}.csv", partial(frame.to_csv, index=False, float_format="%.6f"))
        columns = data.made(folder / f"genes{n}.parquet", frame.to_parquet)
        rows.append([n, "array", _ms(partial(pcastream.fit, x, k=5)), "", ""])
        rows.append([n, "DataFrame", _ms(partial(pcastream.fit, frame, k=5)), "", ""])
        for path, *readers in ((text, pd.read_csv, csv.read_csv), (columns, pd.read_parquet, parquet.read_table)):
            reads = (_ms(partial(read, path)) for read in readers)
            rows.append([n, path.suffix[1:], _ms(partial(pcastream.fit, path, k=5)), *reads])
    table("Tables of 20,000 columns, in ms", ["rows", "", "fit", "pandas' read", "Arrow's read"], rows)


def _cached_fits(folder: Path) -> list[list]:
    np.save(folder / "x.npy", data.matrix(20_000, 64))
    fit = partial(pcastream.Workspace(folder).fit, folder / "x.npy")
    model = fit().model
    alone = _ms(fit)
    for name in map("name{}".format, range(10_000)):
        (folder / "names" / _file_name(name)).write_text(json.dumps(asdict(Pointer(name, model.id))) + "\n")
    return [["A cached fit", alone], ["The same among 10,000 names", _ms(fit)]]


def suite(bench: Bench) -> None:
    _wide_tables(bench.folder)
    frame = pd.DataFrame(data.matrix(1000, 384)).add_prefix("c")
    named, large = pcastream.fit(frame, k=32), pcastream.fit((x := data.matrix(5000, 1536))[256:], k=32)
    rows = [
        ["One row of 384 as an array", _ms(partial(named.project, frame[:1].to_numpy()))],
        ["The same as a DataFrame", _ms(partial(named.project, frame[:1]))],
        ["An update of 256 × 1,536 at k = 32", _ms(partial(large.update, x[:256]))],
        ["The same, and then every eigenvalue", _ms(lambda: large.update(x[:256]).eigenvalues)],
        ["The whole decomposition of 1,536 × 1,536", _ms(partial(np.linalg.eigh, large.sum_xx))],
    ]
    with TemporaryDirectory(dir=bench.folder) as folder:
        table("Small operations", ["", "ms"], rows + _cached_fits(Path(folder)))
