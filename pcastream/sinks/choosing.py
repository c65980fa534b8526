"""The writer that a path asks for, and what may be replaced."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from pcastream.disk.atomic import atomic_file
from pcastream.errors import ConflictError, OptionError, quoted
from pcastream.model.projection import Projection
from pcastream.sinks.header import MODEL_ATTRIBUTE, Header
from pcastream.sinks.npy import write_npy
from pcastream.sources.formats.zarr.metadata import is_group

_FILES = (".parquet", ".npy", ".csv", ".tsv")


def check_free(out: Path, *, overwrite: bool) -> None:
    if not os.path.lexists(out):
        return
    if not overwrite:
        raise ConflictError(f"{quoted(out.name)} exists. Give `overwrite` to replace it, or another path.")
    if not out.is_dir():
        return
    is_array = (out / ".zarray").exists() or ((out / "zarr.json").exists() and '"shape"' in _own_metadata(out))
    if out.suffix.lower() in _FILES or not (is_array or MODEL_ATTRIBUTE in _own_metadata(out)):
        raise ConflictError(
            f"{quoted(out.name)} is a folder that holds more than results. Remove it, or give another path."
        )


def _own_metadata(store: Path) -> str:
    found = next((path for path in (store / "zarr.json", store / ".zattrs") if path.is_file()), None)
    try:
        return json.dumps({**json.loads(found.read_bytes()), "consolidated_metadata": None}) if found else ""
    except (ValueError, TypeError):
        return ""


def write_projections(
    out: Path | BinaryIO, header: Header, projections: Iterable[Projection], *, overwrite: bool
) -> None:
    if not isinstance(out, Path):
        from pcastream.sinks.tables import write_csv

        write_csv(out, header.empty.table(), map(Projection.table, projections))
        return
    suffix = out.suffix.lower()
    if suffix not in _FILES and not (is_group(out.parent) or any(part.lower().endswith(".zarr") for part in out.parts)):
        raise OptionError(f"`out` must end in .zarr, {', '.join(_FILES)}, or lie inside a Zarr group.")
    if suffix == ".npy" and not header.empty.has_scores_only:
        raise OptionError("An NPY file holds scores alone. For `keep`, `diagnose` or `predict`, write another format.")
    check_free(out, overwrite=overwrite)
    if suffix not in _FILES:
        from pcastream.sinks.zarr_store import write_scores

        write_scores(out, header, projections)
        return
    with atomic_file(out, durable=False) as file:
        if suffix == ".npy":
            write_npy(file, header.empty.scores, projections)
        else:
            from pcastream.sinks import tables

            if suffix == ".parquet":
                tables.write_parquet(file, header, projections)
                return
            tables.write_csv(
                file, header.empty.table(), map(Projection.table, projections), "\t" if suffix == ".tsv" else ","
            )
        # These formats have no place for the id, so it lies beside them.
        with atomic_file(out.with_name(f"{out.name}.pcastream.json"), durable=False) as beside:
            beside.write(json.dumps({MODEL_ATTRIBUTE: header.model}).encode())
