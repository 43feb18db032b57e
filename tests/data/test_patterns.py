"""What a design is taken for, from its inputs alone."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from benchmarks import designs
from benchmarks.designs import grid, history, rounded_copies, stencils, sweep, time_steps
from uqbands.data.design import Design
from uqbands.data.repeats import group_equal_rows, seen_rows
from uqbands.data.table import as_table


def design_of(x, **options):
    return Design.build(as_table(x, "X"), as_table(np.arange(len(x)), "Y"), **options)


def random(count, inputs=3, seed=0):
    return np.random.default_rng(seed).uniform(size=(count, inputs))


def shuffled(x):
    return x[np.random.default_rng(1).permutation(len(x))]


HALF_FRACTION = np.column_stack([grid(*[[-1, 1]] * 4), grid(*[[-1, 1]] * 4).prod(axis=1)])
GRIDS = {
    "3x3x3": grid(3, 3, 3),
    "rows missing": shuffled(grid(4, 4, 4))[:55],
    "logarithmic": grid([1, 10, 100, 1000], [0, 1, 10, 100], 3),
    "uneven": grid([0, 0.13, 0.2, 0.71, 1], [2, 2.2, 3.9, 4.7, 5]),
    "two levels and a centre": np.vstack([grid(2, 2, 2, 2), np.full((3, 4), 0.5)]),
    "half fraction": HALF_FRACTION,
    "central composite": np.vstack([grid(*[[-1, 1]] * 3), 1.68 * np.eye(3), -1.68 * np.eye(3), np.zeros((1, 3))]),
    "large": grid(30, 30, 5),
    "replicated": np.tile(grid(4, 4), (3, 1)),
    "with a rounded copy": np.vstack([grid(4, 4), grid(4, 4).round(4)]),
}


@pytest.mark.parametrize("name", GRIDS)
def test_grids(name):
    for x in (GRIDS[name], shuffled(GRIDS[name])):
        pattern = design_of(x).pattern
        assert (pattern.name, pattern.gridded) == ("grid", tuple(range(x.shape[1])))


def test_inputs_on_levels_beside_random_ones():
    pattern = design_of(np.column_stack([random(54, 1), np.tile(grid(3, 3), (6, 1))])).pattern
    assert (pattern.name, pattern.gridded) == ("random", (1, 2))


def test_counts_flags_and_an_even_line_are_not_gridded():
    x = np.column_stack([random(200, 1), np.random.default_rng(0).binomial([1, 4], 0.3, (200, 2))])
    columns = design_of(x).inputs
    assert [(column.kind, column.level_count) for column in columns] == [("real", 0), ("whole", 2), ("whole", 5)]
    for pattern in (design_of(x).pattern, design_of(grid(30)).pattern):
        assert (pattern.name, pattern.gridded) == ("random", ())


@pytest.mark.parametrize("times", ["shared", "unequal", "own", "random"])
@pytest.mark.parametrize(("runs", "parameters"), [(6, 2), (20, 1), (20, 4)])
@pytest.mark.parametrize("seed", range(4))
def test_time_steps(runs, parameters, times, seed):
    x = time_steps(np.random.default_rng(seed), runs, 8, parameters, times)
    for rows in (x,) if times == "random" else (x, shuffled(x)):
        design = design_of(rows)
        assert design.pattern.run_inputs == tuple(range(parameters))
        np.testing.assert_array_equal(design.groups, group_equal_rows(rows[:, :-1]))


@pytest.mark.parametrize("seed", range(4))
def test_time_steps_with_a_load_that_follows_the_time(seed):
    x = time_steps(np.random.default_rng(seed), 15, 10)
    assert design_of(shuffled(np.column_stack([x, np.sin(5 * x[:, -1])]))).pattern.run_inputs == (0, 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("inputs", [2, 3, 12])
def test_near_copies_and_stencils(inputs, seed):
    generator = np.random.default_rng(seed)
    np.testing.assert_array_equal(design_of(rounded_copies(generator, 15, inputs)).groups, np.tile(np.arange(15), 2))
    for step in (1e-7, 0.05):
        assert design_of(shuffled(stencils(generator, 12, inputs, step))).group_count == 12
    jittered = np.repeat(random(12, inputs, seed), 8, axis=0) + 1e-4 * generator.normal(size=(96, inputs))
    assert design_of(np.exp(8 * jittered)).group_count == 12


@pytest.mark.parametrize("method", ["Nelder-Mead", "BFGS", "COBYLA"])
@pytest.mark.parametrize("inputs", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_an_optimisers_history_in_any_order(method, inputs, seed):
    x = history(np.random.default_rng(seed), method, inputs, 25 * inputs**2)
    for rows in (x, shuffled(x), np.vstack([random(len(x), inputs), x])):
        assert design_of(rows).pattern.flaw == "history"


@pytest.mark.parametrize(
    "x", [sweep(2, 7), sweep(3, 5), sweep(3, 10, 0.37), sweep(12, 2, 0), np.tile(sweep(3, 7), (2, 1))]
)
def test_a_sweep_and_its_domain(x):
    design = design_of(shuffled(x))
    assert design.pattern.flaw == "sweep"
    assert not design.outside(x).any()
    assert design.outside(np.full((1, x.shape[1]), 0.8)).all()


@pytest.mark.parametrize("sampler", designs.SAMPLERS)
@pytest.mark.slow
def test_ordinary_designs_are_seldom_taken_for_anything_else(sampler):
    names = [design_of(designs.ordinary_design(sampler, seed)).pattern.name for seed in range(120)]
    assert names.count("random") >= 119


def test_labels_decide_the_groups_and_join_those_that_share_an_input():
    x = time_steps(np.random.default_rng(0), 12, 4)
    assert design_of(x, groups=np.arange(48)).group_count == 48
    assert design_of(np.tile(x, (2, 1)), groups=[f"run {row // 4}" for row in range(96)]).group_count == 12
    assert design_of(np.tile(grid(10), (15, 1)), groups=np.repeat(np.arange(15), 10)).group_count == 15


@pytest.mark.parametrize("inputs", [1, 40])
def test_equal_rows_against_every_pair(inputs):
    generator = np.random.default_rng(0)
    x = random(60, inputs)[generator.integers(60, size=200)] + 1e-12 * generator.normal(size=(200, inputs))
    groups, equal = group_equal_rows(x), squareform(pdist(x, "chebyshev")) < 1e-10
    np.testing.assert_array_equal(groups[:, None] == groups, equal)
    np.testing.assert_array_equal(seen_rows(x[:50], x[50:]), equal[50:, :50].any(axis=1))
