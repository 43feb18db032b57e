"""Fitting a band, describing it, using it and checking it."""

import json
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import uqbands
from uqbands.cli import options as o

EXIT_STATUSES = {"holds": 0, "below level": 3, "contradicted": 4, "inconclusive": 5}


def fit(
    runs: o.Runs,
    save: Annotated[Path, Option(help="Write the band here.", show_default=False)],
    outputs: o.Outputs = None,
    inputs: o.Inputs = None,
    group: o.Group = None,
    categorical: o.Categorical = None,
    standard_errors: o.Errors = None,
    limits: o.Limits = None,
    field: o.Field = None,
    time: o.Time = None,
    level: o.Level = 0.9,
    method: Annotated[
        str | None, Option(parser=o.method_name, metavar="NAME", help=f"{', '.join(o.METHODS)}. [default: the first]")
    ] = None,
    calibration: Annotated[
        str | None,
        Option(
            metavar="split[:SHARE]|cv+[:FOLDS]",
            help="A split is exact, and lets you add proposed runs. [default: by size]",
        ),
    ] = None,
    side: Annotated[str, Option(help="both, lower or upper.")] = "both",
    confidence: Annotated[float | None, Option(help="As in 95/95: the chance that this band covers its level.")] = None,
    simultaneous: Annotated[bool, Option("--simultaneous", help="Cover all outputs at once.")] = False,
    pointwise: Annotated[bool, Option("--pointwise", help="Cover each time of a curve on its own.")] = False,
    by: Annotated[str | None, Option(help="A categorical input: the level holds within each category.")] = None,
    coarse: Annotated[Path | None, Option(help="A table of a coarser code's runs, with the same columns.")] = None,
    design: o.Design = "auto",
    failed: o.Failed = None,
    drop_failed: o.DropFailed = False,
    report: o.Report = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = 1,
) -> None:
    """Fit a band and save it. A report cross-validates the fit, which takes longer."""
    from uqbands.cli import files, typed
    from uqbands.cli.fields import Layout
    from uqbands.cli.runs import Source
    from uqbands.storage.guard import Guard

    files.check([runs, coarse], [save, report])
    files.check_report(report)
    typed.refuse_unused("without --report", report is None, study=study, simulator=simulator)
    source, layout = (
        Source(runs, decimal, sheet, header, hidden_rows, group, standard_errors),
        Layout(field or [], time),
    )
    shared: dict[str, Any] = {"level": level, "side": side, "confidence": confidence, "drop_failed": drop_failed}
    shared |= {"calibration": typed.calibration_in(calibration), "seed": seed, "n_jobs": jobs}
    shared |= {"design": design, "failed": typed.codes_in(failed)}
    typed.refuse_unused(
        "for a curve",
        bool(layout),
        method=method,
        by=by,
        coarse=coarse,
        standard_errors=standard_errors,
        simultaneous=simultaneous,
    )
    typed.refuse_unused("without --field or --time", not layout, pointwise=pointwise)
    algorithm: Any
    if layout:
        x, y, times, names, categories = layout.runs(source, inputs, outputs, categorical)
        shared |= {"groups": x.groups, "categorical": categories, "limits": typed.limits_in(limits, names)}
        algorithm = uqbands.FieldBandAlgorithm(x, y, times, names=names, pointwise=pointwise, **shared)
    else:
        x, values, errors, categories, _, are_chosen = source.runs(inputs, outputs, categorical)
        if are_chosen and design == "auto":
            shared["design"] = "adaptive"
        shared |= {
            "groups": x.groups,
            "categorical": categories,
            "limits": typed.limits_in(limits, values.names_or("Y")),
        }
        if coarse is not None:
            labels = [x.words[place].labels if place in x.words else None for place in range(x.values.shape[1])]
            table = Source(coarse, decimal, hidden_rows=hidden_rows if coarse.suffix == runs.suffix else None)
            shared["mean"] = uqbands.MultiFidelity(*table.matching(x.names_or("X"), values.names_or("Y"), labels)[:2])
        shared |= {"method": method and getattr(uqbands, method)(), "by": typed.name_among(by, x.names_or("X"))}
        algorithm = uqbands.BandAlgorithm(x, values, standard_errors=errors, simultaneous=simultaneous, **shared)
    Guard([(algorithm.design.table.x, algorithm.design.table.y)]).check(save)
    with warnings.catch_warnings(action="ignore", category=uqbands.SuspectRunsWarning):  # the summary opens with it
        algorithm.run()
    algorithm.getResult().save(save)
    typer.echo(f"{algorithm.getResult()}\nSaved the band to {save}.")
    if report is not None:
        check = uqbands.BandValidation(algorithm.getResult(), n_jobs=jobs)
        check.writeReport(report, study=study, data=runs.name, simulator=simulator)
        typer.echo(f"{check.getVerdict()}\nWrote the report to {report}.")


