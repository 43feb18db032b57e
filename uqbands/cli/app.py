"""The commands and their options. The work is imported only when one runs, so that help is quick."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import uqbands
from uqbands.storage.schema import methods as registered_methods

EXIT_STATUSES = {"holds": 0, "below level": 3, "contradicted": 4, "inconclusive": 5}

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
METHODS = list(registered_methods())


def _method_name(typed: str) -> str:
    for name in METHODS:
        if name.lower() == typed.lower().replace("-", "").replace("_", ""):
            return name
    raise typer.BadParameter(f"{typed!r} is not one of {', '.join(METHODS)}")


Runs = Annotated[Path, Argument(help="A table of runs: text with any usual separator, or .xlsx.", show_default=False)]
BandFile = Annotated[Path, Argument(help="A band saved by `uqbands fit`.", show_default=False)]
Outputs = Annotated[
    list[str] | None, Option("--output", "-o", help="An output column; repeat for more. [default: the last]")
]
Inputs = Annotated[list[str] | None, Option("--inputs", "-i", help="Input columns, with commas. [default: the others]")]
Group = Annotated[
    str | None, Option(help="A column of labels, numbers or text: rows with the same one are held out together.")
]
Categorical = Annotated[
    list[str] | None, Option(help="Inputs whose numbers are categories, with commas. Text needs no mention.")
]
Errors = Annotated[
    list[str] | None, Option(help="The column of the runs' standard errors, or one for each output, with commas.")
]
Limits = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]LOW:HIGH", help="What an output can never pass. Either end may be left out."),
]
Level = Annotated[float, Option(help="The coverage, between 0 and 1.")]
OtherLevel = Annotated[float | None, Option("--level", help="The coverage. [default: the band's]")]
Report = Annotated[Path | None, Option(help="Write an HTML validation report here.")]
DropFailed = Annotated[bool, Option("--drop-failed", help="Leave out runs with missing, NaN or infinite values.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, . or , if the table leaves a doubt.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Seed = Annotated[int, Option(min=0, help="Fixes the folds.")]
Jobs = Annotated[int, Option(help="Worker processes; -1 for all cores.")]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"uqbands {uqbands.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fit a surrogate to simulator runs, with a band that holds new runs at a stated rate."""


@app.command()
def fit(
    runs: Runs,
    save: Annotated[Path, Option(help="Write the band here.", show_default=False)],
    outputs: Outputs = None,
    inputs: Inputs = None,
    group: Group = None,
    categorical: Categorical = None,
    standard_errors: Errors = None,
    limits: Limits = None,
    level: Level = 0.9,
    method: Annotated[str, Option(parser=_method_name, metavar="NAME", help=f"{', '.join(METHODS)}.")] = "ResidualKSoS",
    report: Report = None,
    side: Annotated[str, Option(help="both, lower or upper.")] = "both",
    confidence: Annotated[float | None, Option(help="As in 95/95: the chance that this band covers its level.")] = None,
    simultaneous: Annotated[bool, Option("--simultaneous", help="Cover all outputs at once.")] = False,
    by: Annotated[str | None, Option(help="A categorical input: the level holds within each category.")] = None,
    coarse: Annotated[Path | None, Option(help="A table of a coarser code's runs, with the same columns.")] = None,
    drop_failed: DropFailed = False,
    decimal: Decimal = None,
    sheet: Sheet = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
) -> None:
    """Fit a band and save it. A report cross-validates the fit, which takes longer."""
    from . import work
    from .runs import Source, limits_in

    work.check_files([runs, *filter(None, [coarse])], [save, report])
    x, y, errors, categories = Source(runs, decimal, sheet, group, standard_errors).runs(inputs, outputs, categorical)
    names, mean = (x.names_or("X"), y.names_or("Y")), None
    if coarse is not None:
        labels = [x.words[place].labels if place in x.words else None for place in range(len(names[0]))]
        mean = uqbands.MultiFidelity(*Source(coarse, decimal).matching(*names, labels)[:2])
    by = (
        by
        if by is None or by in names[0]
        else next((name for name in names[0] if name.casefold() == by.casefold()), by)
    )
    algorithm = uqbands.BandAlgorithm(
        x,
        y,
        level=level,
        method=getattr(uqbands, method)(),
        mean=mean,
        side=side,
        confidence=confidence,
        simultaneous=simultaneous,
        groups=x.groups,
        categorical=categories,
        by=by,
        standard_errors=errors,
        limits=limits_in(limits, names[1]),
        drop_failed=drop_failed,
        seed=seed,
        n_jobs=jobs,
    )
    with warnings.catch_warnings(action="ignore", category=uqbands.SuspectRunsWarning):  # the summary opens with it
        algorithm.run()
    algorithm.getResult().save(save)
    typer.echo(f"{algorithm.getResult()}\nSaved the band to {save}.")
    if report is not None:
        check = uqbands.BandValidation(algorithm.getResult(), n_jobs=jobs)
        check.writeReport(report)
        typer.echo(f"{check.getVerdict()}\nWrote the report to {report}.")


