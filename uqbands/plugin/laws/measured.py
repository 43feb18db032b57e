"""A law from a column of measurements: fitted by maximum likelihood and tested, or empirical."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openturns as ot
from scipy.optimize import minimize

from uqbands.data.options import check_choice
from uqbands.data.table import digits_for, listed
from uqbands.data.toml_file import check_keys, text_in
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import discrete_law
from uqbands.tables.reader import LAYOUT_KEYS, column_in, layout_in, read_columns

from .parametric import LAWS, POSITIVE_LAWS, in_words, numbers_in, parameters_of, truncated

_MIN_MEASUREMENTS, _MIN_FOR_THREE_PARAMETERS, _MAX_MEASUREMENTS = 5, 20, 20_000
_RESAMPLES, _TEST_LEVEL = 199, 0.05


class _Family(NamedTuple):
    name: str  # SciPy's
    known: dict[str, float]  # the parameters that are not fitted
    of_logarithms: bool = False  # they have a location and a scale, whose fit cannot go astray


_FAMILIES = {
    "normal": _Family("norm", {}),
    "lognormal": _Family("norm", {}, True),
    "gumbel": _Family("gumbel_r", {}),
    "gamma": _Family("gamma", {"loc": 0.0}),
    "weibull": _Family("gumbel_l", {}, True),
    "exponential": _Family("expon", {"loc": 0.0}),
    "gev": _Family("genextreme", {}),
}


def _likeliest_gev(x: Array) -> tuple[float, float, float]:
    """Return SciPy's parameters. Its own fit is slow, and stops short from a start that is near 0."""

    def loss(parameters: Array) -> float:
        shape, location, log_scale = parameters
        if abs(shape) >= 1 or (scaled := -shape * (x - location) / np.exp(log_scale)).min() <= -1:
            return np.inf
        reduced = -np.log1p(scaled) / shape if shape else (x - location) / np.exp(log_scale)
        return float(len(x) * log_scale + np.sum((1 - shape) * reduced + np.exp(-reduced)))

    scale = x.std() * np.sqrt(6) / np.pi  # Gumbel's law of the same moments, whose support holds every value
    start = np.array([0.0, x.mean() - np.euler_gamma * scale, np.log(scale)])
    options = {"initial_simplex": start + 0.05 * np.eye(4, 3, -1), "xatol": 1e-5, "maxiter": 2000}
    shape, location, log_scale = minimize(loss, start, method="Nelder-Mead", options=options).x
    return shape, location, np.exp(log_scale)


class _Fit:
    """SciPy works on standardised values, so that the measurements' unit changes nothing."""

    def __init__(self, kind: str, values: Array) -> None:
        from scipy import stats

        self.kind, self.family = kind, _FAMILIES[kind]
        x = np.log(values) if self.family.of_logarithms else values
        self.centre, self.spread = 0.0 if self.family.known else x.mean(), x.std()
        self.x, self.scipys = (x - self.centre) / self.spread, getattr(stats, self.family.name)
        self.fitted = self._fitted_to(self.x)
        jacobian = len(x) * np.log(self.spread) + (x.sum() if self.family.of_logarithms else 0)
        log_likelihood = self.fitted.logpdf(self.x).sum() - jacobian
        self.bic = len(parameters_of(kind)) * np.log(len(x)) - 2 * log_likelihood

    def _fitted_to(self, x: Array) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            known = {f"f{key}": value for key, value in self.family.known.items()}
            return self.scipys(*_likeliest_gev(x) if self.kind == "gev" else self.scipys.fit(x, **known))

    @property
    def parameters(self) -> dict[str, float]:
        """They are those that a file would give."""
        *shapes, location, scale = self.fitted.args
        location, scale = self.centre + self.spread * location, self.spread * scale
        match self.kind:
            case "gev":
                found = [location, scale, -shapes[0]]
            case "weibull":
                found = [np.exp(location), 1 / scale]
            case "lognormal":
                found = [mean := np.exp(location + scale**2 / 2), mean * np.sqrt(np.expm1(scale**2))]
            case _:
                found = [self.centre + self.spread * self.fitted.mean(), self.spread * self.fitted.std()]
        return dict(zip(parameters_of(self.kind), map(float, found), strict=False))

    @property
    def is_regular(self) -> bool:
        return bool(np.isfinite(self.bic)) and abs(self.parameters.get("shape", 0) * (self.kind == "gev")) < 0.999

    def p_value(self) -> float:
        """Anderson and Darling's test, which weighs the tails. Each resample is fitted again."""

        def statistic(x: Array, law: Any) -> float:
            x, weights = np.sort(x), 2 * np.arange(len(x)) + 1
            return float(-len(x) - weights @ (law.logcdf(x) + law.logsf(x)[::-1]) / len(x))

        generator, observed = np.random.default_rng(0), statistic(self.x, self.fitted)
        resamples = (self.fitted.rvs(len(self.x), generator) for _ in range(_RESAMPLES))
        return (1 + sum(statistic(x, self._fitted_to(x)) >= observed for x in resamples)) / (1 + _RESAMPLES)

    def distance(self) -> float:
        """Return Kolmogorov's: the largest gap between the law's distribution function and the measurements'."""
        levels = self.fitted.cdf(np.sort(self.x))
        return float(np.abs(levels - (np.arange(len(levels)) + 0.5) / len(levels)).max() + 0.5 / len(levels))


