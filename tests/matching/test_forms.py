"""Every form of measurements that the manual lists gives the plain form's answer, and a wrong one names its cause."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest

from tests.helpers import named
from tests.matching.simulators import TIMES, cooling, curve_band, ends, linear_band, named_cube, predicted, spring_band

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.MisfitWarning")
SAGS, LOADS, ERRORS = [0.15, 0.45, 0.7], [0.2, 0.5, 0.7], [0.01, 0.02, 0.03]
UNKNOWN = named_cube("stiffness", "softening")
CURVE = cooling([[0.4, 0.6]])[0]


def read(band, *given, **options):
    measurements = band().computePosterior(*given, **options).match.setting.measurements
    probes = measurements.probes
    places = np.nan_to_num(probes.conditions[probes.rows]), probes.vertices(band().predictor.design), probes.outputs
    rows = np.column_stack([*places, measurements.values, measurements.errors])
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize(
    "given",
    [
        (UNKNOWN, SAGS, ERRORS, LOADS),
        (
            ot.JointDistribution([ot.Uniform(0, 1)] * 2),
            ot.Point(SAGS),
            ot.Point(ERRORS),
            ot.Sample([[x] for x in LOADS]),
        ),
        (named_cube("load", "Softening", "stiffness"), named(SAGS, "SAG"), {"sag": ERRORS}, {"Load": LOADS}),
        (UNKNOWN, pd.DataFrame({"sag": SAGS, "load": LOADS}), pd.Series(ERRORS, name="error")),
        (UNKNOWN, {"load": [*LOADS, 0.9], "sag": [*SAGS, np.nan]}, ot.CovarianceMatrix(np.diag([*ERRORS, 0]) ** 2)),
        (UNKNOWN, {"load": [*LOADS, 0.9], "sag": [*SAGS, None]}, ot.CovarianceMatrix(np.diag(ERRORS) ** 2)),
    ],
)
@pytest.mark.sweep
def test_one_output_at_several_conditions(given):
    np.testing.assert_allclose(
        read(spring_band, *given), np.column_stack([np.zeros((3, 2)), LOADS, [0] * 3, SAGS, ERRORS])
    )


@pytest.mark.parametrize(
    ("measured", "errors"),
    [
        ([0.5, np.nan, -0.4, np.nan], [0.1, 0, 0.2, np.nan]),
        (pd.Series({"r": -0.4, "p": 0.5}), pd.Series({"p": 0.1, "r": 0.2})),
        (named([[-0.4, 0.5]], "r", "p"), [0.2, 0.1]),
        (ot.PointWithDescription(ot.Point([-0.4, 0.5]), ot.Description(["r", "p"])), {"P": 0.1, "r": 0.2, "s": 9}),
    ],
)
def test_some_of_several_outputs(measured, errors):
    np.testing.assert_allclose(
        read(linear_band, ot.Normal(2), measured, errors), [[0, 0, 0, 0.5, 0.1], [0, 0, 2, -0.4, 0.2]]
    )


@pytest.mark.parametrize(
    "measured",
    [
        CURVE[:, None],
        CURVE[None],
        {"heat": CURVE},
        {"t": TIMES[::-1], "heat": CURVE[::-1]},
        pd.Series(CURVE, TIMES),
        pd.DataFrame({"heat": CURVE[::-1]}, pd.Index(TIMES[::-1], name="t")),
        pd.DataFrame([CURVE], columns=TIMES),
        ot.Field(ot.Mesh(TIMES[:, None]), CURVE[:, None]),
        ot.ProcessSample(1, ot.Field(ot.Mesh(TIMES[:, None]), CURVE[:, None])),
    ],
)
def test_a_curve(measured):
    expected = np.column_stack([np.zeros((13, 2)), TIMES, np.zeros(13), CURVE, np.full(13, 0.01)])[::-1]
    np.testing.assert_allclose(read(curve_band, None, measured, 0.01), expected)


def test_a_curve_measured_between_its_nodes_finds_the_truth_and_predicts_the_rest():
    times = np.array([0.1, 0.6, 0.9])
    posterior = curve_band().computePosterior(None, {"t": times, "heat": np.interp(times, TIMES, CURVE)}, 0.003)
    np.testing.assert_allclose(posterior.best, [0.4, 0.6], atol=0.02)
    _, lower, upper = predicted(posterior)
    assert ((lower <= CURVE) & (upper >= CURVE)).all() and (upper - lower).max() < 0.1
    assert (ends(posterior)[0] < [0.4, 0.6]).all() and isinstance(posterior.predict()[0], ot.ProcessSample)


def test_errors_are_pooled_over_the_repeats():
    sags = np.repeat([0.15, 0.7], 4) + 0.01 * np.array([1, -1, 2, -2, 0, 1, -1, 0])
    rows = read(spring_band, UNKNOWN, sags, None, np.repeat([0.2, 0.7], 4))
    np.testing.assert_allclose(rows[:, -1], 0.01 * np.sqrt(12 / 6))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"measured": {"drop": SAGS}}, "'drop' name no output: the outputs are sag"),
        ({"measured": [np.nan] * 3}, "every measurement is missing"),
        ({"measured": [0.1, np.inf, 0.2]}, "infinite values in row 1"),
        ({"measured": ["0.1", "big", "0.2"]}, "has the text 'big'"),
        ({"measured": {"sag": SAGS[:2], "load": LOADS}, "conditions": None}, "'sag' has 2 value.*another column has 3"),
        ({"measured": {"sag": 0.3, "load": LOADS}, "conditions": None}, "'sag' has 1 value"),
        ({"standard_errors": {"sag": 0.1, "drop": 0.1}}, "'drop' names no output"),
        ({"standard_errors": ot.CorrelationMatrix(3)}, "gives no sizes"),
        ({"prior": named_cube("beta", "alpha")}, "the prior names 'beta', 'alpha'"),
        ({"measured": SAGS[:2]}, "3 conditions, but 2 rows"),
        ({"measured": {"sag": SAGS, "load": LOADS}}, "hold conditions already"),
        ({"measured": np.zeros(1001), "conditions": 0.5}, "1,000"),
        ({"standard_errors": 0}, "standard error of 'sag' is 0 in row 0.*above zero"),
        ({"standard_errors": [0.1, -0.1, 0.1]}, "is -0.1 in row 1"),
        ({"standard_errors": [0.1, 0.1]}, "one for each output or measurement"),
        ({"standard_errors": None}, "too few to estimate them"),
        ({"standard_errors": ot.CovarianceMatrix(np.ones((3, 3)))}, "not positive definite"),
        ({"standard_errors": ot.CovarianceMatrix(2)}, "has 2 rows, but there are 3"),
        ({"prior": ot.JointDistribution([ot.Uniform(0, 1), ot.Uniform(0, 1000)])}, "prior lies outside.*'softening'"),
        (
            {"prior": named_cube("stiffness", "load"), "conditions": {"load": LOADS}},
            "unknown inputs are stiffness, soft",
        ),
        ({"prior": [0, 1]}, "must be an ot.Distribution"),
        ({"conditions": None}, "each input needs a law in the prior, or a value among the conditions"),
        ({"conditions": [200, 500, 700]}, "conditions lie outside the design: 'load'"),
        ({"conditions": {"force": LOADS}}, "'force' names no input"),
        ({"conditions": [0.2, np.nan, 0.7]}, "missing, NaN or infinite"),
        ({"conditions": {"load": 0.5, "stiffness": 0.5, "softening": 0.5}}, "nothing is left to find"),
        ({"tolerance": {"drop": 0.1}}, "'drop' names no output"),
        ({"tolerance": "auto"}, "or 'learn'"),
        ({"tolerance": -1}, "takes a standard deviation"),
        ({"level": 0.99}, "needs at least 99 calibration runs"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_cause(changes, message):
    given = {"prior": UNKNOWN, "measured": SAGS, "standard_errors": 0.01, "conditions": LOADS} | changes
    with pytest.raises(ValueError, match=message):
        spring_band().computePosterior(**given)


@pytest.mark.parametrize(
    ("measured", "message"),
    [
        ({"t": [1, 300], "heat": [1, 1]}, "t = 300, but the runs' curves go from 0 to 3"),
        ({"time": [1, 2], "heat": [1, 1]}, "needs the column.s. 't'"),
        (pd.DataFrame({"heat": CURVE}, TIMES / 2), "needs the column.s. 't'"),
        (CURVE[:5], r"\(5, 1\) nodes and components"),
        (pd.Series(CURVE, 60 * TIMES), "another mesh"),
    ],
)
def test_a_curve_that_lies_elsewhere_is_refused(measured, message):
    with pytest.raises(ValueError, match=message):
        curve_band().computePosterior(None, measured, 0.01)
