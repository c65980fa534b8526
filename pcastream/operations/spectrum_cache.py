"""Cached decompositions."""

from pcastream.disk import archive
from pcastream.disk.hashing import content_hash
from pcastream.model.state import ModelSettings
from pcastream.operations.decompose import Decomposer
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums
from pcastream.workspace.cache import ALGORITHM, read_entry
from pcastream.workspace.models import ModelStore


class SpectrumCache:
    """A decomposer that keeps all the axes, so that another k costs nothing."""

    def __init__(self, store: ModelStore, decompose: Decomposer) -> None:
        self._store, self._decompose = store, decompose

    def __call__(self, sums: Sums, recipe: ModelSettings, p: int) -> Spectrum:
        parts = {name: getattr(sums, name) for name in ("shift", "first", "second", "cross", "pairs")}
        parts["column_weights"] = recipe.column_weights
        about = {"key": [ALGORITHM, sums.weight, sums.weight2, p, recipe.center, recipe.scale]}
        key = content_hash(about, {name: array for name, array in parts.items() if array is not None})
        path = self._store.home.cache / f"spectrum-{key[:32]}.npz"
        if (found := read_entry(path)) and found[0].get("key") == key:
            return Spectrum(found[1]["eigenvalues"], found[1]["axes"], found[0]["total"])
        spectrum = self._decompose(sums, recipe, p)
        arrays = {"eigenvalues": spectrum.eigenvalues, "axes": spectrum.axes}
        self._store.home.create()
        archive.write(path, {"key": key, "total": spectrum.total}, arrays)
        return spectrum
