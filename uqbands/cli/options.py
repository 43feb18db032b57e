"""The arguments and options that several commands take. Nothing numerical is imported, so that help is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from uqbands.storage.schema import methods

METHODS = list(methods())


def method_name(typed: str) -> str:
    for name in METHODS:
        if name.lower() == typed.lower().replace("-", "").replace("_", ""):
            return name
    raise typer.BadParameter(f"{typed!r} is not one of {', '.join(METHODS)}")


Runs = Annotated[Path, Argument(help="A table of runs: text with any usual separator, or .xlsx.")]
BandFile = Annotated[Path, Argument(help="A band saved by `uqbands fit`, or a study from `uqbands start`.")]
SavedFile = Annotated[Path, Argument(help="A band, or a study from `uqbands start`, `reliability` or `match`.")]
LawsFile = Annotated[Path, Argument(help="A TOML file of the inputs' laws.")]
Population = Annotated[Path, Argument(help="A TOML file of the inputs' laws, or a table of candidates.")]
Width = Annotated[
    list[float] | None, Option(help="Stop choosing runs at this typical width; repeat to give each output its own.")
]
NoProof = Annotated[bool, Option("--no-proof", help="Choose every run, and give up the band's proof.")]
Threshold = Annotated[float | None, Option(help="Narrow the band where the output may cross this value.")]

Outputs = Annotated[
    list[str] | None, Option("--output", "-o", help="An output column; repeat for more. [default: the last]")
]
Output = Annotated[str | None, Option("--output", "-o", help="The output to use, if there are several.")]
Inputs = Annotated[
    list[str] | None,
    Option("--inputs", "-i", help="Input columns, with commas or as FIRST:LAST. [default: the others]"),
]
Group = Annotated[
    str | None, Option(help="A column of labels, numbers or text: rows with the same one are held out together.")
]
Categorical = Annotated[
    list[str] | None, Option(help="Inputs whose numbers are categories, with commas. Text is detected.")
]
Errors = Annotated[
    list[str] | None, Option(help="The column of the runs' standard errors, or one for each output, with commas.")
]
Gradients = Annotated[
    list[str] | None,
    Option(
        metavar="[OUTPUT=]COLUMNS",
        help="An output's derivatives: a pattern, FIRST:LAST, or none. [default: those named as in dlift/dspan]",
    ),
]
Limits = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]LOW:HIGH", help="An output's physical limits. Either end may be left out."),
]
Field = Annotated[
    list[str] | None,
    Option(metavar="FIRST:LAST|PATTERN", help="A curve's columns, one for each time; repeat for more components."),
]
Files = Annotated[
    str | None,
    Option(
        metavar="COLUMN|PATTERN",
        help="Each run's own file, as in 'runs/{case}.vtu', where case is a column: a mesh or, with --time, a table.",
    ),
]
Time = Annotated[
    str | None, Option(help="The column of times, in a table with a row for each run and time, or in --files.")
]
DropFailed = Annotated[bool, Option("--drop-failed", help="Leave out runs with missing, NaN or infinite values.")]
Failed = Annotated[
    list[str] | None,
    Option(metavar="VALUE|none", help="An output that marks a crashed run; repeat for more. [default: detected]"),
]
Design = Annotated[str, Option(help="How the runs were chosen: random, grid or adaptive, or auto to detect it.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, . or , if the table leaves a doubt.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
HiddenRows = Annotated[str | None, Option(metavar="read|skip", help="What to do with a workbook's hidden rows.")]
Header = Annotated[
    int | None, Option(min=0, metavar="LINE", help="The header's line, or 0 for none, if the table leaves a doubt.")
]
Transpose = Annotated[bool, Option("--transpose", help="The table has a column for each run.")]
Results = Annotated[Path | None, Option(help="A second table, with the runs' outputs.")]
ResultsSheet = Annotated[str | None, Option(help="As --sheet, for that second table.")]
ResultsHeader = Annotated[int | None, Option(min=0, metavar="LINE", help="As --header, for that second table.")]
ResultsTranspose = Annotated[bool, Option("--results-transpose", help="As --transpose, for that second table.")]
Id = Annotated[
    str | None,
    Option("--id", metavar="NAME|NAME=NAME|none", help="The column that pairs the two tables' rows. [default: an id]"),
]

Level = Annotated[float, Option(help="The coverage level, between 0 and 1.")]
OtherLevel = Annotated[float | None, Option("--level", help="The coverage level. [default: the band's]")]
Laws = Annotated[Path, Option(help="A TOML file of the inputs' laws.")]
DesignLaws = Annotated[
    Path | None, Option("--laws", help="The laws that the runs were drawn from, for the report or for --service.")
]
Service = Annotated[Path | None, Option(help="The inputs' laws in service, under which a split's band must hold.")]
To = Annotated[Path | None, Option(help="Write the table here: .csv, .csv.gz or .xlsx. [default: standard output]")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
Jobs = Annotated[int | None, Option(help="Worker processes; -1 for all cores. By default, threads share the work.")]

Report = Annotated[Path | None, Option(help="Write an HTML report here.")]
Study = Annotated[str | None, Option(help="The study's name, for the report.")]
Simulator = Annotated[str | None, Option(help="The simulator and its version, for the report.")]
Side = Annotated[str, Option(help="both, lower or upper.")]
Confidence = Annotated[float | None, Option(help="As in 95/95: the chance that this band covers its level.")]
Simultaneous = Annotated[bool, Option("--simultaneous", help="Cover all outputs at once.")]
By = Annotated[str | None, Option(help="A categorical input: the level holds within each category.")]
