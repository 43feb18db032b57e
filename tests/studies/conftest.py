import pytest

from uqbands.studies.rare import campaign


@pytest.fixture
def smaller_final_sample(monkeypatch):
    monkeypatch.setattr(campaign, "_FINAL_POINTS", 2**14)
