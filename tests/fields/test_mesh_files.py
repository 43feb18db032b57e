"""Masked nodes, and meshes in a solver's files."""

import pickle
from itertools import product

import meshio
import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.fields.helpers import bounds, fit_field, uniform
from tests.helpers import coverage_floor, cube

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.ExtrapolationWarning")
X, NEW = uniform(20), uniform(20, seed=1)
CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
POINTS = np.array(list(product(range(4), range(3), range(3))), float) * [1, 0.5, 2]
BRICKS = np.array(
    [[9 * (i + a) + 3 * (j + b) + k + c for a, b, c in CORNERS] for i, j, k in product(range(3), range(2), range(2))]
)


def heat(x, points):
    return np.exp(x[0] * points[:, 0] / 3) + np.sin(2 * x[1]) * points[:, -1]


def block(x, name="T"):
    arrays = {name: heat(x, POINTS), "U": POINTS * x[0]}
    return meshio.Mesh(POINTS, [("hexahedron", BRICKS)], arrays, {"p": [heat(x, POINTS[BRICKS].mean(axis=1))]})


def test_a_3d_mesh_goes_from_vtu_files_to_a_vtu_of_bounds_by_the_command(command):
    for name, points in (("train", X), ("test", NEW)):
        pd.DataFrame(points, columns=["a", "b"]).assign(file=[f"{name}{n}.vtu" for n in range(20)]).to_csv(
            f"{name}.csv"
        )
        for number, x in enumerate(points):
            block(x).write(f"{name}{number}.vtu")
    fit = "fit", "train.csv", "--files", "file", "--calibration", "cv+:3", "--save", "band.uqb"
    assert "has the arrays T, U, p: name some with --output" in command(*fit)[2]
    assert "Inputs: a, b\n" in command(*fit, "--output", "t")[1]
    assert command("predict", "band.uqb", "test.csv", "--to", "bounds.vtu")[0] == 0
    files = [meshio.read(f"bounds_{number + 1}.vtu") for number in range(20)]
    lower, upper = (np.array([file.point_data[f"T_{side}"] for file in files]) for side in ("lower", "upper"))
    truth = np.array([heat(x, POINTS) for x in NEW])
    coverage = ((lower <= truth) & (truth <= upper)).all(axis=1).mean()
    assert coverage >= coverage_floor(0.9, 20, 20) and np.mean(upper - lower) < 0.1
    np.testing.assert_array_equal(files[0].cells_dict["hexahedron"], BRICKS)
    assert f"held {coverage:.1%} of 20" in command("validate", "band.uqb", "test.csv", "--files", "file")[1]
    result = uqbands.load("band.uqb")
    result.writeFields("bounds_1.vtu", NEW[1])
    with pytest.raises(ValueError, match="may hold results"):
        result.writeFields("train0.vtu", NEW[0])


@pytest.mark.parametrize(
    ("kind", "cells", "tilt", "measure"),
    [
        ("hexahedron", BRICKS, 0, 12),
        ("wedge", np.vstack([BRICKS[:, [0, 1, 2, 4, 5, 6]], BRICKS[:, [0, 2, 3, 4, 6, 7]]]), 0, 12),
        ("pyramid", BRICKS[:, :5], 0, 4),
        ("tetra10", BRICKS[:, [0, 1, 3, 4, 2, 5, 6, 7, 2, 5]], 0, 2),
        ("quad", BRICKS[::2, :4], 1, 3 * 2**0.5),
        ("polygon", BRICKS[::2, :4], 0, 3),
        ("line", BRICKS[:1, :2], 1, 2**0.5),
    ],
)
@pytest.mark.parametrize("on_cells", [False, True])
def test_an_integral_has_the_measure_of_any_kind_of_cell(kind, cells, tilt, measure, on_cells):
    points = POINTS + tilt * POINTS[:, [0]] * [0, 0, 1]
    blocks = [(kind, cells), ("vertex", [[0]])]
    data = [
        {"cell_data": {"q": [np.full(len(cells), x[0]), [9.0]]}}
        if on_cells
        else {"point_data": {"q": np.full(36, x[0])}}
        for x in X
    ]
    design = uqbands.FieldBandAlgorithm(X, [meshio.Mesh(points, blocks, **own) for own in data]).design
    assert design.response.mesh.weights @ design.y[0] == pytest.approx(measure * X[0, 0])


def test_cell_data_vectors_and_odd_names_come_back_on_the_solvers_cells(tmp_path):
    name = 'σ<&"x'
    result = fit_field(X, [block(x, name) for x in X], names=[name, "U"], folds=2)
    assert list(result.getMetaModel().getOutputDescription()) == [name, "U_0", "U_1", "U_2"]
    result.writeFields(tmp_path / "points.vtu", NEW[0])
    written = meshio.read(tmp_path / "points.vtu").point_data
    np.testing.assert_allclose(written[f"{name}_upper"], bounds(result, NEW[:1])[1, 0, :, 0])
    result = pickle.loads(pickle.dumps(fit_field(X, [None, *map(block, X[1:])], names="p", folds=2, drop_failed=True)))
    result.writeFields(tmp_path / "cells.vtu", [9, 9])
    assert (meshio.read(tmp_path / "cells.vtu").cell_data["outside_domain"][0] == 1).all()
    assert result.computeIntegral(NEW[0])[0, 1] == pytest.approx(block(NEW[0]).cell_data["p"][0].sum(), rel=0.01)


