"""What is cached is never read again, and what changed is always noticed."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zarr

import pcastream
from helpers import assert_close, assert_fits, cli, correlated, long_store, repeated_eigenvalues, store, tolerates
from pcastream.sources.formats.zarr.array import ZarrArray
from serving import PCASTREAM, process, until

X = correlated(1050, 4)
pytestmark = pytest.mark.usefixtures("here")


def fit(source="x.zarr", **options):
    return pcastream.Workspace().fit(source, **options)


def test_a_second_fit_reads_and_decomposes_nothing(monkeypatch, opened_chunks):
    first = fit(store("x.zarr", X))
    assert (first.cached, first.rows_read) == (False, 1050)
    assert opened_chunks
    opened_chunks.clear()
    with monkeypatch.context() as patch:
        patch.delattr(np.linalg, "eigh")
        again = fit(threads=1, memory="1GiB")
        assert (again.cached, again.rows_read, again.model) == (True, 0, first.model)
        assert fit(k=2).model.k == 2
    for options in ({"scale": True}, {"center": False}, {"column_weights": [1, 2, 3, 4]}):
        assert_fits(fit(**options).model, X, **options)
    assert opened_chunks == []


def test_a_rewrite_of_the_same_size_and_time_is_noticed():
    fit(store("x.zarr", X, compressors=None))
    before = (chunk := Path("x.zarr/c/1/0")).stat()
    chunk.write_bytes(bytes(before.st_size))
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_fits(fit().model, zarr.open_array("x.zarr")[:])


@tolerates("Missing values filled", "Rows dropped")
def test_options_that_give_other_sums_share_no_entry():
    np.save("w.npy", np.arange(1050.0)), store("x.zarr", np.round(X).reshape(1050, 4))
    choices = [
        {},
        {"columns": "0,1"},
        {"columns": [1, 2]},
        {"exclude": 0},
        {"dim": 1},
        {"missing": "drop", "na": 3},
        {"missing": "mean", "na": 3},
        {"missing": "mean", "na": 2},
        {"weights": "w.npy"},
        {"weights": np.ones(1050)},
        {"weights": np.arange(1050) % 2},
        {"half_life": 50},
        {"targets": [3]},
        {"precision": "fast"},
        {"method": "iterative", "k": 1},
    ]
    for options in choices:
        assert not (found := fit(**options)).cached, options
        assert found.model == pcastream.fit("x.zarr", **options)
    assert all(fit(**options).cached for options in choices)
    np.save("w.npy", weights := np.arange(1050.0)[::-1])
    assert_fits(fit(weights="w.npy").model, np.round(X), weights=weights)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-30], lambda data: data[:700] + data[701:]])
def test_damaged_entries_are_made_again(damage, home):
    expected = fit(store("x.zarr", X)).model
    for path in [*(home / "cache").iterdir(), *(home / "models").iterdir()]:
        path.write_bytes(damage(path.read_bytes()))
    assert fit().model == pcastream.Workspace().model() == expected
    assert fit().cached


def test_moving_a_name_to_another_source_warns():
    first = fit(store("x.zarr", X))
    assert fit(scale=True).warnings == []
    fit()
    assert first.model.id in fit(store("y.zarr", 2 * X)).warnings[0]


def test_the_budget_drops_only_what_has_no_name(home, monkeypatch):
    monkeypatch.setenv("PCASTREAM_CACHE_SIZE", "40KB")
    named = fit(X, name="kept").model
    for i in range(30):
        fit(store(f"{i}.zarr", X[i : i + 50]))
    files = [path for folder in ("cache", "models") for path in (home / folder).iterdir()]
    assert sum(path.stat().st_size for path in files) < 40_000 + 60_000  # the named models and their samples
    assert pcastream.Workspace().model("kept") == named
    assert pcastream.Workspace().model("kept").plot_scores()


@pytest.mark.parametrize(("layout", "band"), [({}, 100), ({"shards": (400, 4)}, 400), ({"zarr_format": 2}, 100)])
@pytest.mark.parametrize("options", [{}, {"half_life": 300}])
def test_an_append_reads_the_new_rows_and_at_most_one_band(layout, band, options):
    fit(store("x.zarr", X[:450], (100, 2), **layout), **options)
    for start, stop in ((450, 460), (460, 800), (800, 1050)):
        zarr.open_array("x.zarr").append(X[start:stop])
        found = fit(**options)
        assert found.rows_read == stop - start // band * band
        assert_fits(found.model, X[:stop], weights=0.5 ** (np.arange(stop)[::-1] / options.get("half_life", np.inf)))
    assert cli("sample")["rows"] == list(range(1050))


def test_a_change_to_an_old_chunk_is_noticed_beside_an_append():
    fit(store("x.zarr", X[:450], (100, 4)))
    array = zarr.open_array("x.zarr")
    array.append(X[450:])
    array[3, 1] = 99
    assert_fits(fit().model, array[:])


def test_a_shrunken_store_is_noticed():
    fit(store("x.zarr", X, (100, 4)))
    zarr.open_array("x.zarr").resize((990, 4))
    assert_fits(fit().model, X[:990])


@pytest.mark.parametrize("name", ["0.npy", "9.npy"])
def test_a_new_shard_is_all_that_is_read(name):
    Path("parts").mkdir()
    np.save("parts/1.npy", X[:500]), np.save("parts/2.npy", X[500:1000])
    fit("parts")
    np.save(f"parts/{name}", X[1000:])
    found = fit("parts")
    assert found.rows_read == 50
    assert_fits(found.model, X)
    sample = cli("sample")
    assert_close(sample["scores"], found.model.project("parts")[sample["rows"]])
    Path("parts/1.npy").unlink()
    assert_fits(fit("parts").model, X[500:])


def test_a_store_that_changes_during_the_read_is_refused_and_not_cached(monkeypatch):
    array, read = zarr.open_array(store("x.zarr", X, (100, 4))), ZarrArray.read

    def read_then_write(self, *arguments):
        found = read(self, *arguments)
        array[0, 0] = 7
        return found

    with monkeypatch.context() as patch, pytest.raises(pcastream.Error, match="changed while it was read"):
        patch.setattr(ZarrArray, "read", read_then_write)
        fit()
    assert_fits(fit().model, array[:])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_fit_goes_on_from_its_checkpoint(number, home):
    block = long_store("x.zarr", 1000)
    with process([*PCASTREAM, "fit", "x.zarr", "--threads", 1], stderr=subprocess.PIPE) as fitting:
        until(lambda: list(home.glob("cache/prefix-*.npz")))
        fitting.send_signal(number)
        assert fitting.wait() != 0
        assert b"Traceback" not in fitting.stderr.read()
    assert cli("models", "list") == {"models": []}
    assert number == signal.SIGKILL or not list(home.rglob("*.partial"))
    found = fit()
    assert 0 < found.rows_read < found.model.n == 1000 * len(block)
    assert_close(found.model.eigenvalues, repeated_eigenvalues(block, 1000), 1e-12)


def test_a_full_disk_is_a_clear_error_and_damages_nothing(home):
    kept = fit(store("x.zarr", X)).model
    store("y.zarr", correlated(300, 200))
    for command in (["fit", "y.zarr"], ["project", "x.zarr", "--out", "s.csv"], ["import", "y.zarr", "z.zarr"]):
        done = subprocess.run(
            [*PCASTREAM, *command],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        )
        assert "the disk is full" in done.stderr
        assert len(done.stderr.splitlines()) == 1
    assert sorted(path.name for path in Path().iterdir()) == ["x.zarr", "y.zarr"]
    assert not list(home.rglob("*.partial"))
    assert pcastream.Workspace().model() == kept


def test_a_workspace_can_be_moved(home, tmp_path):
    model = fit(store("x.zarr", X)).model
    moved = pcastream.Workspace(shutil.move(home, tmp_path / "moved"))
    assert moved.model() == model
    assert moved.fit("x.zarr").cached
