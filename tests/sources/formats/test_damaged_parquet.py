"""Footers on which pyarrow would abort the process. They are tried in another, so that a failure is only a test's."""

import io
import struct
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from serving import refusal, serving

FIT_EACH = """
import pathlib, warnings, pcastream
warnings.simplefilter("ignore")
whole = pathlib.Path("whole.parquet").read_bytes()
for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 8):
    pathlib.Path("x.parquet").write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
    try:
        pcastream.fit("x.parquet")
    except pcastream.Error as error:
        print(error)
"""


def test_a_bit_that_is_flipped_anywhere_in_the_footer(here, rng):
    x = rng.standard_normal((50, 3))
    pq.write_table(pa.table({"v": x.tolist(), "a": x[:, 0]}), "whole.parquet", store_schema=False)
    errors = subprocess.check_output([sys.executable, "-c", FIT_EACH], text=True)
    assert "'x.parquet' is damaged, or is not Parquet: 'a column has two types" in errors


def test_an_upload_whose_statistics_are_cut_short(tmp_path):
    def upload(data):
        return server.post("/fit", files={"file": ("x.parquet", data)})

    table = pa.table({"a": [1.0, 4], "empty": pa.nulls(2, pa.float64()), "b": [1.5, 2.5]})
    pq.write_table(table, file := io.BytesIO())
    whole = file.getvalue()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    footer = whole[start:-8].replace(b"\x08" + struct.pack("<d", 2.5), b"\x02ab")
    with serving(tmp_path) as server:
        refusal(upload(whole[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1"), 422, "is damaged")
        assert upload(whole).json()["columns"] == ["a", "b"]
