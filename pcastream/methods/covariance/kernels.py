"""The rule that picks the kernel of a pass."""

from pcastream.methods.base import FitInput
from pcastream.sources.storage.memory import fits_in_memory
from pcastream.stats import compiled
from pcastream.stats.decomposition import matrix_bytes
from pcastream.stats.kernel import Kernel

_ROOM_FOR_NUMBA = 3 * compiled.CompiledKernel.library_bytes  # so that loading it never crowds out the pass


def choose_kernel(inputs: FitInput) -> type[Kernel]:
    source, q = inputs.source, len(inputs.variables.positions)
    values = sum(shard.stored_values for shard in source.shards) * q / source.schema.width
    if values and compiled.is_worthwhile(source.rows or 0, q, values):
        needed = matrix_bytes(q, gaps=inputs.options.missing != "error") + inputs.held + _ROOM_FOR_NUMBA
        if fits_in_memory(needed, inputs.options.memory):
            return compiled.CompiledKernel
    return Kernel
