"""The commands that ask for runs, and take them back."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import uqbands
from uqbands import cli
from uqbands.cli import options as o

FINISHED = 6  # the exit status of `propose`, when no run is left


def design(
    laws: o.Population,
    count: Annotated[int, Option(help="How many runs.")],
    latin: Annotated[bool, Option("--latin", help="A Latin hypercube: the guarantee is then approximate.")] = False,
    spread: Annotated[
        bool, Option("--spread", help="The best design for one batch, under any law. The guarantee is approximate.")
    ] = False,
    to: o.To = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="[default: a new one, which is printed]")] = None,
) -> None:
    """Draw inputs from their laws: at random, as test runs need, or spread out."""
    from uqbands.plugin.studies.population import empty_design, first_design
    from uqbands.tables.writer import write_table

    cli.files.check([laws], [to])
    cli.typed.refuse_unused("with --spread", spread, latin=latin)
    if seed is None:  # with a fixed one, test runs would repeat the design
        typer.echo(f"Drawn with --seed {(seed := secrets.randbelow(10**6))}.", err=True)
    if not spread:
        given = uqbands.Laws(laws)
        return write_table(to, given.names, [given.design(count, latin, seed)], given.labels)
    empty = empty_design(population := cli.files.population(laws), None)
    points = first_design(empty, population, count, seed)
    return write_table(to, empty.input_names, [points], [column.labels for column in empty.inputs])


def start(
    laws: o.Population,
    save: Annotated[Path, Option(help="Write the study here.", show_default=False)],
    budget: Annotated[int, Option(help="The most runs to ask for.")] = 80,
    outputs: Annotated[
        list[str] | None, Option("--output", "-o", help="An output; repeat for more. [default: the first results']")
    ] = None,
    width: o.Width = None,
    threshold: o.Threshold = None,
    no_proof: o.NoProof = False,
    categorical: o.Categorical = None,
    limits: o.Limits = None,
    level: o.Level = 0.9,
    side: o.Side = "both",
    confidence: o.Confidence = None,
    simultaneous: o.Simultaneous = False,
    by: o.By = None,
    failed: o.Failed = None,
    seed: o.Seed = 0,
) -> None:
    """Start a study that chooses the runs for a narrow band. Go on with `run`, or with `propose` and `add`."""
    cli.files.check([laws], [save])
    population = cli.files.population(laws, categorical=categorical or ())
    named = dict.fromkeys(name for text in categorical or () for name in text.split(","))
    ends = cli.typed.limits_in(limits, tuple(outputs or ["Y0"]))
    options: dict[str, Any] = {"level": level, "side": side, "confidence": confidence, "by": by}
    options |= {"simultaneous": simultaneous or None, "failed": cli.typed.codes_in(failed), "outputs": outputs or None}
    options |= {"limits": ends["Y0"] if not outputs and list(ends) == ["Y0"] else ends or None}
    options |= {"categorical": named, "threshold": threshold, "width": width or None}
    study = uqbands.Enrichment.start(population, budget, seed, proof=not no_proof, **options)
    study.save(save)
    typer.echo(
        f"{study}\nSaved it to {save}. Make its runs with `uqbands run`, or ask for them with `uqbands propose`."
    )


def reliability(
    laws: o.LawsFile,
    threshold: Annotated[
        list[str],
        Option(
            metavar="OUTPUT>VALUE|OUTPUT<VALUE",
            help="A failure, in quotes, such as 'sag>9' or 'sag>9 and gap<0'. Repeat it for failures in series.",
        ),
    ],
    save: Annotated[Path, Option(help="Write the study here.")],
    budget: Annotated[int, Option(help="The most runs to ask for.")] = 150,
    crashes: Annotated[str, Option(help="fail or safe: what a run with no output counts as.")] = "fail",
    failed: o.Failed = None,
    seed: o.Seed = 0,
) -> None:
    """Start a study of a rare failure. Go on with `run`, or `propose` and `add`. `info` gives its answer."""
    cli.files.check([laws], [save])
    law, failures, codes = uqbands.Laws(laws), cli.typed.failures_in(threshold), cli.typed.codes_in(failed)
    study = uqbands.ReliabilityStudy(law, budget=budget, seed=seed, crashes=crashes, failed=codes, **failures)
    study.save(save)
    typer.echo(f"{study}\nSaved it to {save}.")


def propose(
    saved: o.SavedFile,
    count: Annotated[int | None, Option(help="How many runs. [default: 10, or a study's next batch]")] = None,
    laws: Annotated[
        Path | None, Option(help="Where the band matters: laws, or candidates. [default: the runs' ranges]")
    ] = None,
    threshold: o.Threshold = None,
    output: o.Output = None,
    budget: Annotated[int | None, Option(help="From now on, the most runs in all.")] = None,
    width: o.Width = None,
    no_proof: o.NoProof = False,
    to: o.To = None,
) -> None:
    """Write the inputs to run next, and their ids. The file is rewritten, to record them.

    The exit status is 6 once the study has finished.
    """
    cli.files.check([laws], [saved, to])
    with cli.files.taking_turns(saved) as opened:
        study = cli.files.study(opened)
        aims: dict[str, Any] = {"threshold": threshold, "budget": budget, "width": width or None}
        if isinstance(study, uqbands.Enrichment):
            law = None if laws is None else cli.files.population(laws, study.design)
            meant = cli.typed.name_among(output, study.design.output_names)
            study = uqbands.Enrichment.resume(study, law, output=meant, proof=not no_proof, **aims)
        else:
            cli.typed.refuse_unused("for this kind of study", True, laws=laws, output=output, no_proof=no_proof, **aims)
        if to is not None:
            cli.study_tables.guard(study, study.input_names).check(to)
        ids = study.propose(count)
        study.save(saved)
    typer.echo(study.status(), err=True)
    cli.study_tables.write_proposals(study, ids, to)
    if not len(ids):
        raise typer.Exit(FINISHED)


def add(
    saved: o.SavedFile,
    runs: o.Runs,
    group: o.Group = None,
    standard_errors: o.Errors = None,
    gradients: o.Gradients = None,
    field: o.Field = None,
    time: o.Time = None,
    coarse: Annotated[bool, Option("--coarse", help="The table holds all the runs of the coarse code.")] = False,
    drop_failed: o.DropFailed = False,
    force: Annotated[bool, Option("--force", help="Add them even if the simulator seems to have changed.")] = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    transpose: o.Transpose = False,
    results: o.Results = None,
    run_id: o.Id = None,
    results_sheet: o.ResultsSheet = None,
    results_header: o.ResultsHeader = None,
    results_transpose: o.ResultsTranspose = False,
    jobs: o.Jobs = None,
) -> None:
    """Add runs, refit, and rewrite the file. A band keeps its guarantee, since chosen runs never calibrate it."""
    cli.files.check([runs, results], [saved])
    cli.typed.refuse_unused("with --coarse", coarse, standard_errors=standard_errors, gradients=gradients, force=force)
    second = cli.runs.Results(results, results_sheet, results_header, results_transpose, run_id)
    source = cli.runs.Source(
        runs,
        decimal,
        sheet,
        header,
        hidden_rows,
        group,
        standard_errors,
        field,
        time,
        transpose=transpose,
        results=second,
        gradients=None if coarse else gradients or (),
    )
    with cli.files.taking_turns(saved) as opened:
        study = cli.files.study(opened, drop_failed=drop_failed, n_jobs=jobs)
        before = study.log
        if isinstance(study, uqbands.Enrichment):
            read = cli.study_tables.results_for(study, source, coarse)
            with cli.texts.suspects_unsaid():
                if coarse:
                    study.setCoarseRuns(read.x, read.y)
                else:
                    study.note_simulators(read.simulators, force)
                    told = {"ids": read.ids, "gradients": read.gradients}
                    study.addRuns(read.x, read.y, read.x.groups, read.errors, **told, force=force)
        else:
            unused = {"group": group, "standard_errors": standard_errors, "drop_failed": drop_failed}
            cli.typed.refuse_unused("for this kind of study", True, coarse=coarse, **unused)
            read = cli.study_tables.known_results(opened, source)
            study.note_simulators(read.simulators, force)
            opened.addRuns(read.x, read.y, read.ids, gradients=read.gradients)
        study.save(saved)
    if read.gradients is None and not coarse and before.has_gradients:
        typer.echo(
            "Earlier runs have derivatives, and these have none. If they do, add them again with --gradients.", err=True
        )
    if isinstance(study, uqbands.Enrichment):
        added = study.log.finished.sum() - before.finished.sum()
        done = f"Took {len(read.x):,} coarse runs" if coarse else f"Added {added:,} runs"
        typer.echo(f"{study}\n{done}, and rewrote {saved}.")
    else:
        typer.echo(cli.texts.study_text(opened))  # this refits, so the other jobs are let in first


def plan(
    band: o.BandFile,
    width: Annotated[float | None, Option(help="The typical width wanted. [default: half of today's]")] = None,
    output: o.Output = None,
    plot: Annotated[Path | None, Option(help="Draw the learning curve in this .png, .svg or .pdf file.")] = None,
    costs: Annotated[
        tuple[float, float] | None,
        Option(metavar="FINE COARSE", help="With a coarse code, the cost of one run of each: say which to run."),
    ] = None,
    count: Annotated[int, Option(help="How many coarse runs to propose, if that code is the one to run.")] = 10,
    to: Annotated[Path | None, Option(help="Write those coarse runs here.")] = None,
) -> None:
    """Say about how many runs a narrower band needs, or which of two codes to run."""
    cli.files.check([band], [plot, to])
    cli.typed.refuse_unused("with --costs", costs is not None, width=width, plot=plot)
    cli.typed.refuse_unused("without --costs", costs is None, to=to)
    result = cli.files.band(band)
    meant = cli.typed.name_among(output, result.predictor.design.output_names)
    if costs is not None:
        study = uqbands.Enrichment.resume(uqbands.load(band), output=meant)
        typer.echo(choice := study.chooseCode(*costs, count))
        if to is not None and choice.points is not None:
            cli.study_tables.write_points(study, choice.points, to)
        return
    curve = result.computeLearningCurve(meant)
    typer.echo(curve.describe(curve.width / 2 if width is None else width))
    if plot is not None:
        from uqbands.reporting.report import write_picture

        write_picture(plot, curve.draw(width))
        typer.echo(f"Drew the curve in {plot}.")


def lost(
    saved: o.SavedFile,
    ids: Annotated[list[int], Argument(help="Their ids, as `propose` and `runs` give them.")],
    force: Annotated[bool, Option("--force", help="Also withdraw results that are wrong.")] = False,
) -> None:
    """Give up on runs whose jobs were lost. They are neither failures nor safe, and a late result is still taken."""
    cli.files.check([], [saved])
    with cli.files.taking_turns(saved) as opened:
        (study := cli.files.study(opened)).markLost(ids, force=force)
        study.save(saved)
    typer.echo(f"Marked {len(set(ids)):,} run(s) as lost, and rewrote {saved}.")


def runs(saved: o.SavedFile, to: o.To = None) -> None:
    """Write a study's table of runs, with each one's id, role and state."""
    cli.files.check([saved], [to])
    cli.study_tables.write_runs(cli.files.study(uqbands.load(saved)), to)
