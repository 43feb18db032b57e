import os
import sys

import pytest

from uqbands.cli import main


def pytest_configure(config):
    """Workers fill the cores, so idle threads would only spin in their way. Tests of threads set their own limits."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.hookimpl(tryfirst=True)  # before -m chooses among them
def pytest_collection_modifyitems(items):
    first_cases = {}
    for item in items:
        is_quick_sweep = item.get_closest_marker("sweep") and not item.get_closest_marker("slow")
        if is_quick_sweep and first_cases.setdefault(item.function, item) is not item:
            item.add_marker("slow")


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """Run the command in this process, in a scratch folder; return its status, output and remarks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["uqbands", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run