def info(
    saved: o.SavedFile,
    level: o.OtherLevel = None,
    laws: o.DesignLaws = None,
    service: o.Service = None,
    report: Annotated[
        Path | None, Option(help="Write an HTML report here: a study's, or a band's cross-validation.")
    ] = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
) -> None:
    """Describe a saved band and its guarantee, or a study and its answer."""
    from uqbands.cli import files, texts, typed

    files.check([saved, laws, service], [report])
    files.check_report(report)
    typed.refuse_unused("without --report", report is None, study=study, simulator=simulator)
    if isinstance(opened := uqbands.load(saved), uqbands.ReliabilityStudy):
        typed.refuse_unused("for a study", True, level=level, laws=laws, service=service)
        typer.echo(texts.study_text(opened))
        subject: Any = report and opened.getResult()
    else:
        band = files.promised(opened, level, laws, service)
        typer.echo(texts.band_text(band))
        subject = report and uqbands.BandValidation(band)
    if report is not None:
        subject.writeReport(report, study=study, data=saved.name, simulator=simulator)
        typer.echo(f"Wrote the report to {report}.")


def predict(
    band: o.BandFile,
    points: Annotated[Path, Argument(help="A table of inputs, or - for standard input.", show_default=False)],
    to: o.To = None,
    level: o.OtherLevel = None,
    standard_errors: o.Errors = None,
    laws: o.DesignLaws = None,
    service: o.Service = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
) -> None:
    """Write each output's mean and bounds at new points. A curve takes a row for each point and time."""
    from uqbands.cli import files
    from uqbands.cli.predictions import write_predictions
    from uqbands.cli.runs import Source

    files.check([band, points, laws, service], [to])
    result = files.promised(files.band(band), level, laws, service)
    write_predictions(result, Source(points, decimal, sheet, header, hidden_rows, None, standard_errors), to)


def validate(
    band: o.BandFile,
    runs: o.Runs,
    group: o.Group = None,
    standard_errors: o.Errors = None,
    field: o.Field = None,
    time: o.Time = None,
    as_json: Annotated[bool, Option("--json", help="Print all the figures as JSON.")] = False,
    level: o.OtherLevel = None,
    laws: o.DesignLaws = None,
    service: o.Service = None,
    failed: o.Failed = None,
    drop_failed: o.DropFailed = False,
    report: o.Report = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
) -> None:
    """Check a band on test runs.

    The exit status is 0 if it holds, 3 if it covers less than its level, 4 if it covers far less, and 5 if the runs
    are too few to tell.
    """
    from uqbands.cli import files, texts, typed
    from uqbands.cli.fields import Layout
    from uqbands.cli.predictions import watch_domain
    from uqbands.cli.runs import Source

    files.check([band, runs, laws, service], [report])
    files.check_report(report)
    typed.refuse_unused("without --report", report is None, study=study, simulator=simulator)
    result = files.promised(files.band(band), level, laws, service)
    source = Source(runs, decimal, sheet, header, hidden_rows, group, standard_errors)
    is_field, design = isinstance(result, uqbands.FieldBandResult), result.predictor.design
    typed.refuse_unused(
        "for this band", True, **({"standard_errors": standard_errors} if is_field else {"field": field, "time": time})
    )
    y: Any
    errors: dict[str, Any]
    if is_field:
        (x, y, *_), errors = Layout(field or [], time).like(source, design, result.predictor.curves), {}
    else:
        x, y, given, *_ = source.like(design)
        errors = {"standard_errors": given}
    watch_domain(result, x)
    check = uqbands.BandValidation(
        result, x, y, groups=x.groups, drop_failed=drop_failed, failed=typed.codes_in(failed), **errors
    )
    if report is not None:
        check.writeReport(
            report, study=study, data=f"{runs.name}, against the band in {band.name}", simulator=simulator
        )
    typer.echo(json.dumps(check.getFigures(), indent=2) if as_json else texts.validation_text(check))
    raise typer.Exit(EXIT_STATUSES[check.getVerdict().status])


def compare(
    runs: o.Runs,
    outputs: o.Outputs = None,
    inputs: o.Inputs = None,
    group: o.Group = None,
    categorical: o.Categorical = None,
    standard_errors: o.Errors = None,
    limits: o.Limits = None,
    level: o.Level = 0.9,
    methods: Annotated[
        list[str] | None,
        Option("--method", parser=o.method_name, metavar="NAME", help="Repeat for more. [default: all]"),
    ] = None,
    design: o.Design = "auto",
    failed: o.Failed = None,
    drop_failed: o.DropFailed = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = 1,
) -> None:
    """Show the methods side by side, by cross-validation on the same folds."""
    from uqbands.cli import texts, typed
    from uqbands.cli.runs import Source
    from uqbands.data.design import Design

    x, y, errors, categories, *_ = Source(runs, decimal, sheet, header, hidden_rows, group, standard_errors).runs(
        inputs, outputs, categorical
    )
    ends = typed.limits_in(limits, y.names_or("Y"))
    built = Design.build(x, y, drop_failed, None, x.groups, errors, categories, ends, typed.codes_in(failed), design)
    chosen = {name: getattr(uqbands, name)() for name in methods or o.METHODS}
    typer.echo(texts.comparison_text(built, chosen, level, seed, jobs))
