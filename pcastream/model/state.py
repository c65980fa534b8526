"""The state of one fit, and what follows from it. `Model` is its public face."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from pcastream.disk.hashing import content_hash
from pcastream.errors import DataError, InputError, OptionError, listed
from pcastream.model.packing import pack
from pcastream.rows.variables import Variables
from pcastream.stats import Array, analysis, krylov, monitoring, spectrum
from pcastream.stats.linear_map import LinearMap
from pcastream.stats.sample import Sample
from pcastream.stats.scree import Scree, scree, splits_a_tie
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums

ID_LENGTH = 16


@dataclass(frozen=True, eq=False)
class ModelSettings:
    """The options that stay with a model."""

    center: bool = True
    scale: bool = False
    column_weights: "Array | None" = None
    missing: str = "error"
    half_life: float | None = None
    precision: str = "exact"

    def factors(self, sums: Sums, p: int) -> Array:
        return spectrum.multipliers(sums, center=self.center, scale=self.scale, column_weights=self.column_weights)[:p]

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("center", "scale", "missing", "half_life", "precision")}


@dataclass(frozen=True, eq=False)
class ModelState:
    variables: Variables
    sums: Sums
    recipe: ModelSettings
    spectrum: Spectrum
    sample: Sample | None = None
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def p(self) -> int:
        return self.variables.p

    @property
    def k(self) -> int:
        return len(self.spectrum.axes)

    @property
    def n(self) -> int | None:
        return self.sums.n or None

    @property
    def is_iterative(self) -> bool:
        return self.sums.second.ndim == 1

    @property
    def std(self) -> Array:
        return spectrum.spreads(self.sums, center=True)[: self.p]

    @property
    def nbytes(self) -> int:
        matrices = (self.sums.second, self.sums.cross, self.sums.pairs, self.spectrum.axes)
        return sum(matrix.nbytes for matrix in matrices if matrix is not None)

    def contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """All that affects an answer: what the file holds, and what the id hashes."""
        meta, arrays = pack(self.variables, self.sums)
        meta |= self.recipe.settings()
        meta |= {"k": self.k, "total_variance": self.spectrum.total, "residual": self.spectrum.residual}
        arrays |= {"eigenvalues": self.spectrum.eigenvalues, "components": self.spectrum.axes}
        if self.recipe.column_weights is not None:
            arrays["column_weights"] = self.recipe.column_weights
        return meta, arrays

    @cached_property
    def id(self) -> str:
        return content_hash(*self.contents())[:ID_LENGTH]

    def sums_hash(self) -> str:
        """What two fits of the same rows share, whatever their k and scaling."""
        return content_hash({"n": self.sums.n}, {"shift": self.sums.shift, "squares": self.sums.squares()})

    def having(self, sample: Sample | None) -> "ModelState":
        """The same with another sample, which is no part of the id."""
        twin = replace(self, sample=sample)
        vars(twin).update({name: vars(self)[name] for name in ("id", "linear_map") if name in vars(self)})
        return twin

    def sample_scores(self, k: int | None = None) -> Array:
        if self.sample is None:
            raise InputError(
                "This model has no sample of rows: a merged, loaded or imported one, or one made from a covariance, "
                "never has. Project some rows instead, or fit the source again."
            )
        rows, k = self.sample.rows, self.count(k)
        return rows[:, :k] if self.sample.projected else self.linear_map.scores(rows[:, : self.p], k)

    @cached_property
    def factors(self) -> Array:
        return self.recipe.factors(self.sums, self.p)

    @cached_property
    def _significant(self) -> Array:
        values = self.spectrum.eigenvalues
        return np.where(values > spectrum.rounding_level(values, self.p, self.recipe.precision), values, 0.0)

    @cached_property
    def linear_map(self) -> LinearMap:
        shift, offset = self.sums.shift[: self.p], self.sums.offset[: self.p]
        fill = offset
        if not self.recipe.center:
            shift, offset, fill = np.zeros(self.p), np.zeros(self.p), shift + offset
        roots = np.sqrt(self._significant[: self.k])
        return LinearMap(shift, offset, fill, self.factors, self.spectrum.axes, roots, self.recipe.missing)

    def scree(self) -> Scree:
        n = self.sums.effective_n if self.n else None
        return scree(self.spectrum.eigenvalues, self.spectrum.total, self.p, n, center=self.recipe.center)

    def count(self, k: int | None) -> int:
        """How many of the model's components a request means."""
        if k is not None and k > self.k:
            raise OptionError(f"`k` is {k}, and the model has {self.k} components. Lower it, or refit with more.")
        return k or self.k

    def need_rows(self, what: str) -> None:
        if self.n is None:
            raise InputError(f"{what} needs the number of rows, and this model's covariance came without. Give `n`.")

    def need_full_sums(self, what: str) -> None:
        if self.is_iterative:
            raise InputError(
                f"{what} needs the full sums, and an iterative fit keeps only its leading components. "
                "Fit the source again."
            )

    def _need_centre(self, what: str) -> None:
        if not self.recipe.center:
            raise OptionError(f"{what} rests on deviations from the mean, so it needs a model with `center` true.")

    def _remembered(self, key: Any, compute: Callable[[], Any]) -> Any:
        if (value := self._memo.get(key)) is None:
            if len(self._memo) >= 32:
                self._memo.clear()
            value = self._memo[key] = compute()
        return value

    def loadings(self, k: int | None = None) -> analysis.Loadings:
        k = self.count(k)
        spreads = spectrum.spreads(self.sums, center=self.recipe.center)[: self.p] * self.factors
        return analysis.loadings(self.spectrum.axes[:k], self.linear_map.roots[:k], spreads)

    def with_axes(self, k: int) -> "ModelState":
        """This state if it has k axes or more, and otherwise one with all of them."""
        if k <= self.k:
            return self
        self.variables.check_count(k)
        decompose = partial(spectrum.decompose, self.sums, self.factors, center=self.recipe.center)
        return self._remembered("whole", lambda: replace(self, spectrum=decompose()))

    def regression(self, k: int | None) -> analysis.Regression:
        if not self.variables.targets:
            raise OptionError("The model has no targets to predict. Fit it with `targets`.")
        count = k or self.k

        def compute() -> analysis.Regression:
            linear_map = self.with_axes(count).linear_map
            return analysis.regression(self.sums, self.factors, linear_map.axes[:count], linear_map.whitening[:count])

        return self._remembered(("regression", count), compute)

    def predictor(self, k: int | None) -> Callable[[Any], Array]:
        """Rows to predicted targets. It centres first, since rows @ coefficients + intercept would cancel."""
        coefficients = self.regression(k).coefficients
        linear = replace(self.linear_map, factors=np.ones(self.p), axes=coefficients)
        return lambda x: linear.scores(x, len(coefficients)) + self.sums.mean[self.p :]

    def limits(self, k: int, alpha: float) -> tuple[float, float | None]:
        """The limits of T² and Q. Q has none if no eigenvalue is dropped, or the dropped ones are unknown."""
        self._need_centre("A diagnosis")
        self.need_rows("A diagnosis")
        used, n = int(np.count_nonzero(self._significant[:k])), self.sums.effective_n
        if n <= used:
            raise DataError(f"Limits for {used} components need more than {used} effective rows. Lower `k`.")

        def compute() -> tuple[float, float | None]:
            t2 = monitoring.t2_limit(used, n, alpha)
            if k == self.p or self.is_iterative:
                return t2, None
            dropped = self._significant[k:]
            if dropped.any():
                return t2, monitoring.q_limit(dropped[dropped > 0], alpha)
            # The fitted rows leave no residual, so any residual beyond rounding is a departure.
            return t2, float(self.spectrum.eigenvalues[0]) * (1e-6 if self.recipe.precision == "fast" else 1e-12)

        return self._remembered(("limits", k, alpha), compute)

    def diagnose(self, z: Array, k: int, alpha: float) -> monitoring.Diagnosis:
        """Diagnose rows that the linear_map has standardised."""
        return monitoring.diagnose(z, self.spectrum.axes[:k], self.linear_map.whitening[:k], *self.limits(k, alpha))

    def diagnosis_warnings(self, k: int) -> list[str]:
        if k == self.p:
            return ["Q is null: every component is kept, so no residual is left. Give a smaller `k`."]
        if self.is_iterative:
            return ["Q has no limit: that needs every eigenvalue, and an iterative fit has only the leading ones."]
        return []

    def warnings(self) -> list[str]:
        found = []
        if self.recipe.scale:
            constant = np.flatnonzero(spectrum.spreads(self.sums, center=self.recipe.center)[: self.p] == 0)
            if len(constant):
                names = listed(self.variables.label(column) for column in constant.tolist())
                found.append(f"Column {names} is constant, so `scale` leaves it as it is and it adds no variance.")
        variances = (spectrum.spreads(self.sums, center=self.recipe.center)[: self.p] * self.factors) ** 2
        floor = spectrum.rounding_level(self.spectrum.eigenvalues, self.p, self.recipe.precision)
        if self._significant[self.k - 1] == 0 and (lost := np.flatnonzero((variances > 0) & (variances <= floor))).size:
            found.append(
                f"Column {listed(map(self.variables.label, lost.tolist()))} varies so much less than the others that "
                "whitening, regression and T² take it for rounding. Use `scale`, or `precision` exact."
            )
        gappy = self.sums.observed[self.p :] < self.sums.weight * (1 - 1e-9)
        if filled := list(compress(self.variables.targets, gappy)):
            found.append(
                f"Gaps in the target {listed(filled)} were filled with its mean, which pulls the coefficients towards "
                "zero. `missing` drop would not."
            )
        if (residual := self.spectrum.residual or 0) > krylov.TOLERANCE:
            found.append(
                f"The iterative fit did not converge: its residual is {residual:.1e}, above {krylov.TOLERANCE:.0e}, "
                "so the last components are approximate. Lower `k`, or allow more `memory`."
            )
        if self.spectrum.total == 0:
            found.append("The data has no variance: every eigenvalue is 0, and the axes mean nothing.")
        elif self.k < self.p and splits_a_tie(self.scree(), self.k):
            found.append(
                f"Eigenvalues {self.k} and {self.k + 1} are within sampling error of each other, so the last axis "
                "kept is not well determined. Another `k` would be steadier."
            )
        return found
