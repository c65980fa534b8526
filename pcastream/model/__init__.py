"""The Model: its state, its file, its projections and its plots."""

from importlib import import_module


def __getattr__(name: str) -> object:
    # Pickles of the first release name `pcastream.model.Model` before any other class.
    if name != "Model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module(f"{__name__}.old_pickles").register_modules()
    return import_module(f"{__name__}.public").Model
