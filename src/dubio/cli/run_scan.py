"""From a file and options to the report of `dubio scan`."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dubio.bayes.posterior import summarise
from dubio.bayes.prior import Prior, normal_prior, prior
from dubio.cli import cache
from dubio.cli.commands import listed_numbers
from dubio.errors import InputError, Status
from dubio.hierarchy.grids import model_over
from dubio.hierarchy.scan import scan
from dubio.io.measurements import read_measurements
from dubio.model.checks import require_probability
from dubio.model.correlated import Correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import independent

MAX_AXIS = 512
_GRIDS = ("mean", "std", "log_evidence", "mu", "log_likelihood", "status")


def report_of(
    file: str, shapes: str, rates: str, lower: float, upper: float, normal: str | None, cl: float
) -> dict[str, Any]:
    cache.favour_compiling()
    axes = _axis("--shapes", shapes), _axis("--rates", rates)
    require_probability("--cl", np.asarray(cl))
    belief, data = _prior(normal, lower, upper), read_measurements(file, doubt="total")
    cache.enable()
    model = data.model()
    if isinstance(model, Correlated):
        covariance = model.covariance
        if model.parameter_shape or np.count_nonzero(covariance) > model.size:
            raise InputError(
                f"{file}: a scan needs independent measurements of one quantity; for these, use "
                "combine --scan-epsilon, which also says what is correlated"
            )
    arguments = np.float64(cl), model.values, model.total_errors, belief
    jobs = (_over_grid, *arguments, *axes), (_at_named_laws, *arguments)
    with ThreadPoolExecutor(2) as pool:
        (grids, averages), named = pool.map(lambda x: cache.stored(x[0])(*x[1:]), jobs)
    status = Status(int(np.min(grids["status"])))
    if status != Status.CONVERGED:
        raise InputError(f"{file}: the scan failed: {status.explanation}")
    results = {
        name: {key: _plain(key, x[index]) for key, x in found.items()}
        for found, names in (
            (named, ("dagostini", "cowan")),
            (averages, ("averaged", "hierarchical")),
        )
        for index, name in enumerate(names)
    }
    results["averaged"]["log_evidence"] = math.nan
    return {
        "shapes": axes[0].tolist(),
        "rates": axes[1].tolist(),
        **{name: _plain(name, grids[name]) for name in _GRIDS},
        "results": results,
        "source": file,
        "title": data.title,
        "unit": data.unit,
        "size": model.size,
        "doubt": "total",
        "cl": cl,
        "prior": {
            "lower": lower,
            "upper": upper,
            "normal": listed_numbers("--prior", normal, 2) or None,
        },
    }


def _plain(name: str, numbers: Any) -> Any:
    names = np.array([status.name.lower() for status in Status])
    return (names[np.asarray(numbers)] if name == "status" else np.asarray(numbers)).tolist()


def _axis(option: str, text: str) -> np.ndarray:
    numbers = listed_numbers(option, text.replace(":", ","), MAX_AXIS)
    if not all(0 < x < math.inf for x in numbers):
        raise InputError(f"{option} is {text!r}; give positive, finite numbers")
    if ":" not in text:
        return np.unique(numbers)
    if text.count(":") != 2 or len(numbers) != 3 or numbers[2] not in range(2, MAX_AXIS + 1):
        raise InputError(f"{option} is {text!r}; give LOW:HIGH:COUNT, with 2 to {MAX_AXIS} points")
    return np.unique(np.geomspace(numbers[0], numbers[1], int(numbers[2])))


def _prior(normal: str | None, lower: float, upper: float) -> Prior | None:
    if normal is None:
        return None if (lower, upper) == (-math.inf, math.inf) else prior(lower=lower, upper=upper)
    numbers = listed_numbers("--prior", normal, MAX_AXIS)
    if len(numbers) != 2:
        raise InputError(f"--prior is {normal!r}; give its mean and width, as in 493.7,0.1")
    return normal_prior(*numbers, lower=lower, upper=upper)


def _result(model: Any, cl: Any, belief: Prior | None) -> dict[str, Any]:
    summary, ends = summarise(model, 0.5, (1 - cl) / 2, (1 + cl) / 2, prior=belief)
    own = {name: summary[name] for name in ("mean", "std", "log_evidence", "status")}
    return dict(zip(("value", "lower", "upper"), ends, strict=True)) | own


def _over_grid(cl: Any, values: Any, errors: Any, belief: Prior | None, *axes: Any) -> Any:
    found = scan(values, errors, *axes, prior=belief)
    both = model_over(found, None, by_evidence=np.array([False, True]))
    return {name: vars(found)[name] for name in _GRIDS}, _result(both, cl, belief)


def _at_named_laws(cl: Any, values: Any, errors: Any, belief: Prior | None) -> Any:
    his = ErrorOnError.dagostini()
    laws = ErrorOnError([[his.shape], [1.0]], [[his.rate], [1.0]])
    return _result(independent(values, errors, laws), cl, belief)