def _measurements(given: dict[str, Any], home: Path, optional: tuple[str, ...]) -> tuple[Array, str, dict[str, float]]:
    """Also return where they come from, and any low and high. Empty cells are skipped: columns differ in length."""
    check_keys(given, ("data", "column"), (*optional, *LAYOUT_KEYS))
    if not (path := home / text_in(given, "data")).is_file():
        raise ValueError(f"there is no table of measurements {str(path)!r}")
    table = read_columns(path, [column_in(given, "column")], layout_in(given), _MAX_MEASUREMENTS)
    table = table.rows(~np.isnan(table.values[:, 0])).finite()
    values, ends = table.values[:, 0], numbers_in({key: given[key] for key in ("low", "high") if key in given})
    if len(values) < _MIN_MEASUREMENTS or not np.ptp(values):
        raise ValueError(f"it needs {_MIN_MEASUREMENTS} measurements that are not all equal; it has {len(values)}")
    if (beyond := (values < ends.get("low", -np.inf)) | (values > ends.get("high", np.inf))).any():
        raise ValueError(f"{path} has measurements beyond low or high, in {table.name_rows(beyond)}")
    return values, f"the {len(values):,} measurements in {table.name_column(0)} of {given['data']}", ends


def _why_unfit(kind: str, values: Array) -> str | None:
    if kind in POSITIVE_LAWS and values.min() <= 0:
        return f"a {kind} law has no value of 0 or under, and a measurement is {values.min():g}"
    if kind == "gev" and len(values) < _MIN_FOR_THREE_PARAMETERS:
        return f"a gev law has three parameters, which need {_MIN_FOR_THREE_PARAMETERS} measurements"
    return None


def fitted(kind: str, given: dict[str, Any], home: Path) -> tuple[ot.Distribution, Callable[[], str]]:
    """Also return a function that tests the fit, and says all in words. "best" is the family of the lowest BIC."""
    if kind not in (*_FAMILIES, "best"):
        raise ValueError(f"measurements can fit a law among {listed(_FAMILIES)}, or the best of these")
    values, source, ends = _measurements(given, home, ("low", "high"))
    if kind != "best" and (reason := _why_unfit(kind, values)):
        raise ValueError(reason)
    kinds = [name for name in _FAMILIES if kind in (name, "best") and not _why_unfit(name, values)]
    if not (fits := [fit for name in kinds if (fit := _Fit(name, values)).is_regular]):
        raise ValueError(f"no {kind} law fits {source}")
    best = min(fits, key=lambda fit: fit.bic)

    def tested() -> str:
        law = f"{best.kind}, {in_words(best.parameters, digits_for(values))}"
        cut = f", then cut at {in_words(ends)}" if ends else ""
        choice = f" It has the lowest BIC of {listed(kinds)}, which flatters its test." if kind == "best" else ""
        p_value = best.p_value()
        verdict = "The measurements reject it" if p_value <= _TEST_LEVEL else "The measurements do not reject it"
        quality = f"Anderson-Darling p-value {p_value:.2g}, largest gap in probability {best.distance():.2g}"
        if p_value <= _TEST_LEVEL:
            warnings.warn(f"{source} reject the {best.kind} law ({quality}): try another law", stacklevel=1)
        return f"{law}, fitted to {source}{cut}. {verdict} ({quality}).{choice}"

    return truncated(LAWS[best.kind](**best.parameters), ends.get("low"), ends.get("high")), tested


def empirical(given: dict[str, Any], home: Path) -> tuple[ot.Distribution, str]:
    check_choice("smooth", is_smooth := given.get("smooth", False), (False, True))
    values, source, ends = _measurements(given, home, ("smooth", "low", "high") if is_smooth else ("smooth",))
    digits = digits_for(values)
    span = f"from {values.min():.{digits}g} to {values.max():.{digits}g}"
    if not is_smooth:
        atoms, counts = np.unique(values, return_counts=True)
        return discrete_law(atoms, counts / len(values)), f"empirical: one of {source}, {span}, and nothing beyond"
    bandwidth = 1.06 * values.std(ddof=1) * len(values) ** -0.2  # Silverman's rule
    law = ot.KernelSmoothing().build(values[:, None], [bandwidth])
    words = f"empirical: {source}, {span}, smoothed by a normal kernel of sd {bandwidth:.3g}"
    return truncated(law, ends.get("low"), ends.get("high")), words + (
        f", then cut at {in_words(ends)}" if ends else ""
    )