@app.command()
def predict(
    band: BandFile,
    points: Annotated[Path, Argument(help="A table of inputs, or - for standard input.", show_default=False)],
    to: Annotated[Path | None, Option(help="Write the table here. [default: standard output]")] = None,
    level: OtherLevel = None,
    standard_errors: Errors = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Write each output's mean and bounds at new points, as comma-separated values."""
    from . import work
    from .runs import Source

    work.check_files([band, points], [to])
    work.predict(uqbands.load(band).recalibrate(level=level), Source(points, decimal, sheet, None, standard_errors), to)


@app.command()
def validate(
    band: BandFile,
    runs: Runs,
    group: Group = None,
    report: Report = None,
    as_json: Annotated[bool, Option("--json", help="Print all the figures as JSON.")] = False,
    level: OtherLevel = None,
    standard_errors: Errors = None,
    drop_failed: DropFailed = False,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Check a band on test runs.

    The exit status is 0 if it holds, 3 if it covers less than its level, 4 if its guarantee is contradicted, and 5 if
    the runs are too few to tell.
    """
    from . import work
    from .runs import Source

    work.check_files([band, runs], [report])
    result = uqbands.load(band)
    x, y, errors, _ = Source(runs, decimal, sheet, group, standard_errors).like(result.predictor.design)
    work.watch_domain(result, x)
    check = uqbands.BandValidation(
        result, x, y, level=level, groups=x.groups, standard_errors=errors, drop_failed=drop_failed
    )
    if report is not None:
        check.writeReport(report)
    typer.echo(json.dumps(check.getFigures(), indent=2) if as_json else work.validation_text(result, check))
    raise typer.Exit(EXIT_STATUSES[check.getVerdict().status])


@app.command()
def compare(
    runs: Runs,
    outputs: Outputs = None,
    inputs: Inputs = None,
    group: Group = None,
    categorical: Categorical = None,
    standard_errors: Errors = None,
    limits: Limits = None,
    level: Level = 0.9,
    methods: Annotated[
        list[str] | None,
        Option("--method", parser=_method_name, metavar="NAME", help="Repeat for more. [default: all]"),
    ] = None,
    drop_failed: DropFailed = False,
    decimal: Decimal = None,
    sheet: Sheet = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
) -> None:
    """Show the methods side by side, by cross-validation on the same folds."""
    from uqbands.data.design import Design

    from . import work
    from .runs import Source, limits_in

    x, y, errors, categories = Source(runs, decimal, sheet, group, standard_errors).runs(inputs, outputs, categorical)
    design = Design.build(x, y, drop_failed, None, x.groups, errors, categories, limits_in(limits, y.names_or("Y")))
    chosen = {name: getattr(uqbands, name)() for name in methods or METHODS}
    typer.echo(work.comparison_text(design, chosen, level, seed, jobs))


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="uqbands")
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, ModuleNotFoundError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        typer.echo(f"Error: {cause}", err=True)
        sys.exit(1)
