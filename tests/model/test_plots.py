"""The plots, and the sample behind the score plot."""

import io
from xml.etree import ElementTree

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pcastream
from helpers import SMALL, assert_close, cli, correlated, refused, run, store, tolerates

HOSTILE = ["<script>alert(1)</script>", "a&b", r"$\notacommand$", "_under"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def points(ax):
    return np.vstack([collection.get_offsets() for collection in ax.collections])


def test_the_scree_shows_shares_and_suggestions():
    model = pcastream.fit(correlated(500, 6), k=2)
    ax = model.plot_scree()
    assert_close([bar.get_height() for bar in ax.patches], model.scree().pve)
    assert "kaiser" in " ".join(text.get_text() for text in ax.figure.axes[1].get_legend().get_texts())
    assert pcastream.fit(correlated(500, 200)).plot_scree().get_xscale() == "log"


def test_the_score_plot_shows_the_chosen_components():
    model = pcastream.fit(x := correlated(100, 4))
    ax = model.plot_scores(x=3, y=1)
    assert_close(points(ax), model.project(x)[:, [2, 0]])
    assert ax.get_xlabel() == f"PC3 ({model.scree().pve[2]:.1%})"
    assert_close(points(model.plot_scores(x[:5])), model.project(x[:5], k=2))


def test_the_sample_is_bounded_uniform_and_ignores_chunking(here):
    x = correlated(60_000, 3)
    samples = []
    for chunks, threads in (((60_000, 3), 1), ((777, 2), 3)):
        cli("fit", store(f"x{threads}.zarr", x, chunks), "--threads", threads)
        samples.append(cli("sample"))
    rows = samples[0]["rows"]
    assert samples[1]["rows"] == rows
    assert len(rows) == 2000
    assert stats.kstest(np.array(rows) / len(x), "uniform").pvalue > 0.01
    assert_close(samples[1]["scores"], pcastream.fit(x).project(x[rows]))
    assert_close(points(pcastream.fit(da.from_array(x, 5000)).plot_scores()), np.array(samples[0]["scores"])[:, :2])


def test_labels_follow_their_rows_and_a_new_one_keeps_the_sums(here):
    frame = pd.DataFrame(correlated(5000, 2), columns=["a", "b"]).assign(one=[f"r{i}" for i in range(5000)])
    frame.assign(two=frame.one + "!").to_csv("x.csv", index=False)
    first = cli("fit", "x.csv", "--label", "one")
    assert (sample := cli("sample"))["labels"] == [f"r{i}" for i in sample["rows"]]
    assert cli("fit", "x.csv", "--label", "two")["model"] == first["model"]
    assert cli("sample")["labels"] == [f"r{i}!" for i in sample["rows"]]
    assert cli("fit", "x.csv", "--label", "two")["cached"]


def test_a_loaded_model_has_no_sample(tmp_path):
    pcastream.fit(correlated(20, 3)).save(tmp_path / "m.npz")
    with refused("no sample"):
        pcastream.load(tmp_path / "m.npz").plot_scores()


def test_loadings_are_a_circle_for_few_variables_and_bars_for_many():
    assert pcastream.fit(correlated(100, 4)).plot_loadings().get_aspect() == 1
    assert len(pcastream.fit(correlated(100, 60)).plot_loadings().patches) == 30


@tolerates("Left out")
def test_names_stay_text(here):
    frame = pd.DataFrame(correlated(40, 4), columns=HOSTILE).assign(**{"$kind$": HOSTILE * 10})
    model = pcastream.fit(frame, label="$kind$")
    assert {text.get_text() for text in model.plot_scores().get_legend().get_texts()} == set(HOSTILE)
    model.plot_loadings().figure.savefig(io.BytesIO())
    assert "<script" not in model._repr_html_()
    frame.to_csv("x.csv", index=False)
    cli("fit", "x.csv", "--label", "$kind$")
    for command in ("scree", "sample", "loadings"):
        assert run(command, "--plot", "plot.svg").exit_code == 0
        assert not [node for node in ElementTree.parse("plot.svg").iter() if node.tag.endswith("script")]


@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_extension_chooses_the_format(name, magic, here):
    cli("fit", store("x.zarr", correlated(40, 4)), "--targets", 3)
    cli("regression", "--plot", name)
    assert (here / name).read_bytes().startswith(magic)


def test_a_file_of_labels_must_match_the_rows_and_outlives_another_names_fit(here):
    store("x.zarr", correlated(4, 2))
    (here / "kinds.csv").write_text("kind\na\nb\n\nb\n")
    with refused("3 values, and the source has 4"):
        pcastream.fit("x.zarr", label="kinds.csv")
    (here / "kinds.csv").write_text("kind\na\nb\nc\nb\n")
    cli("fit", "x.zarr", "--label", "kinds.csv"), cli("fit", "x.zarr", "--name", "other")
    assert cli("sample")["labels"] == list("abcb")


@tolerates("Left out")
def test_the_score_plot_takes_a_column_or_a_labelled_series_as_its_label():
    frame = pd.DataFrame(SMALL, list("wxyz"), ["a", "b"]).assign(kind=list("ppqq"))
    model = pcastream.fit(frame)
    for label in ("kind", frame.kind[::-1]):
        ax = model.plot_scores(frame, label=label)
        assert ax.get_legend().get_title().get_text() == "kind"
        assert_close(ax.collections[0].get_offsets(), model.project(frame[:2]))
