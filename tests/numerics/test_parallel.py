import os
import threading
from concurrent.futures import BrokenExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import bounds, fit, noisy
from uqbands.numerics.parallel import map_tasks, workers

X, Y = noisy(40)


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local) as client,
    ):
        yield client


def test_each_worker_has_one_blas_thread():
    def threads(_):
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with workers(2, False):
        assert map_tasks(threads, range(2), "") == [{1}, {1}]


def test_the_caller_works_beside_its_workers_and_results_keep_their_order():
    with workers(3, False):
        squares, processes = zip(*map_tasks(lambda item: (item**2, os.getpid()), range(200), ""), strict=True)
    assert squares == tuple(item**2 for item in range(200))
    assert processes[0] == os.getpid() != processes[1]
    assert len(set(processes)) <= 3


@pytest.mark.parametrize(
    ("item", "fault", "error"),
    [
        (0, lambda: 1 / 0, ZeroDivisionError),
        (1, lambda: 1 / 0, ZeroDivisionError),
        (1, lambda: os._exit(1), BrokenExecutor),
        (1, threading.Lock, TypeError),
    ],
    ids=["here", "in a worker", "a worker dies", "an unpicklable result"],
)
def test_a_failure_is_raised_and_the_next_job_runs(item, fault, error):
    with workers(2, False):
        with pytest.raises(error):
            map_tasks(lambda own: fault() if own == item else own, range(6), "")
        assert map_tasks(abs, [-1, -2, -3], "") == [1, 2, 3]


def test_dask_gives_the_same_band(cluster):
    with joblib.parallel_config(backend="dask"):
        remote = fit(X, Y, calibration=uqbands.CVPlus(3))
    np.testing.assert_allclose(
        bounds(remote, X + 0.01), bounds(fit(X, Y, calibration=uqbands.CVPlus(3)), X + 0.01), rtol=1e-9
    )


def test_a_dask_worker_may_die(cluster, tmp_path):
    home, marker = os.getpid(), tmp_path / "died"

    def learner(x, y):
        if os.getpid() != home and not marker.exists():
            marker.touch()
            os._exit(1)
        return LinearRegression().fit(np.array(x), np.ravel(y))

    choices = {"mean": learner, "method": uqbands.ConstantWidth(), "calibration": uqbands.CVPlus(4)}
    with joblib.parallel_config(backend="dask"):
        remote = fit(X, Y, **choices)
    assert marker.exists()
    np.testing.assert_allclose(bounds(remote, X + 0.01), bounds(fit(X, Y, **choices), X + 0.01))
