"""Files and folders that are not read. As text or as shards they would give nonsense, so each gets a refusal."""

import re

from pcastream.errors import SourceError, quoted
from pcastream.sources.storage.location import Location

_XARRAY = "Open it with xarray and fit that in Python, or write it as Zarr"
_ARROW = "Open it with pyarrow and fit that in Python, or write it as Parquet"
_SAVE = "Save its matrix as NPY, Parquet or CSV"
_UNPACK = "Unpack it, or compress it with gzip"

# What it is, its first bytes, its suffixes if those are all that tell a binary file of it, and the way in.
_FILES: tuple[tuple[str, tuple[bytes, ...], tuple[str, ...], str], ...] = (
    (
        "a zip archive, such as .xlsx, .npz or .pt",
        (b"PK\x03\x04",),
        (),
        "Unpack it, or save its matrix as NPY, Parquet or CSV",
    ),
    ("an Excel workbook", (b"\xd0\xcf\x11\xe0",), (), "Save its sheet as CSV"),
    ("HDF5, such as .h5ad or NetCDF", (b"\x89HDF",), (), f"{_XARRAY}. For .h5ad, use `adata.write_zarr`"),
    ("NetCDF", (b"CDF\x01", b"CDF\x02", b"CDF\x05"), (), _XARRAY),
    ("GRIB", (), (".grib", ".grb", ".grib2", ".grb2"), _XARRAY),
    (
        "a MATLAB file",
        (b"MATLAB 5.0", b"MATLAB 7.3"),
        (".mat",),
        "Load it with `scipy.io.loadmat`, and fit its matrix in Python",
    ),
    ("a Matrix Market file", (b"%%MatrixMarket",), (), "Load it with `scipy.io.mmread`, and fit that in Python"),
    ("an Arrow or Feather file", (b"ARROW1", b"FEA1\0", b"\xff\xff\xff\xff"), (".arrow", ".feather"), _ARROW),
    ("ORC", (), (".orc",), _ARROW),
    ("Avro", (b"Obj\x01",), (), "Write it as Parquet"),
    ("an R data file", (b"RDX2\n", b"RDX3\n", b"X\n\0\0"), (".rds", ".rda", ".rdata"), "Write it with `write.csv`"),
    (
        "a file of SPSS, Stata or SAS",
        (b"$FL2", b"<stata_dta>"),
        (".dta", ".sas7bdat"),
        "Load it with pandas, and fit that in Python",
    ),
    ("a pickle", (b"\x80\x02", b"\x80\x03", b"\x80\x04\x95", b"\x80\x05\x95"), (), _SAVE),
    ("an SQLite database", (b"SQLite format 3",), (), "Export its table as CSV"),
    ("a file of vectors or tensors", (), (".safetensors", ".fvecs", ".ivecs", ".bvecs"), _SAVE),
    ("an image or a PDF", (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"%PDF-"), (), _SAVE),
    ("compressed with bzip2", tuple(b"BZh%d1AY" % level for level in range(1, 10)), (), _UNPACK),
    ("compressed with xz", (b"\xfd7zXZ",), (), _UNPACK),
    ("compressed with zstd", (b"\x28\xb5\x2f\xfd",), (), _UNPACK),
    ("a compressed NPY or Parquet file", (b"\x93NUMPY", b"PAR1\x15"), (), "Unpack it"),
    ("a tar archive", (), (".tar", ".tgz"), "Unpack it"),
)
_JSON = re.compile(rb'\s*(\[\s*[-\d\[{]|\{\s*")')
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1e]")

# The entry that marks a folder as a table whose log says which of its files count.
_LOGS = {
    "_delta_log": "Delta",
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark streaming",
    "_versions": "Lance",
    "metadata": "Iceberg",
    "snapshot": "Paimon",
}


def refuse_unless_text(name: str, head: bytes) -> None:
    """`head` is the file's first bytes, after any gzip is undone."""
    is_utf16_or_32 = head.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"))
    is_binary = not is_utf16_or_32 and (b"\0\0\0\0" in head or len(set(_CONTROL.findall(head))) > 3)
    bare = name.lower().removesuffix(".gz")
    for what, magic, suffixes, way_in in _FILES:
        if head.startswith(magic) or (is_binary and bare.endswith(suffixes)):
            raise SourceError(f"{quoted(name)} is {what}, which is not read. {way_in}.")
    if bare.endswith((".json", ".jsonl", ".ndjson")) and _JSON.match(head):
        raise SourceError(f"{quoted(name)} is JSON, which is not read. Load it with pandas, and fit that in Python.")
    if is_binary:
        raise SourceError(f"{quoted(name)} is a binary file of a format that is not read. {_SAVE}.")


def logged_table(folder: Location, children: list[str]) -> str | None:
    """The kind of table that a folder is, if it has a log."""
    for marker in _LOGS.keys() & set(children):
        # These two names are common, so their contents must agree.
        pattern = {"metadata": r".*\.metadata\.json", "snapshot": r"snapshot-\d+"}.get(marker)
        if not pattern or any(re.fullmatch(pattern, name) for name in (folder / marker).children()):
            return _LOGS[marker]
    return None
