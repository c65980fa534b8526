"""Climate fields, in xarray and in Zarr."""

import numpy as np
import pytest
import xarray as xr
from eofs.examples import example_data_path
from eofs.xarray import Eof

import pcastream
from helpers import assert_close, assert_fits, cli, correlated, refused, tolerates


@pytest.fixture
def field():
    values = correlated(48, 20, offset=290).reshape(48, 4, 5)
    values[:, 1, 2:] = np.nan
    coords = {"time": xr.date_range("2000", periods=48, freq="MS"), "lat": [-60, -20, 20, 60.0], "lon": np.arange(5.0)}
    return xr.DataArray(values, coords, name="sst")


def sea(field):
    return field.stack(cell=("lat", "lon")).dropna("cell", how="all").to_numpy()


@tolerates("Cells left out", "Eigenvalues")
def test_it_agrees_with_eofs_on_sea_surface_temperatures(here):
    sst = xr.open_dataset(example_data_path("sst_ndjfm_anom.nc"))["sst"]
    peer = Eof(sst, weights=np.sqrt(np.cos(np.deg2rad(sst.latitude.to_numpy().astype(float))))[:, None])
    sst.to_zarr("ocean.zarr")
    for source in (sst, "ocean.zarr/sst"):
        model = pcastream.fit(source, k=3, column_weights="coslat")
        assert_close(model.eigenvalues[:20], peer.eigenvalues()[:20])
        assert_close(model.scree().pve[:20], peer.varianceFraction()[:20])
        assert_close(np.abs(model.maps), np.abs(peer.eofs(neofs=3)))
        assert_close(np.abs(model.project(source)), np.abs(peer.pcs(npcs=3)))
        assert np.array_equal(model.maps.latitude, sst.latitude)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "packing",
    [
        {"dtype": "i2", "scale_factor": 0.001, "add_offset": 290.0, "_FillValue": -32768},
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "f8", "missing_value": -999.0, "_FillValue": -999.0},
    ],
)
def test_packing_and_fill_values_are_decoded(field, packing, version, here):
    field.to_zarr("ocean.zarr", zarr_format=version, encoding={"sst": packing | {"chunks": (10, 3, 3)}})
    expected = sea(xr.open_zarr("ocean.zarr").sst)
    for source in ("ocean.zarr/sst", xr.open_zarr("ocean.zarr", mask_and_scale=False).sst):
        with pytest.warns(UserWarning, match="such as land: 3"):
            assert_fits(pcastream.fit(source), expected)


@tolerates("Cells left out")
def test_time_that_is_not_first_needs_dim(field, here):
    (turned := field.transpose("lat", "time", "lon")).to_zarr("ocean.zarr")
    for source in (turned, turned.chunk(time=7), "ocean.zarr/sst"):
        with refused("`dim` 'time'"):
            pcastream.fit(source)
        assert_fits(model := pcastream.fit(source, dim="time"), sea(field))
    assert_close(model.project(field.transpose("lon", "lat", "time")), model.project(field))
    with refused("'lat' differs"):
        model.project(field.isel(lat=slice(None, None, -1)))


@tolerates("Cells left out", "Rows dropped")
def test_land_goes_before_missing_applies(field):
    field[0, 0, 0] = field[:30, 3, 3] = np.nan
    for source in (field, field.chunk(time=5)):
        with refused("row 0"):
            pcastream.fit(source)
        assert_fits(pcastream.fit(source, missing="drop"), sea(field)[30:])


@tolerates("Rows dropped")
def test_a_cell_that_starts_late_is_not_land(here):
    x = correlated(90_000, 4)
    x[:70_000, 1] = np.nan
    xr.DataArray(x.reshape(-1, 2, 2), dims=("time", "y", "x"), name="v").chunk(time=5000).to_zarr("f.zarr")
    assert_fits(pcastream.fit("f.zarr/v", missing="drop"), x[70_000:])


