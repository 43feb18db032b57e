import os
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from importlib import import_module

import joblib
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import bounds, fit, noisy, smooth
from uqbands.conformal.calibrate import Fits
from uqbands.conformal.predictor import Predictor
from uqbands.numerics import parallel
from uqbands.numerics.parallel import map_tasks, map_threads, one_blas_thread, threads_up_to, workers

X, Y = noisy(40)


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local) as client,
    ):
        yield client


@pytest.mark.slow
def test_each_worker_has_one_blas_thread():
    with workers(2, False):
        assert map_tasks(lambda _: blas_threads(), range(2), "") == [{1}, {1}]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@pytest.mark.sweep
def test_workers_take_closures_and_results_keep_their_order(backend):
    with joblib.parallel_config(backend=backend), workers(2, False):
        squares, processes = zip(*map_tasks(lambda item: (item**2, os.getpid()), range(200), ""), strict=True)
    assert squares == tuple(item**2 for item in range(200))
    assert os.getpid() not in processes and len(set(processes)) <= 2


def test_a_large_array_reaches_a_worker_as_a_plain_writable_one():
    with workers(2, False):
        found = map_tasks(lambda array: (type(array), array.flags.writeable), np.zeros((2, 10**6)), "")
    assert found == [(np.ndarray, True)] * 2


@pytest.mark.slow
def test_the_band_and_the_callers_threads_do_not_depend_on_n_jobs():
    def threads():
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return pools, {name: value for name, value in os.environ.items() if "THREADS" in name}

    alone, before = fit(X, Y, calibration=uqbands.CVPlus(3)), threads()
    shared = fit(X, Y, calibration=uqbands.CVPlus(3), n_jobs=2)
    np.testing.assert_array_equal(bounds(shared, X + 0.01), bounds(alone, X + 0.01))
    assert threads() == before


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    with one_blas_thread():  # it loads every BLAS
        pass
    with threadpoolctl.threadpool_limits(2, "blas"):
        yield


@pytest.fixture
def threads_seen(monkeypatch):
    """Record the threads that fit a fold, and those that evaluate a block of points."""
    seen = {Fits.fold: set(), Predictor._edges: set()}
    for owner, (method, threads) in zip((Fits, Predictor), seen.items(), strict=True):

        def spy(*arguments, method=method, threads=threads):
            threads.add(threading.current_thread())
            return method(*arguments)

        monkeypatch.setattr(owner, method.__name__, spy)
    return seen.values()


def test_by_default_threads_share_folds_and_points_and_change_no_bit(two_cores, threads_seen):
    points, before = noisy(5000, seed=1)[0], threadpoolctl.threadpool_info()
    with threadpoolctl.threadpool_limits(1):
        alone = bounds(fit(X, Y, calibration=uqbands.CVPlus(4)), points)
    assert all(threads == {threading.current_thread()} for threads in threads_seen)
    np.testing.assert_array_equal(bounds(fit(X, Y, calibration=uqbands.CVPlus(4)), points), alone)
    assert all(len(threads) == 3 and sum(thread.is_alive() for thread in threads) == 1 for threads in threads_seen)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize(
    "choices", [{"n_jobs": 1}, {"mean": LinearRegression()}, {}], ids=["n_jobs", "learner", "joblib"]
)
def test_a_users_limit_or_code_keeps_the_fit_on_their_thread(two_cores, threads_seen, choices):
    with joblib.parallel_config(**{} if choices else {"n_jobs": 1}):
        fit(X, Y, calibration=uqbands.CVPlus(3), **choices)
    assert next(iter(threads_seen)) == {threading.current_thread()}


def blas_threads():
    pools = (pool for pool in threadpoolctl.threadpool_info() if pool.get("threading_layer") != "disabled")
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_of_overlapping_calls_ends(two_cores):
    first, second, seen = one_blas_thread(), one_blas_thread(), []
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for thread, call in ((one, first), (other, second)):
            thread.submit(call.__enter__).result()
        for thread, call in ((one, first), (other, second)):
            seen.append(blas_threads())
            thread.submit(call.__exit__, None, None, None).result()
        assert (seen, blas_threads()) == ([{1}, {1}], {2})
        with threadpoolctl.threadpool_limits(1):  # the caller's own limits still work
            assert blas_threads() == {1}


def test_a_point_has_the_same_bits_alone_in_any_sample_and_under_any_limit(two_cores):
    """On this many runs BLAS would share a product with one vector among its threads."""
    upper, points = fit(*smooth(150), calibration=uqbands.Split()).getUpperBound(), smooth(300, seed=1)[0]
    with threadpoolctl.threadpool_limits(1):
        alone, gradient = upper(points[0])[0], np.array(upper.gradient(points[0]))
    assert {upper(points[0])[0], *(upper(points[:size])[0, 0] for size in (1, 2, 9, 300))} == {alone}
    np.testing.assert_array_equal(upper.gradient(points[0]), gradient)


def test_a_blas_built_without_threads_is_not_taken_for_a_limit(two_cores):
    import_module("scs")
    if "disabled" not in {pool.get("threading_layer") for pool in threadpoolctl.threadpool_info()}:
        pytest.skip("this build of SCS brings no such BLAS")
    parallel._blas.cache_clear()
    with one_blas_thread():
        assert threading.current_thread() not in set(map_threads(lambda _: threading.current_thread(), range(4)))


def test_threads_do_not_nest_and_a_failure_cancels_the_rest(two_cores):
    def inner_threads(_):
        return len({threading.current_thread(), *map_threads(lambda _: threading.current_thread(), range(9))})

    def fail(item):
        started.append(item)
        time.sleep(0.01)
        return 1 / item

    with workers(None, False), threads_up_to(2):
        started = []
        assert map_tasks(inner_threads, range(4), "") == [1] * 4
        with pytest.raises(ZeroDivisionError):
            map_tasks(fail, range(1000), "")
    assert len(started) < 500


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), BrokenExecutor), (threading.Lock, TypeError)],
    ids=["an exception", "a worker dies", "an unpicklable result"],
)
@pytest.mark.sweep
def test_a_failure_is_raised_and_the_next_job_runs(fault, error):
    with workers(2, False):
        with pytest.raises(error):
            map_tasks(lambda item: fault() if item == 1 else item, range(6), "")
        assert map_tasks(abs, [-1, -2, -3], "") == [1, 2, 3]


@pytest.mark.slow
def test_dask_gives_the_same_band(cluster):
    with joblib.parallel_config(backend="dask"):
        remote = fit(X, Y, calibration=uqbands.CVPlus(3))
    np.testing.assert_allclose(
        bounds(remote, X + 0.01), bounds(fit(X, Y, calibration=uqbands.CVPlus(3)), X + 0.01), rtol=1e-9
    )


@pytest.mark.slow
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
