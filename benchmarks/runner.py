"""How busy `uqbands run` keeps its workers, what it costs a run, and what choosing ahead costs a band."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd

import uqbands

from .harness import band_figures, bounds_of, fingerprint, fit, geometric_mean, options, publish, run_cells, timed

WORKERS, LEVEL = 8, 0.9
# Each formula is read by awk and by OpenTURNS, with its inputs' ranges.
PROBLEMS = {
    "borehole": (
        "2*3.141592653589793*tu*(hu-hl)/(log(r/rw)*(1+2*l*tu/(log(r/rw)*rw^2*kw)+tu/tl))",
        {"rw": (0.05, 0.15), "r": (100, 50000), "tu": (63070, 115600), "hu": (990, 1110), "tl": (63.1, 116)}
        | {"hl": (700, 820), "l": (1120, 1680), "kw": (9855, 12045)},
    ),
    "Ishigami": ("sin(a)+7*sin(b)^2+0.1*c^4*sin(a)", dict.fromkeys("abc", (-3.14159, 3.14159))),
    "Friedman": ("10*sin(3.141592653589793*a*b)+20*(c-0.5)^2+10*d+5*e", dict.fromkeys("abcde", (0, 1))),
}
# A run's length, over its mean, from a uniform number. The second law's longest of 80 is some five times the mean.
LENGTHS = {
    "uniform, 0.2 to 1.8": "0.2 + 1.6 * u",
    "exponential": "-log(u)",
    "none": "0",
}


def write_job(folder, problem, lengths, mean):
    formula, ranges = PROBLEMS[problem]
    laws = (f'{name} = {{ law = "uniform", low = {low}, high = {high} }}' for name, (low, high) in ranges.items())
    (folder / "laws.toml").write_text("\n".join(["[inputs]", *laws]))
    inputs = "; ".join(f"{name} = {{{{{name}}}}}" for name in ranges)
    pause = f'srand({{{{uqbands_seed}}}}); u = rand(); system("sleep " {mean} * ({LENGTHS[lengths]}))' if mean else ""
    (folder / "deck.awk").write_text(f'BEGIN {{ {inputs}\n{pause}\nprintf "y = %.17g", {formula} > "out" }}')
    code = 'command = ["awk", "-f", "deck.awk"]\ntemplates = ["deck.awk"]\noutputs.y = { file = "out", after = "y =" }'
    (folder / "code.toml").write_text(code)
    return ot.SymbolicFunction(list(ranges), [formula.replace("log", "ln")])


def command(folder, *arguments):
    subprocess.run([sys.executable, "-m", "uqbands", *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def busy_shares(study, lengths, mean, seed):
    """Return the workers' busy share from the first start to the last end, and over the whole command."""
    with tempfile.TemporaryDirectory() as name:
        write_job(folder := Path(name), "borehole", lengths, mean)
        first = ["start"] if study == "band, 80 runs" else ["reliability", "--threshold", "y>240"]
        command(folder, *first, "laws.toml", "--seed", seed, "--save", "s.uqb")
        whole, _ = timed(lambda: command(folder, "run", "s.uqb", "code.toml", "--jobs", WORKERS), clock=time.monotonic)
        statuses = list(folder.glob("code.runs/*/uqbands.status"))
        seconds, ends = np.transpose([(float(path.read_text().split()[3]), path.stat().st_mtime) for path in statuses])
    return seconds.sum() / WORKERS / np.array([ends.max() - (ends - seconds).min(), whole])


def costs(runs):
    """Return the milliseconds that a run takes with one worker, beyond those of a baseline in the same process."""
    with tempfile.TemporaryDirectory() as name:
        function = write_job(folder := Path(name), "borehole", "none", 0)
        laws, code = uqbands.Laws(folder / "laws.toml"), uqbands.ExternalCode(folder / "code.toml", progress=False)

        def seconds(call):
            return timed(call, clock=time.monotonic)[0]

        def study(simulator, name):
            return seconds(lambda: uqbands.Enrichment.start(laws, 80, outputs=["y"]).run(simulator, save=name))

        table = seconds(lambda: code(laws.getSample(runs)))
        (deck, *_) = folder.glob("code.runs/*/deck.awk")
        bare = seconds(lambda: [subprocess.run(["awk", "-f", deck], cwd=folder, check=True) for _ in range(runs)])
        function.setOutputDescription(["y"])
        alone = min(study(function, None) for _ in range(2))
        in_study = (study(code, folder / "s.uqb") - alone) / 80 - bare / runs
    rows = [
        (f"a table of {runs} points", "the same program, started bare", 1000 * (table - bare) / runs),
        ("a study of 80, saved as it goes", "that, and the same study of a function", 1000 * in_study),
    ]
    return pd.DataFrame(rows, columns=["job", "baseline", "ms a run"])


def band_quality(problem, seed):
    """Return the figures of a study with one worker and with several, whose runs are short beside a fit."""
    with tempfile.TemporaryDirectory() as name:
        function = write_job(folder := Path(name), problem, "uniform, 0.2 to 1.8", 1.0)
        laws, code = uqbands.Laws(folder / "laws.toml"), uqbands.ExternalCode(folder / "code.toml", WORKERS)
        x = laws.getSample(2000, 1000 + seed).to_numpy()
        bands = [uqbands.Enrichment.start(laws, 80, seed).run(simulator) for simulator in (function, code)]
    return [band_figures(np.ravel(function(x)), *bounds_of(band, x), LEVEL) for band in bands]


def main():
    arguments = options(__doc__)
    cache = f"runner-{fingerprint('uqbands/**/*.py', 'benchmarks/runner.py')}{'-quick' * arguments.quick}"
    fit(x := np.linspace(0, 1, 30) ** 2, np.sin(5 * x))  # no study below pays for compiling the loops
    spread = list(LENGTHS)[:2]
    kinds = [
        (study, lengths, mean)
        for study in ("band, 80 runs", "rare failure, 150")
        for lengths, mean in [(spread[0], 2), (spread[0], 8), (spread[1], 8)]
    ]
    kinds, seeds = (kinds[:1], range(1)) if arguments.quick else (kinds, range(2))
    shares = run_cells(busy_shares, [(*kind, seed) for kind in kinds for seed in seeds], cache, 1)
    busy = [
        (*kind, *found) for kind, found in zip(kinds, np.reshape(shares, (len(kinds), -1, 2)).mean(axis=1), strict=True)
    ]

    problems, designs = (list(PROBLEMS)[:1], 1) if arguments.quick else (list(PROBLEMS), 6)
    quality = []
    for problem in problems:
        pairs = run_cells(band_quality, [(problem, seed) for seed in range(designs)], cache, 1)
        ratio = geometric_mean([several["score"] / one["score"] for one, several in pairs])
        quality.append((problem, ratio, *(np.mean([pair[side]["coverage"] for pair in pairs]) for side in (1, 0))))
    publish(
        "runner",
        arguments,
        f"The share of the time that {WORKERS} workers are busy, over {len(seeds)} studies each:",
        pd.DataFrame(
            busy, columns=["study", "lengths over their mean", "mean, s", "first start to last end", "whole command"]
        ),
        costs(30 if arguments.quick else 400),
        f"The band of {WORKERS} workers against that of one, on runs of about a second, over {designs} seeds:",
        pd.DataFrame(quality, columns=["problem", "interval score, ratio", "coverage", "coverage with one"]),
    )


if __name__ == "__main__":
    main()