@tolerates("Cells left out")
def test_a_lazy_field_projects_lazily_with_its_times(field):
    model = pcastream.fit(field, k=2)
    scores = model.project(field.chunk(time=10))
    assert scores.chunks is not None
    assert scores.time.equals(field.time)
    assert_close(scores, model.project(sea(field)))


def test_scores_and_maps_open_in_xarray(field, here):
    field.to_zarr("ocean.zarr")
    answer, model = cli("fit", "ocean.zarr/sst", "--k", 2), pcastream.Workspace().model()
    cli("project", "ocean.zarr/sst", "--out", "scores.zarr")
    cli("models", "export", "maps.zarr")
    scores = xr.open_zarr("scores.zarr", consolidated=False)
    assert np.array_equal(scores.time, field.time)
    assert scores.attrs["pcastream_model"] == answer["model"]
    assert_close(scores.scores, model.project(field))
    assert xr.open_zarr("maps.zarr").maps.equals(model.maps)
    assert np.isnan(model.maps[:, 1, 2:]).all()


def test_a_changed_latitude_is_noticed(field, here):
    field.to_zarr("ocean.zarr")
    first = cli("fit", "ocean.zarr/sst", "--column-weights", "coslat")
    xr.Dataset(coords={"lat": [-10, 0, 10, 20.0]}).to_zarr("ocean.zarr", mode="a")
    assert cli("fit", "ocean.zarr/sst", "--column-weights", "coslat")["model"] != first["model"]


def test_masks_and_weights_go_by_their_labels(field, here):
    mask = (field.lon < 2) & (field.lat > 0)
    xr.Dataset({"sst": field, "mask": mask.astype("i1")}).to_zarr("ocean.zarr")
    for source, columns in ((field, mask), ("ocean.zarr/sst", mask), ("ocean.zarr/sst", "ocean.zarr/mask")):
        assert_fits(pcastream.Workspace().fit(source, columns=columns).model, sea(field[:, 2:, :2]))
    with refused("'lat' of `column_weights` differs"):
        pcastream.fit(field, column_weights=np.abs(field.lat + 5)[::-1])


@tolerates("Cells left out")
def test_renamed_axes_must_have_the_same_coordinates(field):
    model, renamed = pcastream.fit(field, k=2), field.rename(lat="latitude", lon="longitude")
    assert_close(model.project(renamed), model.project(field))
    with refused("'lat' differs"):
        model.project(renamed[:, ::-1])


@tolerates("Cells left out")
def test_a_stacked_field(field):
    assert_fits(pcastream.fit(field.stack(cell=("lat", "lon"))), sea(field))


def test_a_gap_is_placed_by_its_coordinates(field):
    field[5, 2, 1] = np.nan
    with refused("row 5, column 'lat=20.0 lon=1.0'"):
        pcastream.fit(field)


def test_months_that_xarray_appends_are_all_that_is_read(field, here):
    field[:36].chunk(time=12).to_zarr("ocean.zarr")
    cli("fit", "ocean.zarr/sst")
    field[36:].to_zarr("ocean.zarr", append_dim="time")
    assert cli("fit", "ocean.zarr/sst")["rows_read"] == 12
    assert_fits(pcastream.Workspace().model(), sea(field))


@tolerates("Cells left out", "Rows dropped")
def test_weights_beside_a_field_are_decoded_and_remembered(field, here):
    w = np.r_[np.nan, np.linspace(1, 3, 47)]
    weighted = field.assign_coords(w=("time", w))
    weighted[:30].to_zarr("ocean.zarr", encoding={"w": {"_FillValue": 9999.0}})
    model = pcastream.fit("ocean.zarr/sst", weights="w", missing="drop")
    assert_fits(model.update(weighted[30:]), sea(field)[1:], weights=w[1:])
    with refused("weighted by column 'w'"):
        model.update(field[30:])
    with refused("'lat'"):
        pcastream.fit(field[:4], weights="lat")
