import pytest


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
