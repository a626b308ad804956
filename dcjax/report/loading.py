"""Rebuild a fit from what `saving` kept, running no code that the file holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcjax import errors
from dcjax.data import trust
from dcjax.data.absent import Absent
from dcjax.data.derived import Derived
from dcjax.data.fingerprint import Fingerprint, Variable
from dcjax.data.table import Table
from dcjax.data.weights import ChoiceBased, Weights
from dcjax.definition import parameters, registry
from dcjax.definition.arguments import Alternative
from dcjax.definition.layout import Layout
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.definition.wrapper import WRAPPERS
from dcjax.errors import DataError, Note, StorageError, quoted
from dcjax.estimation.curves import Curve, residual_of
from dcjax.estimation.equations import Equations, Formulas
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.from_function import FunctionRecipe, Start, in_order, predictor_of
from dcjax.estimation.inputs import Options
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.parameterise import Parameterised
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.inference.cov_kinds import Bootstrap, Cluster, KrinskyRobb
from dcjax.inference.covariance import Covariance
from dcjax.inference.estimated import Estimated
from dcjax.report.saving import probe
from dcjax.solvers.progress import Iteration

_COVARIANCES: dict[str, Any] = {kind.__name__: kind for kind in (Bootstrap, Cluster, KrinskyRobb)}
_KINDS = {
    kind.__name__: kind
    for kind in vars(parameters).values()
    if isinstance(kind, type) and issubclass(kind, parameters.Parameter)
}
_WARNINGS: dict[str, Any] = {
    kind.__name__: kind for kind in errors.DcjaxWarning.__subclasses__()
} | {"DcjaxWarning": errors.DcjaxWarning}


_ABSENT: Any = Absent(
    "A loaded fit holds no rows of data, and this needs them. Pass `data=` to it or, for the "
    "sample of the fit itself, use dc.load(path, data=data)."
)


def _notes(saved: Any) -> list[Note]:
    return [Note(text, category and _WARNINGS[category]) for text, category in saved]


def _kind(saved: Any) -> Any:
    if not isinstance(saved, list):
        return saved
    return _COVARIANCES[saved[0]](**{name: _kind(value) for name, value in saved[1].items()})


def _without_rows(shapes: Mapping[str, tuple[int, ...]]) -> Table:
    return Table({name: np.zeros((0, *shape)) for name, shape in shapes.items()})


def restore(
    saved: Mapping[str, Any], model: Any, functions: Mapping[str, Any], predict: Any, start: Any
) -> Estimated:
    given = saved["options"]
    shares = isinstance(given["weights"], dict)
    options = Options(
        **{**given, "weights": ChoiceBased(given["weights"]) if shares else given["weights"]}
    )
    if "formulas" in saved:
        layout, parts = _formulas(saved, model, options, functions)
    else:
        layout, parts = _function(saved, model, options, predict, start, functions)
    if layout.names != saved["names"]:
        raise StorageError(
            f"The model that was given has the parameters {quoted(layout.names)}, but the saved "
            f"fit has {quoted(saved['names'])}."
        )
    found = saved["optimum"]
    optimum = Optimum(
        **{
            **found,
            "iterations": [Iteration(*each) for each in found["iterations"]],
            "notes": _notes(found["notes"]),
        }
    )
    problem = Problem(
        title=saved["title"],
        sample=_ABSENT,
        layout=layout,
        objective=_ABSENT,
        call_on=_ABSENT,
        on_rows=_ABSENT,
        starts=[optimum.working],
        weights=saved["weights"] and Weights(_ABSENT, *saved["weights"]),
        groups=_ABSENT if saved["grouped"] else None,
        notes=_notes(saved["notes"]),
        roots=[(slice(first, first + len(root)), root) for first, root in saved["roots"]],
        row_blocks=_ABSENT,
        solve=None if saved["maximises"] else _ABSENT,
        generated=dict.fromkeys(saved["generated"], _ABSENT),
        **saved["problem"],
        **parts,
    )
    sample = saved["sample"]
    vars(problem).update(
        nobs=sample["nobs"],
        observations=sample["observations"],
        fingerprint=Fingerprint(*sample["fingerprint"]),
        variables={name: Variable(*each) for name, each in sample["variables"].items()},
    )
    if (before := saved["probe"]) is not None:
        now = probe(problem, optimum.working)
        if now is None:
            same = problem.form is None  # a fit by dc.mle may be loaded without its `predict`
        else:
            same = now.shape == before.shape and np.allclose(now, before, 1e-8, equal_nan=True)
        if not same:
            raise _another(saved)
    chosen = saved["covariance"]
    covariance = Covariance(
        **{**chosen, "kind": _kind(chosen["kind"]), "notes": tuple(_notes(chosen["notes"]))}
    )
    return Estimated(problem, optimum, covariance, saved["memo"])


def _another(saved: Mapping[str, Any]) -> StorageError:
    return StorageError(
        f"The model or function given is not the one that `{saved['title']}` was fitted with."
    )


def _formulas(
    saved: Mapping[str, Any], model: Any, options: Options, functions: Mapping[str, Any]
) -> tuple[Layout, dict[str, Any]]:
    part = saved["formulas"]
    origin = part["model"] if part["model"] and part["model"][0] in registry.list_models() else None
    if model is None and origin:
        model = registry.model(origin[0], **origin[1])
    if not isinstance(model, Likelihood):
        raise StorageError(
            f"A saved fit holds no code, and `{saved['title']}` is not a registered model. Give it "
            "again, as in dc.load(path, model)."
        )
    model = model.plain
    listed = model.takes(Alternative) and model.sets and model.sets.alternatives
    if (listed and list(listed) != list(part["alternatives"] or ())) or (
        origin and saved["probe"] is None and not registry.is_made_by(model, *origin)
    ):
        raise _another(saved)
    for name, settings in part["wrappers"]:
        model = WRAPPERS[name](model, **settings)
    known = {name: trust.known_value(text) for name, text in part["known"].items()}
    missing = dict.fromkeys(set(part["functions"]) - set(functions), object)
    context = {**part["constants"], **known, **missing, **functions}
    written = Formulas(part["formula"], part["offset"], part["exposure"], context)
    derived = Derived(**part["derived"])
    table = _without_rows(dict.fromkeys(saved["problem"]["columns"], ()))
    equations = Equations(model, written, table, derived)
    equations.shared = frozenset(part["shared"])
    factors = [*equations.factors.values(), *equations.outcomes]
    for factor in factors:
        if factor.expression is None:
            continue
        needed = [name for name in factor.expression.names if name in missing]
        if needed or not trust.is_trusted(factor.expression, functions):
            key = needed[0] if needed else factor.name
            columns = "" if needed else f", which takes {quoted(factor.variables)}"
            raise StorageError(
                f"A saved fit runs no code of its own, and the term `{factor.name}` is more than "
                f"arithmetic and known transforms. Supply its function{columns}: "
                f"dc.load(path, functions={{{key!r}: ...}})."
            )
    for factor in filter(None, [*factors, equations.means]):
        if factor.name in part["factors"]:
            factor.restore(part["factors"][factor.name])
    outcomes = tuple(
        Encoded(name, _ABSENT, levels, pseudo) for name, levels, pseudo in part["outcomes"]
    )
    designs, fixed = equations.designs(np.inf), options.fixed or {}
    form = Parameterised(
        model, designs, outcomes, {} if model.wrapper else fixed, part["alternatives"]
    )
    if model.wrapper is not None:
        form = model.wrapper.restore(form, fixed, saved["optimum"]["state"])
    recipe = FormulaRecipe(
        model, replace(written, context=equations.context), options, derived.period
    )
    return form.layout, {
        "recipe": recipe,
        "form": form,
        "derived": derived,
        "shared": equations.shared,
        "outcomes": outcomes,
        "predictors": form.predictors,
    }


def _function(
    saved: Mapping[str, Any],
    loglik: Any,
    options: Options,
    predict: Any,
    start: Any,
    functions: Mapping[str, Any],
) -> tuple[Layout, dict[str, Any]]:
    part = saved["function"]
    if isinstance(part["least_squares"], str):
        names = [slot[0] for slot in part["slots"]]
        table = _without_rows(dict.fromkeys(saved["problem"]["columns"], ()))
        curve = Curve(part["least_squares"], names, table, functions)
        if not all(trust.is_trusted(side, functions) for side in (curve.left, curve.right)):
            raise StorageError("The saved formula is more than arithmetic and known functions.")
        loglik, predict = curve.residual, curve.mean
    elif part["least_squares"] and (loglik or predict):
        predict = loglik or predict
        loglik = residual_of(predict, part["least_squares"][0])
    if start is None and part["tree"] is None and (loglik or predict):
        raise StorageError("The parameters were in a class of your own, so pass `start=` again.")
    kinds = {name: _KINDS[kind](**arguments) for name, kind, arguments, _ in part["slots"]}
    if start is None:
        start = kinds if part["tree"] is None else jax.tree.map(kinds.get, in_order(part["tree"]))
    read = Start.read(start)
    slots = [
        replace(slot, names=names) if len(names) == len(slot.names) else slot
        for slot, (*_, names) in zip(read.layout.slots, part["slots"], strict=False)
    ]
    read = replace(read, layout=Layout(tuple(slots)))
    recipe = FunctionRecipe(
        loglik, read, options, part["group"], part["whole_sample"], predict, part["least_squares"]
    )
    layout = read.layout.fixing(*read.layout.select(options.fixed or {}))
    predictors = {}
    if predict is not None:
        if part["predicts_from"] is None:
            raise StorageError(
                "The fit was saved without `predict`. Load it without, or fit again."
            )
        table = _without_rows(part["predicts_from"])
        predictors["prediction"] = predictor_of(predict, replace(read, layout=layout), table)
    return layout, {"recipe": recipe, "predictors": predictors}


def rows(saved: Mapping[str, Any]) -> dict[str, Any]:
    def column(values: Any) -> Any:
        if not isinstance(values, tuple):
            return values
        codes, levels, ordered = values
        found = pd.Categorical.from_codes(codes, levels, ordered=bool(ordered))
        return pd.Series(np.asarray(found) if ordered is None else found)

    return {name: column(values) for name, values in saved.items()}


def with_data(estimated: Estimated, data: Any) -> Estimated:
    """The fit with its sample, which must be the one that it was fitted on."""
    old = estimated.problem
    if getattr(old.recipe, "loglik", True) is None:
        raise StorageError(
            "Give the log-likelihood again too, as in dc.load(path, loglik, data=data)."
        )
    if old.generated:
        raise StorageError("The sample of a second step needs its first. Run dc.two_step again.")
    problem = old.recipe.bind(Table(data))
    if difference := old.fingerprint.difference(problem.fingerprint):
        raise DataError(f"These are not the data of the saved fit: {difference}.")
    if problem.layout.names != old.layout.names or not np.array_equal(problem.omitted, old.omitted):
        raise DataError("These data give other columns than the saved fit has.")
    if not problem.maximises:
        estimate(problem, Solver())  # for its estimating equations, and what it learns from rows
        return replace(estimated, problem=problem)
    if problem.form and problem.form.model.wrapper:
        problem = problem.form.model.wrapper.attach(problem, estimated.optimum)
    loglik = problem.objective.value(estimated.optimum.working)
    if not np.isclose(loglik, estimated.optimum.loglik, rtol=1e-7, atol=1e-5):
        raise StorageError(
            f"The log-likelihood is {loglik:.10g} with this model and these data, but it was "
            f"{estimated.optimum.loglik:.10g} when the fit was saved."
        )
    return replace(estimated, problem=problem)
