import os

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
