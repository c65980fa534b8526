"""Where the observations and the variables lie: several axes, several fields, and shards that differ."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pcastream
from helpers import assert_close, assert_fits, cli, correlated, refused, store, tolerates

pytestmark = [pytest.mark.usefixtures("here"), tolerates("Cells left out", "Eigenvalues", "Left out")]
TIMES = pd.date_range("2000-01-01", periods=20)


@given(st.permutations(range(4)), st.integers(2, 3), st.tuples(*[st.integers(1, 5)] * 4), st.booleans())
def test_any_axes_of_any_chunks(order, count, chunks, lazy):
    x = correlated(60, 6).reshape(4, 5, 3, 6)
    rows = x.transpose([*order[:count], *sorted(order[count:])]).reshape(
        np.prod([x.shape[i] for i in order[:count]]), -1
    )
    source, w = da.from_array(x, chunks) if lazy else store("x.zarr", x, chunks), np.linspace(1, 2, len(rows))
    assert_fits(pcastream.fit(source, dim=order[:count], weights=w), rows, weights=w)


def ensemble():
    values = correlated(60, 6).reshape(3, 20, 2, 3)
    coords = {"member": ["a", "b", "c"], "time": TIMES, "lat": [0.0, 60], "w": ("member", [1.0, 2, 4])}
    return xr.DataArray(values, coords, ("member", "time", "lat", "lon"), "t").transpose("lat", "member", "time", "lon")


def test_members_and_times_with_their_coordinates():
    (field := ensemble()).to_netcdf("x.nc")
    rows = field.transpose("member", "time", ...).to_numpy().reshape(60, 6)
    for source in (field, field.chunk(time=7), "x.nc"):
        model = pcastream.fit(source, dim="member,time", weights="w", label="member")
        assert_fits(model, rows, weights=np.repeat([1, 2, 4], 20))
        assert model.maps.dims == ("component", "lat", "lon")
    for dim in ("member,typo", "member,1"):
        with refused("has the axes 'lat', 'member'"):
            pcastream.fit("x.nc", dim=dim)


def two_fields():
    x = correlated(20, 11)
    x[:, 0] = np.nan
    fields = {"sst": (("time", "lat", "lon"), x[:, :6].reshape(20, 2, 3)), "z": (("y", "time"), x[:, 6:].T)}
    coords = {"time": TIMES, "lat": [0.0, 60], "lon": [1, 2, 3], "y": ("y", [60] * 5, {"units": "degrees_north"})}
    return xr.Dataset(fields | {"other": ("level", [1.0, 2])}, coords), x


def test_fields_side_by_side():
    data, x = two_fields()
    data.to_netcdf("x.nc"), data.to_zarr("x.zarr")
    weights = np.sqrt([1, 1, *[0.5] * 8])
    for source in (data, data.chunk(time=6), "x.nc", "x.zarr"):
        model = pcastream.fit(source, variables="sst,z", dim="time", column_weights="coslat", k=2)
        assert_fits(model, x[:, 1:], column_weights=weights)
        for options in ({}, {"variables": ["z", "sst"]}):
            assert_close(np.asarray(model.project(source, **options)), model.project(x))
    model.save("m.npz")
    assert_fits(pcastream.load("m.npz").update("x.nc"), np.vstack([x, x])[:, 1:], column_weights=weights)
    cli("import", "x.nc", "imported.zarr", "--variables", "sst,z", "--dim", "time")
    assert_close(model.project("imported.zarr"), model.project(x))
    assert pcastream.merge([model, model.update("imported.zarr")]).n == 60
    with refused("coordinate 'lat' differs"):
        model.project(data.isel(lat=[1, 0]))


def test_fields_that_do_not_go_together():
    data, _ = two_fields()
    data.assign(z=data.z.where(data.time != TIMES[3])).to_netcdf("x.nc")
    with refused("row 3 of .*column 'z y=60'"):
        pcastream.fit("x.nc", variables="sst,z", dim="time")
    for options, message in (({"variables": "sst,other"}, "other observations"), ({"variables": "a"}, "no array 'a'")):
        with refused(message):
            pcastream.fit("x.nc", **options)
    with refused("Use `columns`"):
        pcastream.fit(np.eye(3), variables="a")
