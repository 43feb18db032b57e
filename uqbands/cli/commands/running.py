"""Running the user's own simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import uqbands
from uqbands import cli
from uqbands.cli import options as o


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('--scheduler needs Dask: pip install "uqbands[dask]"') from error
    if scheduler.endswith(".json") and not Path(scheduler).is_file():
        raise ValueError(f"there is no scheduler file {scheduler}")
    told: dict[str, Any] = {"scheduler_file" if Path(scheduler).is_file() else "address": scheduler}
    with Client(set_as_default=False, **told) as client:  # the fits stay on this machine
        yield client


def run(
    work: Annotated[
        Path, Argument(help="A study from `uqbands start`, `reliability` or `match`, or a table of points.")
    ],
    code: Annotated[Path, Argument(help="A TOML file of the simulator's command, templates and outputs.")],
    jobs: Annotated[
        int | None, Option(help="How many runs to make at once; -1 for all cores. [default: 1, or all of a cluster's]")
    ] = None,
    to: o.To = None,
    count: Annotated[int | None, Option(min=1, help="The most runs to make now. [default: the study's budget]")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS|FILE", help="Make the runs on this Dask scheduler's cluster.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Make again the runs that failed earlier.")] = False,
    force: Annotated[bool, Option("--force", help="Go on with a study whose simulator seems to have changed.")] = False,
    outputs: Annotated[
        list[str] | None, Option("--output", "-o", help="For a table: an output to read. [default: all]")
    ] = None,
    inputs: o.Inputs = None,
    categorical: o.Categorical = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    header: o.Header = None,
    hidden_rows: o.HiddenRows = None,
    transpose: o.Transpose = False,
) -> None:
    """Run a simulator until a study ends, or at each point of a table.

    Each run is kept in its folder as it ends. After any interruption, the same command goes on.
    """
    from uqbands.simulator.code import Code
    from uqbands.simulator.workers import Workers, job_count

    if work.suffix.lower() == ".toml":
        raise ValueError(f"{work} is no study and no table: first make one, with `uqbands start` or `uqbands design`")
    is_study = cli.files.is_saved(work)
    layout = {"decimal": decimal, "sheet": sheet, "header": header, "hidden_rows": hidden_rows, "transpose": transpose}
    cli.typed.refuse_unused(
        "for a study", is_study, to=to, output=outputs, inputs=inputs, categorical=categorical, **layout
    )
    cli.typed.refuse_unused("for a table", not is_study, count=count, force=force)
    cli.files.check([code] if is_study else [work, code], [work if is_study else to])
    with _cluster(scheduler) as client:
        if not is_study:
            workers = Workers(Code.read(code).giving(tuple(outputs or ())), job_count(jobs, client), client, retry)
            source = cli.runs.Source(work, decimal, sheet, header, hidden_rows, transpose=transpose)
            return typer.echo(cli.points.run_points(source, workers, inputs, categorical, to), err=True)
        simulator = uqbands.ExternalCode(code, jobs, client=client, retry=retry)
        with cli.files.alone_with(work), cli.texts.suspects_unsaid():
            study: Any = cli.files.study(uqbands.load(work))
            study.run(simulator, save=work, count=count, force=force)
    return typer.echo(cli.texts.study_text(study) if cli.files.has_no_band(study) else repr(study))
