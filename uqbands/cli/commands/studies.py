"""What a band says under the inputs' laws."""

from typing import Annotated

import typer
from typer import Option

import uqbands
from uqbands.cli import options as o

Confidence = Annotated[float, Option(help="That of the rigorous bound.")]


def failure(
    band: o.BandFile,
    laws: o.Laws,
    threshold: Annotated[float, Option(help="The value past which a run fails.", show_default=False)],
    fails: o.Fails = "above",
    output: o.Output = None,
    confidence: Confidence = 0.95,
    seed: o.Seed = 0,
) -> None:
    """Estimate, bracket and bound the probability that an output, or a curve anywhere, passes a threshold."""
    from uqbands.cli import files, typed

    result = files.band(band)
    if isinstance(result, uqbands.FieldBandResult):
        meant = {"component": typed.name_among(output, result.predictor.curves.components)}
    else:
        meant = {"output": typed.name_among(output, result.predictor.design.output_names)}
    law = files.distribution(laws, result)
    typer.echo(
        repr(result.computeFailureProbability(threshold, law, fails=fails, confidence=confidence, seed=seed, **meant))
    )


def quantile(
    band: o.BandFile,
    laws: o.Laws,
    probability: Annotated[float, Option(help="The share of the outputs under it.", show_default=False)],
    output: o.Output = None,
    confidence: Confidence = 0.95,
    seed: o.Seed = 0,
) -> None:
    """Estimate, bracket and bound a quantile of an output."""
    from uqbands.cli import files, typed

    result = files.scalar_band(files.band(band), band)
    law, meant = files.distribution(laws, result), typed.name_among(output, result.predictor.design.output_names)
    typer.echo(repr(result.computeOutputQuantile(probability, law, output=meant, confidence=confidence, seed=seed)))


def sobol(
    band: o.BandFile,
    laws: o.Laws,
    output: o.Output = None,
    confidence: Annotated[float, Option(help="That of each interval.")] = 0.9,
    seed: o.Seed = 0,
) -> None:
    """Give each input's Sobol' indices, with intervals that allow for the surrogate's error."""
    from uqbands.cli import files, typed

    result = files.scalar_band(files.band(band), band)
    law, meant = files.distribution(laws, result), typed.name_among(output, result.predictor.design.output_names)
    typer.echo(repr(result.computeSobolIndices(law, output=meant, confidence=confidence, seed=seed)))
