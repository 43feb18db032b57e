"""Reliability studies with discrete inputs and with limit states in parallel, against exact probabilities."""

import numpy as np
import openturns as ot
import pytest
from scipy import stats

import uqbands
from uqbands.plugin.laws.transform import law_of
from uqbands.studies.rare.sampler import tail_probability

SHIFTS, WEIGHTS = np.array([0.0, 1.5, -1.0]), np.array([0.9, 0.02, 0.08])


def discrete(values, weights):
    return ot.FiniteDiscreteDistribution([[float(value)] for value in values], list(weights))


def test_the_sampler_gives_a_rare_value_its_exact_probability():
    joint = ot.JointDistribution(
        [ot.Dirac(7.0), discrete([1, 2, 5], [0.5, 0.5 - 1e-5, 1e-5]), ot.Normal(), ot.Normal()]
    )
    law = law_of(joint, ("a", "b", "c", "d"))
    low, estimate, high = tail_probability(lambda x: x[:, 0] + 2 * x[:, 1] + x[:, 2], 19.0, law, 0, 0.999)
    assert law.dimension == 3 and low < 1e-5 * stats.norm.sf(2) < high < 1.3 * estimate


@pytest.mark.slow
def test_constant_whole_and_categorical_inputs(tmp_path):
    joint = ot.JointDistribution(
        [ot.Normal(), ot.Dirac(2e11), discrete(range(3), WEIGHTS), discrete([1, 2, 3], [1] * 3)]
    )
    joint.setDescription(["load", "modulus", "alloy", "bolts"])
    study = uqbands.ReliabilityStudy(joint, 4.5, budget=50, categorical={"alloy": ["b", "<a>", "c"]})
    study.run(lambda x: x[0] * x[1] / 2e11 + SHIFTS[round(x[2])] + 1 / x[3], tmp_path / "study.uqb")
    runs, result = study.getRuns(), uqbands.load(tmp_path / "study.uqb").getResult()
    assert (set(runs.modulus), set(runs.alloy), set(runs.bolts)) == ({2e11}, {"b", "<a>", "c"}, {1, 2, 3})
    truth = WEIGHTS @ stats.norm.sf(4.5 - SHIFTS[:, None] - 1 / np.arange(1, 4)).mean(axis=1)
    assert result.bracket[0] < truth < result.bracket[1] and result.estimate == pytest.approx(truth, rel=0.1)
    assert result.importance[1] == 0 and result.importance[2] > 0.1  # though the alloy that fails has the middle code
    assert {2e11} == set(np.array(result.design_points)[:, 1])
    result.writeReport(tmp_path / "report.html")
    assert all(text in (tmp_path / "report.html").read_text() for text in ("<td>&lt;a&gt;</td>", "Dirac", "Normal(mu"))


@pytest.mark.parametrize(
    ("system", "truth", "event"),
    [
        ("parallel", stats.norm.sf(2) ** 2 * stats.norm.sf(-1), "a > 2 and b < -2 and c > -1"),
        (
            [["a", "b"], ["a", "c"]],
            stats.norm.sf(2) * (1 - stats.norm.cdf(2) * stats.norm.cdf(-1)),
            "(a > 2 and b < -2) or",
        ),
    ],
)
@pytest.mark.sweep
def test_limit_states_in_parallel(system, truth, event):
    thresholds, fails = {"a": 2, "b": -2, "c": -1}, ["above", "below", "above"]
    study = uqbands.ReliabilityStudy(ot.Normal(3), thresholds, fails, budget=40, system=system)
    study.run(lambda x: x)
    result = study.getResult()
    assert result.bracket[0] < truth < result.bracket[1] and result.estimate == pytest.approx(truth, rel=0.05)
    assert event in repr(result)


@pytest.mark.slow
def test_a_jump_in_one_output_does_not_fail_a_parallel_system_alone():
    study = uqbands.ReliabilityStudy(ot.Normal(2), [50.0, 2.0], budget=70, system="parallel")
    study.run(lambda x: [x[0] + 100 * (x[0] > 1.5), x[1]])
    result, truth = study.getResult(), stats.norm.sf(1.5) * stats.norm.sf(2)
    assert result.bracket[0] < truth < result.bracket[1] and result.estimate == pytest.approx(truth, rel=0.3)


def test_inputs_that_are_all_discrete():
    study = uqbands.ReliabilityStudy(ot.JointDistribution([ot.Poisson(3.0)] * 2), 15.5, budget=40)
    study.run(sum)
    low, high = study.getResult().bracket
    assert low < stats.poisson(6).sf(15) < high < 6 * low


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": "both"}, "system must be"),
        ({"system": ["a", "b"]}, "system must be"),
        ({"system": [["a"]]}, "each output must be in some list"),
        ({"system": [["a", "z"]]}, "no output 'z'"),
        ({"categorical": ["X0"]}, "too many for categories"),
    ],
)
def test_a_bad_system_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        uqbands.ReliabilityStudy(ot.Normal(2), {"a": 1, "b": 1}, **options)
