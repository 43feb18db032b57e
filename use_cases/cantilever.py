"""The probability, about 1e-5, that a beam bends too far: a confidence interval from 150 runs."""

import sys

import matplotlib.pyplot as plt
from openturns.usecases import cantilever_beam
from openturns.viewer import View

import uqbands

beam = cantilever_beam.CantileverBeam()
study = uqbands.ReliabilityStudy(beam.distribution, {"deflection": 0.28}, budget=40 if "--small" in sys.argv else 150)
study.run(beam.model)
result = study.getResult()
print(result, result.design_points, sep="\n")
result.writeReport("cantilever.html", study="Cantilever beam", simulator="OpenTURNS' use case")

figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for graph, panel in zip((result.drawConvergence(), result.drawImportance()), panels, strict=True):
    View(graph, figure=figure, axes=[panel])
figure.savefig("cantilever.png")
