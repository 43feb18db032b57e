"""Ids, the guard, and files of laws and workbooks as documented (rows 74 to 85 of the awkward inputs)."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbands
from tests.cli.test_layouts import workbook
from uqbands.plugin.laws.file import Laws

LAWS = '[inputs]\nbore = { law = "normal", mean = 50, sd = 0.005 }\nload = { law = "uniform", low = 1, high = 2 }\n'
FIT = "fit", "runs.csv", "--method", "GPScaled", "--calibration", "split:0.5", "--save"


def simulated(name, shift=0.0):
    table = pd.read_csv(name)
    table["gap"] = np.sin(3 * table.load) + 100 * (table.bore - 50) + shift
    table.to_csv(name, index=False)
    return table


@pytest.fixture
def started(command):
    Path("laws.toml").write_text(LAWS)
    command("design", "laws.toml", "--count", 30, "--seed", 1, "--to", "runs.csv")
    simulated("runs.csv")
    assert command(*FIT, "band.uqb")[0] == 0
    assert command("reliability", "laws.toml", "--threshold", "gap>2", "--save", "study.uqb")[0] == 0


@pytest.mark.usefixtures("started")
@pytest.mark.filterwarnings("ignore::uqbands.RunsWarning")
@pytest.mark.parametrize("saved", ["band.uqb", "study.uqb"])
@pytest.mark.sweep
def test_proposals_carry_their_ids_and_no_command_destroys_their_results(command, saved):
    assert command("propose", saved, "--count", 4, "--to", "batch.csv")[0] == 0
    batch = simulated("batch.csv")
    assert list(batch) == ["bore", "load", "uqbands_id", "gap"]
    assert command("propose", saved, "--to", "batch.csv")[0] == 1
    batch[:2].round({"bore": 1}).to_csv("rounded.csv", index=False)
    batch[2:3].drop(columns="uqbands_id").to_csv("plain.csv", index=False)
    assert command("add", saved, "rounded.csv")[0] == command("add", saved, "plain.csv")[0] == 0
    assert command("lost", saved, batch.uqbands_id[3])[0] == 0
    runs = pd.read_csv(io.StringIO(command("runs", saved)[1])).set_index("uqbands_id").loc[batch.uqbands_id]
    assert runs.state.tolist() == ["done"] * 3 + ["lost"]
    np.testing.assert_allclose(runs.bore, batch.bore, rtol=1e-12)

    for path in (saved, "batch.csv"):
        content = Path(path).read_bytes()
        writers = FIT, ("design", "laws.toml", "--count", 3, "--to"), ("validate", "band.uqb", "runs.csv", "--report")
        assert [command(*writer, path)[0] for writer in writers] == [1] * 3 and Path(path).read_bytes() == content
    assert command("add", saved, "batch.csv")[0] == 0
    for _ in range(2):  # its results are in the study now, and then it holds none
        assert command("propose", saved, "--count", 2, "--to", "batch.csv")[0] == 0
        assert command("predict", "band.uqb", "runs.csv", "--to", "bounds.xlsx")[0] == 0
        assert command("runs", saved, "--to", "all.csv")[0] == 0


@pytest.mark.usefixtures("started")
def test_a_changed_simulator_needs_force_and_crash_codes_an_option(command):
    command("propose", "band.uqb", "--count", 14, "--to", "batch.csv")
    table = simulated("batch.csv", shift=2.0)
    status, _, error = command("add", "band.uqb", "batch.csv")
    assert status == 1 and "--coarse" in error and "--force" in error
    assert "as if the simulator had changed" in command("add", "band.uqb", "batch.csv", "--force")[1]

    table = pd.concat([pd.read_csv("runs.csv").assign(uqbands_id=None), table.assign(gap=-1.0)[:3]])
    table.assign(gap=table.gap.where(table.gap == -1, table.gap + 4)).to_csv("runs.csv", index=False)
    assert "--failed=-1" in command(*FIT, "other.uqb", "--output", "gap")[1]
    assert command(*FIT, "other.uqb", "--output", "gap", "--failed=-1", "--design", "random")[0] == 0
    assert uqbands.load("other.uqb").getInputSample().getSize() == 30


@pytest.mark.usefixtures("started")
@pytest.mark.filterwarnings("ignore::uqbands.RunsWarning")
@pytest.mark.parametrize("saved", ["band.uqb", "study.uqb"])
@pytest.mark.sweep
def test_a_studys_own_table_can_be_filled_in_added_back_and_fitted(command, saved):
    command("propose", saved, "--count", 20)
    command("runs", saved, "--to", "all.csv")
    table = simulated("all.csv")
    table.assign(gap=table.gap[:-4]).to_csv("all.csv", index=False)
    assert command("runs", saved, "--to", "all.csv")[0] == 1
    assert command("add", saved, "all.csv")[0] == command("add", saved, "all.csv")[0] == 0
    assert command("runs", saved, "--to", "all.csv")[0] == 0
    Path("all.csv").unlink()
    assert command("lost", saved, len(table) - 5, "--force")[0] == command("runs", saved, "--to", "all.csv")[0] == 0
    assert pd.read_csv("all.csv").state.tolist()[-7:] == ["done", "lost", *["awaited"] * 4, "lost"]
    assert command("fit", "all.csv", "--method", "GPScaled", "--save", "again.uqb")[0] == 0
    again = uqbands.load("again.uqb")
    assert again.getInputSample().getDimension() == 2 and again.getInputSample().getSize() == len(table) - 5
    assert again.getGuarantee().lost == (saved == "band.uqb")


@pytest.mark.usefixtures("started")
def test_results_beside_predictions_are_never_written_over(command):
    command("predict", "band.uqb", "runs.csv", "--to", "bounds.csv")
    predictions, runs = pd.read_csv("bounds.csv"), pd.read_csv("runs.csv")
    predictions.assign(measured=runs.gap).to_csv("measured.csv", index=False)
    runs.assign(gap_lower=0.0, gap_upper=1.0).to_csv("compared.csv", index=False)
    with pd.ExcelWriter("sheets.xlsx") as book:
        predictions.to_excel(book, index=False)
        runs[:2].to_excel(book, sheet_name="results")
    for name in ("measured.csv", "compared.csv", "sheets.xlsx", "bounds.csv"):
        assert command("predict", "band.uqb", "runs.csv", "--to", name)[0] == (name != "bounds.csv")


@pytest.mark.parametrize(
    ("kind", "mean", "sd", "low"),
    [("normal", 1, 0.95, 0), ("normal", 1e6 + 1e-3, 5e-4, 1e6), ("lognormal", 1e3, 1e-3, 999.998)],
)
def test_truncated_laws_far_from_zero_or_deep_in_a_tail(kind, mean, sd, low, tmp_path):
    law = law_in(f'a = {{ law = "{kind}", mean = {mean}, sd = {sd}, low = {low} }}', tmp_path)
    values = np.ravel(law.getMarginal(0).computeQuantile(((np.arange(4000) + 0.5) / 4000).tolist()))
    assert abs(values.mean() - mean) < 3e-3 * sd and values.std() == pytest.approx(sd, rel=3e-3)


def law_in(text, tmp_path):
    (tmp_path / "laws.toml").write_text(f"[inputs]\n{text}\n")
    return Laws(tmp_path / "laws.toml").getDistribution()


@pytest.mark.parametrize("kind", ["normal", "lognormal", "gumbel", "gamma", "exponential", "weibull"])
@pytest.mark.parametrize("cut", [{"low": 6}, {"high": 15}, {"low": 6, "high": 15}], ids=str)
def test_a_truncated_law_has_the_mean_and_deviation_that_are_stated(kind, cut, tmp_path):
    stated = {"exponential": {"mean": 7}, "weibull": {"scale": 10, "shape": 3}}.get(kind, {"mean": 10, "sd": 2})
    entries = ", ".join(f"{key} = {value}" for key, value in (stated | cut).items())
    law = law_in(f'a = {{ law = "{kind}", {entries} }}', tmp_path)
    values = np.ravel(law.getMarginal(0).computeQuantile(((np.arange(4000) + 0.5) / 4000).tolist()))
    assert cut.get("low", -np.inf) <= values.min() and values.max() <= cut.get("high", np.inf)
    found = {"mean": values.mean(), "sd": values.std()}
    assert all(found[key] == pytest.approx(stated[key], rel=3e-3) for key in found.keys() & stated.keys())


def test_moments_that_no_truncated_law_has_and_a_pair_given_twice_are_errors(tmp_path):
    with pytest.raises(ValueError, match="no normal law between low and high has this mean and sd"):
        law_in('a = { law = "normal", mean = 0, sd = 1, low = 0 }', tmp_path)
    inputs = 'a = { law = "exponential", mean = 1 }\nb = { law = "exponential", mean = 1 }\n'
    pairs = '[[correlation]]\nbetween = ["a", "b"]\nrank = 0.3\n[[correlation]]\nbetween = ["b", "a"]\nrank = 0.5'
    with pytest.raises(ValueError, match="given twice"):
        law_in(inputs + pairs, tmp_path)


def test_hidden_rows_are_an_error_that_names_the_choice(command, tmp_path):
    fit = "fit", workbook(tmp_path / "runs.xlsx", float), "--method", "GPScaled", "--level", 0.5, "--save", "band.uqb"
    status, _, error = command(*fit)
    assert status == 1 and "--hidden-rows read" in error and "--hidden-rows skip" in error
    counts = [int(command(*fit, "--hidden-rows", choice)[1].split()[1]) for choice in ("read", "skip")]
    assert counts[0] == counts[1] + 1