def test_bad_mesh_files_are_refused_with_their_cause(tmp_path):
    (tmp_path / "cut.vtu").write_text("<VTKFile")
    moved, fewer, runs = block(X[0]), block(X[0]), list(map(block, X))
    moved.points, fewer.cells = POINTS * 1.01, [meshio.CellBlock("hexahedron", BRICKS[1:])]
    for last, names, message in [
        (tmp_path / "cut.vtu", "T", r"cannot read .*cut\.vtu"),
        (tmp_path / "none.vtu", "T", "there is no file"),
        (moved, "T", "points of run 19 lie elsewhere"),
        (fewer, "T", "run 19 has other cells"),
        (block(X[0], "other"), "T", "run 19 has no point data 'T'"),
        (runs[0], ["T", "p"], "mix point data and cell data"),
        (runs[0], "V", "no array 'V'"),
    ]:
        with pytest.raises(ValueError, match=message):
            uqbands.FieldBandAlgorithm(X, [*runs[:-1], last], names=names)
    design = uqbands.FieldBandAlgorithm(X, [*runs[:-1], moved], moved, names="T").design
    np.testing.assert_array_equal(design.response.mesh.vertices, moved.points)


def test_masked_nodes_take_no_part_and_come_back_as_nan(tmp_path):
    mesh = ot.IntervalMesher([4, 4]).build(ot.Interval(2))
    points = np.array(mesh.getVertices())
    is_land = points[:, 0] < 0.6
    y, truth = (np.where(is_land, [heat(x, points) - 9 for x in own], np.nan) for own in (X, NEW))
    result = pickle.loads(pickle.dumps(fit_field(X, np.ma.masked_invalid(y), mesh)))
    found = bounds(result, NEW)
    np.testing.assert_array_equal(found[:, :, is_land], bounds(fit_field(X, y[:, is_land], points[is_land]), NEW))
    assert np.isnan(found[:, :, ~is_land]).all() and "10 node(s) have no value in any run" in repr(result)
    np.testing.assert_allclose(np.ravel(result.getMetaModel()(NEW[0])), truth[0], atol=0.01)
    assert result.computeMaximum(NEW[0])[0, 1] == pytest.approx(np.nanmax(truth[0]), abs=0.01)
    assert result.computeIntegral(NEW[0])[0, 1] == pytest.approx(np.nanmean(truth[0]) / 2, abs=0.01)
    check = uqbands.BandValidation(result, NEW, truth)
    np.testing.assert_array_equal(np.isnan(check.computeCoverageAlongNodes().getValues()).ravel(), ~is_land)
    shares = result.computeSobolIndices(cube(2), size=256).getAlongNodes()[0].getValues()
    assert np.isnan(np.array(shares)[~is_land]).all() and result.draw(NEW[0], truth[0]).getNbColumns() == 3
    result.writeFields(tmp_path / "map.vtu", NEW[0])
    assert len(meshio.read(tmp_path / "map.vtu").cells_dict["triangle"]) == 32
    noisy = fit_field(X, y, mesh, folds=2, standard_errors=np.abs(y) / 1e4)
    assert np.isfinite(bounds(noisy, NEW, standard_errors=np.abs(truth) / 1e4)[:, :, is_land]).all()
    y[3, 0] = np.nan
    with pytest.raises(ValueError, match="in row 3"):
        fit_field(X, y, mesh)


def test_a_map_of_a_graded_mesh_has_no_holes():
    mesh = ot.IntervalMesher([9, 3]).build(ot.Interval(2))
    mesh.setVertices(points := np.array(mesh.getVertices()) ** [4, 1])
    drawn = fit_field(X, [heat(x, points) for x in X], mesh, folds=2).draw(NEW[0])
    assert np.isfinite(drawn.getGraph(0, 0).getDrawable(0).getData()).all()


def test_a_node_that_masks_leave_alone_is_kept_and_weighs_nothing():
    y = X[:, [0]] * [1, 1, 1, np.nan, 5, np.nan, 1, 1]
    result = fit_field(X, y, [0, 1, 3, 4, 5, 6, 7, 9], folds=2)
    found = result.computeIntegral([0.5, 0.5])[0, 1], result.computeMaximum([0.5, 0.5])[0, 1]
    assert found == pytest.approx((2.5, 2.5), abs=1e-3)
    assert result.computeAverage([0.5, 0.5])[0, 1] == pytest.approx(0.5, abs=1e-3)


def test_a_wide_table_with_masks_and_coordinates_goes_to_a_vtu_by_the_command(command):
    pd.DataFrame(POINTS, columns=["east", "north", "depth"]).to_csv("nodes.csv", index=False)
    y = np.where(POINTS[:, 0] < 3, [heat(x, POINTS) for x in X], np.nan)
    pd.DataFrame(np.hstack([X, y]), columns=["a", "b", *(f"T_{n}" for n in range(36))]).to_csv("runs.csv", index=False)
    pd.DataFrame(NEW[:1], columns=["a", "b"]).to_csv("point.csv", index=False)
    options = "--field", "T_*", "--mesh", "nodes.csv", "--calibration", "cv+:2"
    assert "9 node(s) have no value" in command("fit", "runs.csv", *options, "--save", "band.uqb")[1]
    assert "known inputs only" in command("validate", "band.uqb", "runs.csv", "--field", "T_*")[1]
    assert command("predict", "band.uqb", "point.csv")[1].count("\n") == 1 + 27
    assert command("predict", "band.uqb", "point.csv", "--to", "bounds.vtu")[0] == 0
    found = meshio.read("bounds.vtu").point_data["T_mean"]
    np.testing.assert_allclose(found, np.where(POINTS[:, 0] < 3, heat(NEW[0], POINTS), np.nan), atol=0.02)
