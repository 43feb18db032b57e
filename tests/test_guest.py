"""uqbands leaves the caller's process as it found it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import uqbands
from tests.helpers import bounds, fit, noisy

FRESH_PROCESS = """
import random, sys
import numpy as np, openturns as ot, scipy.linalg, threadpoolctl

looked_up = []
sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and looked_up.append(details[1]))
pools = {pool["filepath"] for pool in threadpoolctl.threadpool_info()}

def state():
    return {
        "allocator": [name for name in looked_up if "mall" in str(name)],
        "threads": {p["filepath"]: p["num_threads"] for p in threadpoolctl.threadpool_info() if p["filepath"] in pools},
        "random": random.getstate(),
        "numpy": repr(np.random.get_state()[1].tolist()) + repr(np.random.get_state()[2:]),
        "openturns": repr(ot.RandomGenerator.GetState()),
        "resources": {key: ot.ResourceMap.Get(key) for key in ot.ResourceMap.GetKeys()},
        "errors": np.geterr(),
    }

before = state()
import uqbands

def fit(**choices):
    x = np.random.default_rng(0).uniform(size=(40, 2))
    algorithm = uqbands.BandAlgorithm(x, np.sin(5 * x[:, 0]), calibration=uqbands.Split(), **choices)
    algorithm.run()
    return algorithm.getResult()

plain = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp=False)
for step in sys.argv[2:]:
    exec(step)
    for what, value in state().items():
        if value != before[what]:
            sys.exit(f"{step} changed: {what}")
"""


def in_a_fresh_process(folder, *steps):
    program, two_threads = [sys.executable, "-c", FRESH_PROCESS], os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run([*program, folder, *steps], capture_output=True, text=True, env=two_threads)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_first_calls_change_nothing_in_a_fresh_process(tmp_path):
    in_a_fresh_process(
        tmp_path,
        "result = fit(mean=plain)",
        "result.computeBounds([[0.5, 0.5]]), result.getUpperBound().gradient([0.5, 0.5])",
        "result.save(sys.argv[1] + '/band.uqb'), uqbands.load(sys.argv[1] + '/band.uqb')",
        "result.proposeRuns(2)",
    )
    in_a_fresh_process(tmp_path, "fit(method=uqbands.CQR(trees=2))")


OVERLAP = """
import threading
from uqbands.numerics.parallel import one_blas_thread

first_in, second_in = threading.Event(), threading.Event()

def first():
    with one_blas_thread():
        first_in.set()
        second_in.wait()

(thread := threading.Thread(target=first)).start()
first_in.wait()
with one_blas_thread():
    inside = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
    second_in.set()
    thread.join()
assert inside == {1}
"""


@pytest.mark.slow
def test_threads_that_compute_bounds_agree_and_leave_blas_as_it_was(tmp_path):
    in_a_fresh_process(
        tmp_path,
        OVERLAP,
        "result, x = fit(mean=plain), np.random.default_rng(1).uniform(0.1, 0.9, (3000, 2))",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(4) as pool: found = list(pool.map(lambda _: result.computeBounds(x)[1], range(60)))",
        "np.testing.assert_allclose(np.array(found), np.array([result.computeBounds(x)[1]] * 60), atol=1e-9)",
    )


def test_calipso_trains_under_inference_mode_and_from_several_threads():
    (x, y), threads = noisy(60), torch.get_num_threads()

    def band(_=None):
        return bounds(fit(x, y, method=uqbands.CaliPSo(epochs=3, hidden=(4,), stand_alone=True)), x)

    with torch.inference_mode():
        found = [band()]
    with ThreadPoolExecutor(2) as pool:
        found += pool.map(band, range(2))
    np.testing.assert_allclose(found, [band()] * 3)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads


INTERRUPTED = """
import os, signal, time
import numpy as np
from tests.helpers import around_zero

signal.signal(signal.SIGINT, signal.default_int_handler)
result = around_zero(np.linspace(-1, 1, 30))
result.predictor.bound = lambda *_: os.kill(os.getpid(), signal.SIGINT) or time.sleep(9)
for points in ([0.5], [[0.5], [0.6]]):
    try:
        result.getUpperBound()(points)
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@pytest.mark.slow
def test_ctrl_c_in_a_bands_function_is_a_keyboard_interrupt():
    output = subprocess.check_output([sys.executable, "-c", INTERRUPTED], cwd=Path(__file__).parents[1], text=True)
    assert output.split() == ["interrupted"] * 2
