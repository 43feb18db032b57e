"""What a band says under the inputs' laws."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import uqbands
from uqbands import cli
from uqbands.cli import options as o

Confidence = Annotated[float, Option(help="The confidence level of the rigorous bound.")]
OfIntervals = Annotated[float, Option(help="The confidence level of each interval.")]
Groups = Annotated[
    list[str] | None, Option(metavar="[NAME=]INPUT,INPUT", help="Inputs that count as one; repeat for more groups.")
]
Size = Annotated[int | None, Option(help="Points for each input. [default: 16384, and 4096 for a field]")]
To = Annotated[Path | None, Option(help="Write the shares as a table, with a row for each node of a field.")]
Plot = Annotated[Path | None, Option(help="Draw them, along the nodes for a field: .png, .svg or .pdf.")]


def failure(
    band: o.BandFile,
    laws: o.Laws,
    threshold: Annotated[
        str, Option(metavar="[OUTPUT]>VALUE|[OUTPUT]<VALUE", help="A failure, in quotes. A bare value means above it.")
    ],
    confidence: Confidence = 0.95,
    seed: o.Seed = 0,
) -> None:
    """Estimate, bracket and bound the probability that an output, or a curve anywhere, passes a threshold."""
    result, (output, fails, value) = cli.files.band(band), cli.typed.failure_in(threshold)
    option = "component" if isinstance(result, uqbands.FieldBandResult) else "output"
    names = result.predictor.design.output_names
    if output is None and len(names) > 1:
        raise ValueError(f"this band has several outputs: name one in --threshold, as in '{names[0]}>{value:g}'")
    meant = {option: cli.typed.name_among(output, names)}
    law = cli.files.distribution(laws, result)
    typer.echo(result.computeFailureProbability(value, law, fails=fails, confidence=confidence, seed=seed, **meant))


def quantile(
    band: o.BandFile,
    laws: o.Laws,
    probability: Annotated[float, Option(help="The probability that the output is under the quantile.")],
    output: o.Output = None,
    confidence: Confidence = 0.95,
    seed: o.Seed = 0,
) -> None:
    """Estimate, bracket and bound a quantile of an output."""
    law = cli.files.distribution(laws, result := cli.files.scalar_band(cli.files.band(band), band))
    meant = cli.typed.name_among(output, result.predictor.design.output_names)
    typer.echo(result.computeOutputQuantile(probability, law, output=meant, confidence=confidence, seed=seed))


def sobol(
    band: o.BandFile,
    laws: o.Laws,
    output: o.Output = None,
    group: Groups = None,
    second_order: Annotated[bool, Option("--second-order", help="Also give each pair's interaction.")] = False,
    confidence: OfIntervals = 0.9,
    size: Size = None,
    to: To = None,
    plot: Plot = None,
    report: o.Report = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
    seed: o.Seed = 0,
) -> None:
    """Give each input's Sobol' indices, with intervals that allow for the surrogate's error."""
    written = cli.shares.Written.checked([band, laws], to, plot, report, study, simulator)
    result, options = cli.shares.asked(band, output, group)
    found = result.computeSobolIndices(
        uqbands.Laws(laws), second_order=second_order, confidence=confidence, size=size, seed=seed, **options
    )
    written.write(found, band.name)


def shapley(
    band: o.BandFile,
    laws: o.Laws,
    output: o.Output = None,
    group: Groups = None,
    confidence: OfIntervals = 0.9,
    size: Size = None,
    to: To = None,
    plot: Plot = None,
    report: o.Report = None,
    study: o.Study = None,
    simulator: o.Simulator = None,
    seed: o.Seed = 0,
) -> None:
    """Give each input's Shapley effect, which suits dependent inputs, with intervals as for Sobol' indices."""
    written = cli.shares.Written.checked([band, laws], to, plot, report, study, simulator)
    result, options = cli.shares.asked(band, output, group)
    found = result.computeShapleyEffects(uqbands.Laws(laws), confidence=confidence, size=size, seed=seed, **options)
    written.write(found, band.name)
