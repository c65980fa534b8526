"""The eigendecomposition as operations run it: within `memory` and `threads`, and through any cache."""

from functools import partial

from pcastream.disk import archive
from pcastream.disk.hashing import content_hash
from pcastream.engine.machine import blas_threads, thread_limit
from pcastream.engine.plan import SLACK, too_little_memory
from pcastream.methods.covariance.reducer import FEWER_COLUMNS
from pcastream.model.settings import column_factors, pack_settings
from pcastream.model.solving import Decomposer
from pcastream.operations.environment import QUICK_VARIABLES, Environment
from pcastream.options import ModelSettings, RunOptions
from pcastream.sources.storage.memory import memory_limit
from pcastream.stats import spectrum
from pcastream.stats.sums import Sums
from pcastream.workspace.cache import ALGORITHM, Cache

_ALWAYS_FITS = 256  # variables, whose decomposition needs a few MiB


def decomposer(running: RunOptions, env: Environment, held: int = 0, *, cached: bool = True) -> Decomposer:
    """`held` is the bytes of any models that the new one is made from."""

    def decompose(sums: Sums, settings: ModelSettings, p: int) -> spectrum.Spectrum:
        env.check_quick(slow=p > QUICK_VARIABLES)
        needed = spectrum.decomposition_bytes(p, "error" if sums.pairs is None else "mean") + held + SLACK
        if p > _ALWAYS_FITS and needed > (memory := memory_limit(running.memory)):
            raise too_little_memory(needed, memory, FEWER_COLUMNS)
        with blas_threads(thread_limit(running)):
            return spectrum.decompose(sums, column_factors(settings, sums, p), center=settings.center)

    return partial(_through_cache, env.cache, decompose) if env.cache and cached else decompose


def _through_cache(
    cache: Cache, decompose: Decomposer, sums: Sums, settings: ModelSettings, p: int
) -> spectrum.Spectrum:
    """The cache keeps all the axes, so that another k costs nothing."""
    meta, arrays = archive.joined(sums.pack(), pack_settings(settings))
    key = content_hash(meta | {"algorithm": ALGORITHM, "p": p}, arrays)
    name = f"spectrum-{key[:32]}"
    if (entry := cache.read(name)) and entry[0].get("key") == key:
        return spectrum.Spectrum(entry[1]["eigenvalues"], entry[1]["axes"], entry[0]["total"])
    found = decompose(sums, settings, p)
    cache.write(name, {"key": key, "total": found.total}, {"eigenvalues": found.eigenvalues, "axes": found.axes})
    return found
