"""A cached fit reads no other name, and the budget still holds."""

import numpy as np

import pcastream
from helpers import correlated
from pcastream.workspace.names import Names


def test_a_cached_fit_reads_the_other_names_only_if_something_may_have_to_go(here, home, monkeypatch):
    np.save("x.npy", correlated(100, 5))
    for name in "abc":
        pcastream.Workspace().fit("x.npy", name=name)
    scans, files = [], Names.files
    monkeypatch.setattr(Names, "files", lambda self: scans.append(1) or files(self))
    for name, k in (("a", None), ("d", None), ("a", 2)):
        assert pcastream.Workspace().fit("x.npy", name=name, k=k).cached
    monkeypatch.setenv("PCASTREAM_CACHE_SIZE", "1")
    assert pcastream.Workspace().fit("x.npy", name="b").cached
    assert not scans
    pcastream.Workspace().fit("x.npy", name="a", k=3)
    assert scans
    assert len(list((home / "models").iterdir())) == 2
