"""The user's own program, as a simulator."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.options import check_choice
from uqbands.data.table import Table, are_generated, listed, with_text
from uqbands.simulator.batch import jobs_for, results_of, run_all
from uqbands.simulator.code import Code
from uqbands.simulator.job import Outcome
from uqbands.simulator.workers import Workers, job_count
from uqbands.storage.guard import PathLike

from .fields.meshes import mesh_of, process_sample
from .samples import to_sample


class ExternalCode:
    """A program that reads an input deck and writes its results, run in a folder of its own for each point.

    Call it on a table of points, or give it to a study's ``run``. Each run is kept in its folder as it ends, so after
    any interruption the same call goes on, and repeats no finished run. It prints as its command and its version.

    Parameters
    ----------
    path : str or path
        The TOML file that gives the command, the templates and the outputs.
    n_jobs : int, optional
        How many runs to make at once, or -1 for as many as there are cores. By default one or, with a `client`, one
        for each thread that the cluster has when the runs start.
    client : dask.distributed.Client, optional
        Make the runs on its cluster, whose workers must see the simulator and the runs' folder at the same paths.
    retry : bool
        Make again the runs that failed earlier, as after a licence server was down.
    progress : bool, optional
        Whether to show a progress bar. By default, on a terminal only.

    Raises
    ------
    ValueError
        If the file is damaged, or names a program or a file that is not there.

    Examples
    --------
    >>> from pathlib import Path
    >>> import pandas as pd
    >>> import uqbands
    >>> _ = Path("code.toml").write_text('command = ["echo", "is", "{{load}}"]\\noutputs.sag = { after = "is" }')
    >>> simulator = uqbands.ExternalCode("code.toml", n_jobs=2)
    >>> simulator(pd.DataFrame({"load": [1.5, 4.0]})).asPoint()[1]
    4.0
    """

    def __init__(
        self,
        path: PathLike,
        n_jobs: int | None = None,
        *,
        client: Any = None,
        retry: bool = False,
        progress: bool | None = None,
    ) -> None:
        check_choice("retry", retry, (False, True))
        check_choice("progress", progress, (None, False, True))
        if n_jobs not in (None, -1) or not hasattr(client, "nthreads"):  # a cluster's workers may be still to come
            job_count(n_jobs, client)
        self.code, self._n_jobs, self._client, self._retry = Code.read(Path(path)), n_jobs, client, retry
        self._path, self._progress, self._outcomes = Path(path).absolute(), progress, list[Outcome]()

    def __repr__(self) -> str:
        return self.code.identity

    def reread(self) -> Code:
        """The deck or the program may have been edited since, and old runs must not pass for theirs."""
        self.code = replace(Code.read(self._path), path=self.code.path)
        return self.code

    def workers(self, code: Code, **known: Any) -> Workers:
        count = job_count(self._n_jobs, self._client)
        self._outcomes = (workers := Workers(code, count, self._client, self._retry, self._progress, **known)).outcomes
        return workers

    def __call__(self, X: Any) -> ot.Sample | ot.ProcessSample:
        """Run the simulator at each point. A `RunsWarning` names the runs that failed.

        Parameters
        ----------
        X : DataFrame or ot.Sample of shape (n, d)
            The inputs, under the names that the templates use. A category is written as the text that it has here.

        Returns
        -------
        ot.Sample of shape (n, outputs), or ot.ProcessSample for curves
            The outputs, with NaN for a run that failed.
        """
        points, code = with_text(X, "X"), self.reread().giving(None)
        code.check_inputs(_names_of(points, code), "X", "X")
        with self.workers(code) as workers:
            outcomes = run_all(workers, jobs_for(workers, points, 0))
        cells, names = results_of(outcomes), tuple(code.outputs)
        if workers.times is None:
            return to_sample(cells[:, 0], names)
        return process_sample(mesh_of(workers.times), cells, names)

    def getRuns(self) -> Any:
        """Return how each run of the last call, or of the last study's ``run``, ended.

        Returns
        -------
        pandas.DataFrame
            A row for each, by its row in X or its id in the study. ``status`` is "done", "crashed", "timed out" or "no
            output". Then come the ``reason`` of a failure, the ``seconds`` that it took, and its ``folder``.
        """
        import pandas as pd

        ended = sorted(self._outcomes)
        rows = [(outcome.status, outcome.reason, outcome.seconds, outcome.folder) for outcome in ended]
        index = np.array([outcome.number for outcome in ended], int)
        return pd.DataFrame(rows, index, ["status", "reason", "seconds", "folder"])


def _names_of(points: Table, code: Code) -> tuple[str, ...]:
    if points.names is None or (are_generated(points.names) and not are_generated(tuple(sorted(code.input_names)))):
        raise ValueError(
            f"X must name its columns, as {code.path} does ({listed(code.input_names, 30)}): give a DataFrame, or an "
            "ot.Sample with a description"
        )
    return points.names_or("X")
