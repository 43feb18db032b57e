import copy
import pickle
import subprocess
import sys

import numpy as np
import openturns as ot
import pytest
from matplotlib.figure import Figure
from openturns.usecases import cantilever_beam
from openturns.viewer import View

import uqbands
from tests.helpers import QUICK, bounds, every_method, fit, method_name, named, noisy, smooth

BEAM = cantilever_beam.CantileverBeam()
LAW = BEAM.independentDistribution


@pytest.fixture(scope="module", params=["default", "plain"])
def beam(request):
    ot.RandomGenerator.SetSeed(0)
    x = LAW.getSample(50)
    return fit(x, BEAM.model(x), calibration=uqbands.CVPlus(4), **({} if request.param == "default" else QUICK))


def functions(result):
    return result.getMetaModel(), result.getLowerBound(), result.getUpperBound()


def event(function):
    return ot.ThresholdEvent(ot.CompositeRandomVector(function, ot.RandomVector(LAW)), ot.Greater(), 0.21)


def test_it_is_a_metamodel_result_with_named_functions(beam):
    assert isinstance(beam, ot.MetaModelResult)
    assert beam.getInputSample().getSize() == 50
    assert [f.getOutputDescription()[0] for f in functions(beam)] == ["y0", "y0_lower", "y0_upper"]
    points = LAW.getSample(200)
    for function, expected in zip(functions(beam)[1:], bounds(beam, points), strict=True):
        assert list(function.getInputDescription()) == ["E", "F", "L", "I"]
        np.testing.assert_array_equal(np.ravel(function(points)), expected)
        assert function(points[0])[0] == pytest.approx(expected[0], rel=1e-7)
        assert ot.MetaModelValidation(BEAM.model(points), function(points)).computeR2Score()[0] > 0.999


def test_monte_carlo_form_and_sobol_agree_with_the_true_model(beam):
    def studies(function):
        ot.RandomGenerator.SetSeed(1)
        sampling = ot.ProbabilitySimulationAlgorithm(event(function), ot.MonteCarloExperiment())
        sampling.setMaximumOuterSampling(20)
        sampling.setBlockSize(200)
        sampling.setMaximumCoefficientOfVariation(0.0)
        sampling.run()
        solver = ot.AbdoRackwitz()
        solver.setStartingPoint(LAW.getMean())
        form = ot.FORM(solver, event(function))
        form.run()
        design = ot.SobolIndicesExperiment(LAW, 500).generate()
        indices = ot.SaltelliSensitivityAlgorithm(design, function(design), 500).getFirstOrderIndices()
        return [sampling.getResult().getProbabilityEstimate(), form.getResult().getEventProbability(), *indices]

    truth, lower, upper = map(studies, (BEAM.model, *functions(beam)[1:]))
    np.testing.assert_allclose([lower, upper], [truth, truth], rtol=0.05, atol=0.002)
    assert lower[0] <= truth[0] <= upper[0]


def test_the_means_derivatives_are_the_true_models_in_si_units(beam):
    point, scale = LAW.getMean(), np.array(LAW.getStandardDeviation())
    for function in functions(beam)[:1]:
        found, truth = (np.ravel(f.gradient(point)) * scale for f in (function, BEAM.model))
        assert np.linalg.norm(found - truth) < 3e-3 * np.linalg.norm(truth)
        found, truth = (np.array(f.hessian(point))[:, :, 0] * np.outer(scale, scale) for f in (function, BEAM.model))
        assert np.linalg.norm(found - truth) < 0.05 * np.linalg.norm(truth)


def assert_gradients(result, points, ranges, step):
    """Fit a parabola along each input, and leave out the points where its misfit shows a switch of fold."""
    offsets, checked = np.linspace(-step, step, 21), 0
    for function in functions(result):
        for point in points:
            lines = [np.ravel(function(point + np.outer(offsets, axis))) for axis in np.diag(ranges)]
            coefficients, misfit, *_ = np.polyfit(offsets, np.transpose(lines), 3, full=True)
            expected = coefficients[2]
            if np.sqrt(misfit.max()) < 3e-5 * step * np.linalg.norm(expected):
                checked += 1
                assert np.linalg.norm(np.ravel(function.gradient(point)) * ranges - expected) < 1e-4 * np.linalg.norm(
                    expected
                )
    assert checked >= 2 * len(points)


