"""The public, immutable Model."""

import io
import os
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import fields
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pcastream.errors import DataError, InputError, Notice, quoted, require
from pcastream.model.file import load_model, save_model, write_model
from pcastream.model.old_pickles import migrated
from pcastream.model.projector import Projector, apply_to_rows
from pcastream.model.state import ModelState
from pcastream.options import COUNT, FLAG, ScoreOptions
from pcastream.rows.memory import Rows, as_one_row, is_in_memory
from pcastream.stats import Array
from pcastream.stats.analysis import Loadings, Regression
from pcastream.stats.monitoring import Contributions, Diagnosis
from pcastream.stats.sample import Sample
from pcastream.stats.scree import Scree

if TYPE_CHECKING:
    import xarray


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def warn_all(notices: Iterable[Notice | str], stacklevel: int = 3) -> None:
    for notice in notices:
        warnings.warn(str(notice), stacklevel=stacklevel)


class Model:
    """One fit: its sums, its eigenvalues and k axes. Get one from `fit`, `load`, `merge` or `from_covariance`."""

    __module__ = "pcastream"  # so that a pickle names the public class
    __slots__ = ("_state",)

    def __init__(self, state: ModelState) -> None:
        self._state = state

    @property
    def id(self) -> str:
        """A hash of all that affects the model's answers."""
        return self._state.id

    @property
    def n(self) -> int | None:
        """The number of rows used; None for a covariance that came without it."""
        return self._state.n

    @property
    def p(self) -> int:
        return self._state.p

    @property
    def k(self) -> int:
        return self._state.k

    @property
    def columns(self) -> list[str] | None:
        """The names of the p variables; None if the source had no names."""
        return self._state.variables.columns

    @property
    def sum_x(self) -> Array:
        """Σx, (p,), weighted if the fit was."""
        self._state.need_rows("Σx")
        return self._state.sums.weight * self.mean

    @property
    def sum_xx(self) -> Array:
        """Σxxᵀ, (p, p), weighted if the fit was."""
        self._state.need_rows("Σxxᵀ")
        matrix = self._state.full_sums("Σxxᵀ").scatter(center=False)[: self.p, : self.p]
        return (matrix + matrix.T) / 2

    @property
    def mean(self) -> Array:
        """(p,), whatever `center` is."""
        return self._state.sums.mean[: self.p]

    @property
    def std(self) -> Array:
        """(p,), about the mean, with divisor n-1."""
        return self._state.std

    @property
    def eigenvalues(self) -> Array:
        """All p, descending; only the leading ones after an iterative fit."""
        return _read_only(self._state.spectrum.eigenvalues)

    @property
    def components(self) -> Array:
        """(k, p): a unit axis in each row."""
        return _read_only(self._state.spectrum.axes)

    @property
    def maps(self) -> "xarray.DataArray":
        """The components of a field in its own shape, with its coordinates, and NaN where it had no data."""
        variables = self._state.variables
        if (grid := variables.grid) is None:
            raise InputError("Only a model of a field has maps. Use `components`.")
        cells = np.full((self.k, variables.width), np.nan)
        cells[:, variables.positions[: self.p]] = self.components
        coords: dict[str, Any] = {name: (c.dims, c.values.copy(), c.attrs) for name, c in grid.coords.items()}
        return require("xarray", "fields").DataArray(
            cells.reshape(self.k, *grid.shape),
            dims=("component", *grid.dims),
            coords={"component": np.arange(1, self.k + 1), **coords},
            name="maps",
            attrs={"pcastream_model": self.id},
        )

    def scree(self) -> Scree:
        """The eigenvalues, their shares and sampling errors, and the k that each rule suggests."""
        return deepcopy(self._state.scree())

    def loadings(self) -> Loadings:
        """Correlations, contributions and cos², each (k, p)."""
        return self._state.loadings()

    def project(self, rows: Any, k: int | None = None, whiten: bool = False, dtype: Any = "float64") -> Any:
        """(m, k) scores of m rows, or (k,) of a single one. A Dask array gives a Dask array."""
        projector = Projector(self._state, ScoreOptions.parse({"k": k, "whiten": whiten, "dtype": dtype}))
        return self._apply(projector.scores, rows, lazy=True)

    def reconstruct(self, scores: Any, whiten: bool = False) -> Array:
        """(m, p) rows in the original units, from scores on the leading components."""
        given = scores if isinstance(scores, Rows) else Rows(scores if is_in_memory(scores) else np.asarray(scores))
        if given.named or not 1 <= given.schema.width <= self.k:
            raise DataError(f"Each row of scores must be a list of 1 to {self.k} numbers, as the model has k={self.k}.")
        values = given.matrix().astype(np.float64)
        if len(bad := np.argwhere(~np.isfinite(values))):
            raise DataError(f"The score at row {bad[0, 0]}, column {bad[0, 1]} is not finite. Leave that row out.")
        rows = self._state.linear_map.rows(values, whiten=FLAG("whiten", whiten))
        if not np.isfinite(rows).all():
            raise DataError("The scores are too large: their rows overflow float64. Check them.")
        return rows[0] if given.single else rows

    def diagnose(self, rows: Any, k: int | None = None, alpha: float = 0.01) -> Diagnosis:
        """Hotelling's T² and the residual Q of each row, their limits, and each variable's part in them."""
        projector = Projector(self._state, ScoreOptions.parse({"k": k, "alpha": alpha, "diagnose": True}))
        warn_all(projector.notices)
        z = self._apply(self._state.linear_map.standardised, rows)
        found = self._state.diagnose(np.atleast_2d(z), projector.k, projector.options.alpha)
        if z.ndim == 2:
            return found
        first = {f.name: v[0] if isinstance(v := getattr(found, f.name), np.ndarray) else v for f in fields(found)}
        parts = Contributions(*(part if part is None else part[0] for part in found.contributions))  # type: ignore[arg-type]
        return Diagnosis(**first | {"contributions": parts})  # type: ignore[arg-type]

    def regression(self, k: int | None = None) -> Regression:
        """The targets regressed on the leading k components, for any k up to p. Default: the model's k."""
        return deepcopy(self._state.regression(None if k is None else COUNT("k", k)))

    def predict(self, rows: Any, k: int | None = None) -> Any:
        """(m, targets) predictions by `regression(k)`."""
        return self._apply(self._state.predictor(None if k is None else COUNT("k", k)), rows, lazy=True)

    def _apply(self, function: Callable[[Any], Array], rows: Any, *, lazy: bool = False) -> Any:
        if is_in_memory(rows := as_one_row(rows, self._state.variables)):
            held = Rows(rows, self._state.variables.grid)
            result = apply_to_rows(function, held, self._state)
            return result[0] if held.single else result
        from pcastream.operations.project import apply_to_source

        result, notices = apply_to_source(function, rows, self._state, lazy=lazy)
        warn_all(notices, stacklevel=4)
        return result

    def refit(self, **options: Any) -> "Model":
        """A new model from the same sums. Of k, variance, center, scale and column_weights, those not given stay."""
        from pcastream.api import refit_model

        return refit_model(self, options)

    def update(self, rows: Any, **options: Any) -> "Model":
        """A new model with these rows, or any source, added. It takes `weights` and the reading and running options."""
        from pcastream.api import update_model

        return update_model(self, rows, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one .npz file."""
        save_model(self._state, Path(path))

    def plot_scree(self, *, pve: bool = True, ax: Any = None) -> Any:
        """Each component's share of the variance, or its eigenvalue, on matplotlib axes."""
        from pcastream.model.plots import plot_scree

        return plot_scree(self._state, pve=pve, ax=ax)

    def plot_scores(self, rows: Any = None, *, x: int = 1, y: int = 2, label: Any = None, ax: Any = None) -> Any:
        """Components x and y of these rows, or of the fit's sample. `label` has a value for each of `rows`."""
        from pcastream.model.plots import plot_scores

        return plot_scores(self._state, None if rows is None else self.project(rows), label, x=x, y=y, ax=ax)

    def plot_loadings(self, *, x: int = 1, y: int = 2, ax: Any = None) -> Any:
        """Components x and y: a correlation circle, the top contributors, or maps."""
        from pcastream.model.plots import plot_loadings

        return plot_loadings(self._state, x=x, y=y, ax=ax)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, and beside it any sample."""
        write_model(self._state, file := io.BytesIO())
        return {"file": file.getvalue(), "sample": self._state.sample and dict(vars(self._state.sample))}

    def __setstate__(self, pickled: Any) -> None:
        if isinstance(pickled, tuple):
            self._state = migrated(pickled[1]["_solution"])
        else:
            sample = pickled["sample"] and Sample(**pickled["sample"])
            self._state = load_model(io.BytesIO(pickled["file"]), "The pickle").with_sample(sample)

    def __repr__(self) -> str:
        explained = self.scree().cumulative[self.k - 1]
        return f"Model(id={self.id!r}, n={self.n}, p={self.p}, k={self.k}, explained={explained:.1%})"

    def _repr_html_(self) -> str:
        scree, variables = self.scree(), self._state.variables
        lines = "".join(
            f"<tr><th>PC{i + 1}</th><td>{scree.eigenvalues[i]:.6g}</td><td>{scree.pve[i]:.1%}</td>"
            f"<td>{scree.cumulative[i]:.1%}</td><td>{escape(variables.label(int(np.abs(axis).argmax())))}</td></tr>"
            for i, axis in enumerate(self.components[:10])
        )
        head = "<tr><th></th><th>eigenvalue</th><th>PVE</th><th>cumulative</th><th>largest loading</th></tr>"
        return f"<table><caption>{escape(repr(self))}</caption>{head}{lines}</table>"


def state_of(model: Model) -> ModelState:
    if not isinstance(model, Model):
        raise InputError(f"Expected a pcastream model, not {quoted(model)}. Open a file with `pcastream.load`.")
    return model._state


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` or `pcastream models export` wrote."""
    return Model(load_model(Path(path), quoted(os.fspath(path))))
