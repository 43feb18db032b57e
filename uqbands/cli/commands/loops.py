"""The commands that ask for runs, and take them back."""

import secrets
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import uqbands
from uqbands import cli
from uqbands.cli import options as o


def design(
    laws: o.LawsFile,
    count: Annotated[int, Option(help="How many runs.")],
    latin: Annotated[bool, Option("--latin", help="A Latin hypercube: the guarantee is then approximate.")] = False,
    to: o.To = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="[default: a new one, which is printed]")] = None,
) -> None:
    """Draw inputs at random from their laws, for a first design or for test runs."""
    from uqbands.cli.tables.writer import write_table

    cli.files.check([laws], [to])
    given = cli.files.read_laws(laws)
    if seed is None:  # with a fixed one, test runs would repeat the design
        typer.echo(f"Drawn with --seed {(seed := secrets.randbelow(10**6))}.", err=True)
    write_table(to, given.names, [given.design(count, latin, seed)], given.labels)


def reliability(
    laws: o.LawsFile,
    threshold: Annotated[
        list[str],
        Option(metavar="OUTPUT>VALUE|OUTPUT<VALUE", help="A failure, in quotes; repeat for limit states in series."),
    ],
    save: Annotated[Path, Option(help="Write the study here.")],
    budget: Annotated[int, Option(help="The most runs to ask for.")] = 150,
    crashes: Annotated[str, Option(help="fail or safe: what a run with no output counts as.")] = "fail",
    failed: o.Failed = None,
    seed: o.Seed = 0,
) -> None:
    """Start a study of a rare failure. Go on with `propose` and `add`, and read its answer with `info`."""
    cli.files.check([laws], [save])
    law = cli.files.read_laws(laws).distribution()
    failures, codes = cli.typed.failures_in(threshold), cli.typed.codes_in(failed)
    study = uqbands.ReliabilityStudy(law, *failures, budget, seed, crashes=crashes, failed=codes)
    study.save(save)
    typer.echo(f"{study}\nSaved it to {save}.")


def propose(
    saved: o.SavedFile,
    count: Annotated[int | None, Option(help="How many runs. [default: 10, or a study's next stage]")] = None,
    laws: Annotated[Path | None, Option(help="Where the band matters. [default: the runs' ranges]")] = None,
    threshold: Annotated[float | None, Option(help="Narrow the band where the output may cross this value.")] = None,
    output: o.Output = None,
    to: o.To = None,
) -> None:
    """Write the inputs to run next, and their ids. The file is rewritten, to record them."""
    cli.files.check([laws], [saved, to])
    with cli.files.taking_turns(saved) as opened:
        if isinstance(study := opened, uqbands.ReliabilityStudy):
            cli.typed.refuse_unused("for a study", True, laws=laws, threshold=threshold, output=output)
        else:
            band, count = cli.files.split_band(opened, saved), 10 if count is None else count
            law = None if laws is None else cli.files.distribution(laws, band)
            meant = cli.typed.name_among(output, band.predictor.design.output_names)
            study = uqbands.Enrichment.resume(band, law, threshold=threshold, output=meant)
        if to is not None:
            cli.study_tables.guard(study, study.input_names).check(to)
        ids = study.propose(count)
        study.save(saved)
    if study is opened:
        typer.echo(repr(study), err=True)
    cli.study_tables.write_proposals(study, ids, to)


def add(
    saved: o.SavedFile,
    runs: o.Runs,
    group: o.Group = None,
    standard_errors: o.Errors = None,
    drop_failed: o.DropFailed = False,
    force: Annotated[bool, Option("--force", help="Add them even if the simulator seems to have changed.")] = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    jobs: o.Jobs = 1,
) -> None:
    """Add runs, refit, and rewrite the file. A band keeps its guarantee, since they never calibrate it."""
    cli.files.check([runs], [saved])
    source = cli.runs.Source(runs, decimal, sheet, header, hidden_rows, group, standard_errors)
    with cli.files.taking_turns(saved) as opened:
        study = cli.files.study(opened, saved, drop_failed=drop_failed, n_jobs=jobs)
        read, before = source.matching(study.input_names, study.output_names, study.labels), study.log
        if isinstance(study, uqbands.Enrichment):
            with warnings.catch_warnings(action="ignore", category=uqbands.SuspectRunsWarning):  # the summary says it
                study.addRuns(read.x, read.y, read.x.groups, read.errors, ids=read.ids, force=force)
        else:
            unused = {"group": group, "standard_errors": standard_errors, "drop_failed": drop_failed, "force": force}
            cli.typed.refuse_unused("for a study", True, **unused)
            opened.addRuns(read.x, read.y, read.ids)
        study.save(saved)
    if isinstance(study, uqbands.Enrichment):
        added = study.log.finished.sum() - before.finished.sum()
        typer.echo(f"{study.getResult()}\nAdded {added:,} runs, and rewrote {saved}.")
    else:
        typer.echo(cli.texts.study_text(opened))  # this refits, so the other jobs are let in first


def lost(
    saved: o.SavedFile,
    ids: Annotated[list[int], Argument(help="Their ids, as `propose` and `runs` give them.")],
    force: Annotated[bool, Option("--force", help="Also withdraw results that are wrong.")] = False,
) -> None:
    """Give up on runs whose jobs were lost. They are neither failures nor safe, and a late result is still taken."""
    cli.files.check([], [saved])
    with cli.files.taking_turns(saved) as opened:
        (study := cli.files.study(opened, saved)).markLost(ids, force=force)
        study.save(saved)
    typer.echo(f"Marked {len(set(ids)):,} run(s) as lost, and rewrote {saved}.")


def runs(saved: o.SavedFile, to: o.To = None) -> None:
    """Write a study's table of runs, with each one's id, role and state."""
    cli.files.check([saved], [to])
    cli.study_tables.write_runs(cli.files.study(uqbands.load(saved), saved), to)
