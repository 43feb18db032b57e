"""The commands that ask for runs, and take them back."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import uqbands
from uqbands.cli import options as o

if TYPE_CHECKING:
    from uqbands.cli.runs import Source


def design(
    laws: o.LawsFile,
    count: Annotated[int, Option(help="How many runs.", show_default=False)],
    latin: Annotated[
        bool, Option("--latin", help="A Latin hypercube, for which the guarantee is approximate.")
    ] = False,
    to: o.To = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="[default: a new one, which is printed]")] = None,
) -> None:
    """Draw inputs at random from their laws, for a first design or for test runs."""
    import secrets

    from uqbands.cli import files
    from uqbands.cli.runs import remark
    from uqbands.cli.tables.writer import write_table
    from uqbands.plugin.studies.laws_file import Laws

    files.check([laws], [to])
    given = Laws.read(laws)
    if seed is None:  # with a fixed one, test runs would repeat the design
        remark(f"Drawn with --seed {(seed := secrets.randbelow(10**6))}.")
    write_table(to, given.names, [given.design(count, latin, seed)], given.labels)


def reliability(
    laws: o.LawsFile,
    threshold: Annotated[
        list[str],
        Option(
            metavar="OUTPUT>VALUE|OUTPUT<VALUE",
            help="A failure, in quotes; repeat for limit states in series.",
            show_default=False,
        ),
    ],
    save: Annotated[Path, Option(help="Write the study here.", show_default=False)],
    budget: Annotated[int, Option(help="The most runs to ask for.")] = 150,
    crashes: Annotated[str, Option(help="fail or safe: what a run with no output counts as.")] = "fail",
    seed: o.Seed = 0,
) -> None:
    """Start a study of a rare failure. Go on with `propose` and `add`, and read its answer with `info`."""
    from uqbands.cli import files, typed
    from uqbands.plugin.studies.laws_file import Laws

    files.check([laws], [save])
    if save.exists():
        raise ValueError(
            f"{save} exists, and may hold runs that a new study would destroy: remove it, or choose another name"
        )
    study = uqbands.ReliabilityStudy(
        Laws.read(laws).distribution(), *typed.failures_in(threshold), budget, seed, crashes=crashes
    )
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
    """Write the inputs to run next. A study's file is rewritten, to record them."""
    import numpy as np

    from uqbands.cli import files, typed
    from uqbands.cli.runs import remark
    from uqbands.cli.tables.writer import write_table

    files.check([saved, laws], [to])
    if isinstance(opened := uqbands.load(saved), uqbands.ReliabilityStudy):
        typed.refuse_unused("for a study", True, laws=laws, threshold=threshold, output=output)
        files.check([], [saved])
        with files.taking_turns(saved) as opened:
            points = np.array(opened.proposeRuns(count))
            opened.save(saved)
        remark(repr(opened))
        write_table(to, opened.campaign.law.names, [points])
        return
    band = files.split_band(opened, saved)
    known = band.predictor.design
    law = None if laws is None else files.distribution(laws, band)
    study = uqbands.Enrichment.resume(
        band, law, threshold=threshold, output=typed.name_among(output, known.output_names)
    )
    points = np.array(study.proposeRuns(10 if count is None else count))
    write_table(to, known.input_names, [points], [column.labels for column in known.inputs])


def add(
    saved: o.SavedFile,
    runs: o.Runs,
    group: o.Group = None,
    standard_errors: o.Errors = None,
    drop_failed: o.DropFailed = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    jobs: o.Jobs = 1,
) -> None:
    """Add runs, refit, and rewrite the file. A band keeps its guarantee, since they never calibrate it."""
    from uqbands.cli import files, texts, typed
    from uqbands.cli.runs import Source

    files.check([runs], [saved])
    source = Source(runs, decimal, sheet, header, group, standard_errors)
    with files.taking_turns(saved) as opened:
        if not isinstance(opened, uqbands.ReliabilityStudy):
            _add_to_band(files.split_band(opened, saved), saved, source, drop_failed, jobs)
            return
        typed.refuse_unused("for a study", True, group=group, standard_errors=standard_errors, drop_failed=drop_failed)
        opened.addRuns(*source.matching(opened.campaign.law.names, opened.campaign.output_names, ())[:2])
        opened.save(saved)
    typer.echo(texts.study_text(opened))  # this refits, so the other jobs are let in first


def _add_to_band(band: "uqbands.BandResult", saved: Path, source: "Source", drop_failed: bool, jobs: int) -> None:
    x, y, errors, _ = source.like(band.predictor.design)
    if band.predictor.design.has_all(x, y):
        raise ValueError(f"every run of {source.path} is in {saved} already")
    study = uqbands.Enrichment.resume(band, drop_failed=drop_failed, n_jobs=jobs)
    with warnings.catch_warnings(action="ignore", category=uqbands.SuspectRunsWarning):  # the summary opens with it
        result = study.addRuns(x, y, x.groups, errors)
    study.save(saved)
    typer.echo(f"{result}\nAdded {len(x):,} runs, and rewrote {saved}.")
