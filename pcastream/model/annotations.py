"""What scanpy keeps beside the scores: the loadings in `varm`, and the variances in `uns`."""

from contextlib import suppress
from typing import Any

import numpy as np

from pcastream.errors import DataError
from pcastream.model.components import Components
from pcastream.model.projector import Projector
from pcastream.rows.schema import Schema

SCORES = "X_pca"


def keys_for(scores: str) -> dict[str, str]:
    """The key in `varm` and in `uns` that goes with a key of `obsm`, as scanpy's `key_added` has it."""
    return {"varm": "PCs", "uns": "pca"} if scores == SCORES else {"varm": scores, "uns": scores}


def annotations(projector: Projector, genes: tuple[str, ...], highly_variable: Any) -> dict[str, Any]:
    """The entries for `varm` and `uns`. Loadings need the model's variables among the genes; any other gene gets 0.

    Aligned scores lie on another model's axes, so they have neither.
    """
    state, options = projector.state, projector.options
    if options.align is not None:
        return {}
    components, found, used = Components.of(state, projector.k, options.rotate), {}, np.zeros(len(genes), bool)
    with suppress(DataError):
        places = state.variables.locate(Schema(len(genes), genes))
        found["varm"] = np.zeros((len(genes), components.k))
        found["varm"][places], used[places] = components.axes.T, True
    params = {"zero_center": state.settings.center, "use_highly_variable": np.array_equal(used, highly_variable)}
    variances = {"variance": components.variance, "variance_ratio": components.pve}
    return {**found, "uns": {"params": params, **variances, "pcastream_model": state.id}}
