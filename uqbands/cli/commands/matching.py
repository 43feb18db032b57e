"""Finding the inputs from measurements."""

import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import uqbands
from uqbands import cli
from uqbands.cli import options as o

MISFIT = 7  # the exit status when no inputs reproduce the measurements


def match(
    saved: Annotated[Path, Argument(help="A band; a matching study; or a file of laws, to start one.")],
    measured: Annotated[
        Path | None, Argument(help="A table of measurements, with any known conditions. A study has its own.")
    ] = None,
    laws: Annotated[Path | None, Option(help="The unknown inputs' prior. [default: uniform over the runs]")] = None,
    errors: Annotated[
        list[str] | None,
        Option(
            "--standard-errors",
            metavar="[OUTPUT=]NUMBER|PERCENT%|COLUMN",
            help="Each measurement's own error; repeat for each output. [default: from repeats]",
        ),
    ] = None,
    shared: Annotated[
        list[str] | None,
        Option("--shared-errors", metavar="AS ABOVE", help="A further error that moves the measurements together."),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="[OUTPUT=]NUMBER|learn", help="The standard deviation of the simulator's own error."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option("--output", "-o", metavar="OUTPUT[=COLUMN]", help="A column to match; repeat for more. [default: all]"),
    ] = None,
    time: Annotated[str | None, Option(help="The column of times, in a measured curve.")] = None,
    level: Annotated[float | None, Option(help="The probability of holding the truth. [default: 0.9]")] = None,
    sample: Annotated[Path | None, Option(help="Write 1,000 points of the posterior here.")] = None,
    predict: Annotated[Path | None, Option(help="A table of new conditions at which to predict.")] = None,
    to: Annotated[Path | None, Option(help="Write the predictions here.")] = None,
    report: o.Report = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
    save: Annotated[Path | None, Option(help="From a file of laws: write the new study here.")] = None,
    budget: Annotated[int | None, Option(help="From a file of laws: the runs to ask for. [default: 100]")] = None,
    failed: o.Failed = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    transpose: o.Transpose = False,
    seed: o.Seed = 0,
) -> None:
    """Find the inputs that reproduce measurements, from a band or by a study that chooses its runs.

    The exit status is 7 if none do.
    """
    cli.files.check([saved, measured, laws, predict], [sample, to, report, save])
    cli.files.check_report(report, study, simulator)
    layout = {"decimal": decimal, "sheet": sheet, "header": header, "hidden_rows": hidden_rows, "transpose": transpose}
    told = {"standard_errors": errors, "shared_errors": shared, "output": outputs, "time": time}
    source = cli.runs.Source(measured, decimal, sheet, header, hidden_rows, transpose=transpose) if measured else None
    table = cli.measured.MeasuredTable(source, errors, shared, outputs, time)
    options = {
        "level": 0.9 if level is None else level,
        "tolerance": cli.measured.tolerance_in(tolerance),
        "seed": seed,
    }
    if saved.suffix.lower() == ".toml":
        answers = {"laws": laws, "sample": sample, "predict": predict, "to": to, "report": report}
        cli.typed.refuse_unused("when a study is started", True, **answers)
        if save is None:
            raise ValueError("a file of laws starts a study, which needs --save: to match a band, name the band first")
        prior, codes = uqbands.Laws(saved), cli.typed.codes_in(failed)
        values, covariance = table.read(prior.names, prior.labels, None)
        budget = 100 if budget is None else budget
        started = uqbands.MatchingStudy(prior, values, covariance, budget=budget, time=time, failed=codes, **options)
        started.save(save)
        return typer.echo(f"{started}\nSaved it to {save}. Make its runs with `uqbands run`, or `propose` and `add`.")

    cli.typed.refuse_unused("without a file of laws first", True, save=save, budget=budget, failed=failed)
    cli.typed.refuse_unused("without --to", to is None, predict=predict)
    with warnings.catch_warnings(action="ignore", category=uqbands.MisfitWarning):  # the text opens with it
        if isinstance(opened := uqbands.load(saved), uqbands.MatchingStudy):
            if measured is not None:
                raise ValueError(f"{saved} is a study with its own measurements: leave {measured} out")
            unused = {"laws": laws, "tolerance": tolerance, "level": level, "seed": seed or None}
            cli.typed.refuse_unused("for a study, which has its own", True, **unused, **told, **layout)
            posterior = opened.getResult()
        else:
            band = cli.files.band_in(opened, saved)
            design = band.predictor.design
            labels = [column.labels for column in design.inputs]
            values, covariance = table.read(design.input_names, labels, design.response)
            posterior = band.computePosterior(laws and uqbands.Laws(laws), values, covariance, **options)
    typer.echo(posterior)
    if sample is not None:
        cli.posterior_tables.write_sample(posterior, sample)
    if to is not None:
        cli.posterior_tables.write_predictions(posterior, predict, to)
    if report is not None:
        posterior.writeReport(report, study=study, data=(measured or saved).name, simulator=simulator)
        typer.echo(f"Wrote the report to {report}.")
    if not posterior.is_consistent:
        raise typer.Exit(MISFIT)
    return None
