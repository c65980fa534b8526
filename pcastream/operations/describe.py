"""What is told of the stored models. Each `model` is a name or an id, or None for the default name."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pcastream.errors import ModelFileError, ModelNotFoundError, Notice
from pcastream.model.notices import kaiser_notices
from pcastream.model.settings import plain_settings
from pcastream.operations.answers import (
    HistoryAnswer,
    HistoryEntry,
    ListedModel,
    LoadingsAnswer,
    ModelAnswer,
    ModelsAnswer,
    RegressionAnswer,
    SampleAnswer,
    ScreeAnswer,
    model_shape,
    warned,
)
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import DEFAULT, checked_name, is_id


def describe_scree(store: ModelStore, model: str | None) -> tuple[ScreeAnswer, int]:
    """The scree, and the number of variables. It reads no p×p array."""
    meta, found = store.scree(model)
    notices = []
    if not found.suggested:
        text = "An iterative fit finds only the leading eigenvalues. The other {count:,} are absent."
        notices.append(Notice("eigenvalues_absent", text, count=meta["p"] - len(found.eigenvalues)))
    else:
        notices += kaiser_notices(meta["n"] or None, meta["p"])
    answer = ScreeAnswer(meta["id"], meta["n"] or None, meta["k"], **vars(found), **warned(notices, always=False))
    return answer, meta["p"]


def describe_sample(store: ModelStore, model: str | None, k: int | None) -> SampleAnswer:
    state = store.get_with_sample(model)
    scores, found = state.sample_scores(k), state.sample
    assert found is not None
    rows = found.positions if found.row_numbers is None else found.row_numbers
    return SampleAnswer(state.id, rows, scores, state.leading_scree().pve[: scores.shape[1]], found.label, found.labels)


def describe_loadings(store: ModelStore, model: str | None, k: int | None) -> LoadingsAnswer:
    state = store.get(model)
    return LoadingsAnswer(state.id, state.variables.columns, **vars(state.loadings(k)))


def describe_regression(store: ModelStore, model: str | None, k: int | None) -> RegressionAnswer:
    state = store.get(model)
    found = state.regression(k)
    return RegressionAnswer(state.id, k or state.k, state.variables.columns, state.variables.targets, **vars(found))


def describe_model(store: ModelStore, model: str | None) -> Any:
    state = store.get(model)
    return ModelAnswer(
        **model_shape(state, None if is_id(model) else model or DEFAULT),
        **plain_settings(state.settings),
        names=store.names_of(state.id),
        targets=state.variables.targets,
        method="covariance" if state.has_full_sums else "iterative",
        residual=state.spectrum.residual,
        mean=state.sums.mean[: state.p],
        std=state.std,
        components=state.spectrum.axes,
    )


def list_models(store: ModelStore) -> ModelsAnswer:
    """An entry for each name, then one for each model that has none, the latest first."""
    entries = []
    for name, model in store.listed():
        with suppress(ModelNotFoundError, ModelFileError, FileNotFoundError):  # dropped meanwhile, or damaged
            meta, scree, used = store.summary(model)
            explained = float(scree.cumulative[meta["k"] - 1])
            entries.append(ListedModel(model, name, meta["n"] or None, meta["p"], meta["k"], explained, _time(used)))
    named = [entry for entry in entries if entry.name]
    return ModelsAnswer(named + sorted(entries[len(named) :], key=lambda entry: entry.used, reverse=True))


def describe_history(store: ModelStore, name: str | None) -> HistoryAnswer:
    entries, name = [], checked_name(name)
    for revision in store.history(name):
        n = revision.n if revision.action != "unknown" else store.summary(revision.model)[0]["n"] or None
        entries.append(
            HistoryEntry(revision.model, _time(revision.time) if revision.time else None, revision.action, n)
        )
    return HistoryAnswer(name, entries)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def draw(store: ModelStore, model: str | None, kind: str, form: str, **options: Any) -> tuple[str, bytes]:
    """The model's id, and one of its plots as a file of this format."""
    from pcastream.model.plots import render

    state = store.get_with_sample(model) if kind == "sample" else store.get(model)
    return state.id, render(kind, state, form, **options)