def test_gradients_on_the_beam_are_right_away_from_the_switches(beam):
    ot.RandomGenerator.SetSeed(2)
    assert_gradients(beam, np.array(LAW.getSample(8)), np.ptp(beam.getInputSample(), axis=0), 1e-3)


@pytest.mark.parametrize("method", [method for method in every_method() if method.differentiable], ids=method_name)
@pytest.mark.sweep
def test_gradients_of_every_smooth_method(method):
    assert_gradients(fit(*noisy(80), method=method, calibration=uqbands.CVPlus(2)), noisy(6, 1)[0], np.ones(2), 1e-4)


def test_cqr_refuses_derivatives():
    for function in functions(fit(*noisy(40), method=uqbands.CQR(trees=5), calibration=uqbands.Split())):
        with pytest.raises((RuntimeError, ValueError), match="no useful derivatives"):
            function.gradient([0.5, 0.5])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_it_survives_copies(beam, clone):
    points = LAW.getSample(5)
    np.testing.assert_allclose(bounds(clone(beam), points), bounds(beam, points), rtol=1e-12)
    np.testing.assert_allclose(clone(beam.getUpperBound())(points), beam.getUpperBound()(points), rtol=1e-12)


def test_levels_are_nested_and_need_no_refit():
    result, new = fit(*noisy(60), **QUICK), noisy(30, 1)[0]
    stack = np.array([bounds(result, new, level) for level in (0.5, 0.8, 0.9, 0.98)])
    assert (np.diff(stack[:, 0], axis=0) < 0).all()
    assert (np.diff(stack[:, 1], axis=0) > 0).all()
    assert (result.getLevel(), result.recalibrate(level=0.8).getLevel()) == (0.9, 0.8)
    np.testing.assert_array_equal(bounds(result.recalibrate(level=0.8), new), stack[1])
    assert result.computeBounds(np.empty((0, 2)))[0].getSize() == 0


def test_it_prints_what_it_is_and_keeps_names_as_text():
    x, y = smooth(20)
    result = fit(named(x, "<script>", "b"), named(y, "out"), **QUICK)
    for words in ("GPScaled", "CV+", "<script>, b", "aims at 90%", "Next: validate"):
        assert words in str(result)
    assert str(result).startswith("out: the 90% band is typically") and "matern52" not in str(result)
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()


@pytest.mark.parametrize(("inputs", "kind"), [(1, ot.Graph), (3, ot.GridLayout)])
@pytest.mark.parametrize("side", ["both", "upper"])
def test_draw_shows_the_band(inputs, kind, side):
    drawing = fit(*noisy(30, inputs=inputs), side=side, **QUICK).draw()
    assert isinstance(drawing, kind)
    assert "90% band" in list((drawing if inputs == 1 else drawing.getGraph(0, 0)).getLegends())
    View(drawing, figure=Figure())


def test_progress_is_silent_off_a_terminal_unless_asked(capsys):
    fit(*smooth(12), **QUICK)
    assert capsys.readouterr() == ("", "")
    fit(*smooth(12), progress=True, **QUICK)
    assert "Fitting" in capsys.readouterr().err


def test_there_is_no_result_before_run():
    with pytest.raises(ValueError, match="call run"):
        uqbands.BandAlgorithm(*smooth(12)).getResult()


@pytest.mark.slow
def test_importing_and_fitting_load_no_heavy_library():
    program = """
import sys, numpy as np
from uqbands import *
x = np.arange(12.0)
algorithm = BandAlgorithm(x, np.sin(x), calibration=CVPlus(2))
algorithm.run()
algorithm.getResult().computeBounds(x)
print(sorted({"torch", "cvxpy", "sklearn", "pandas", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
