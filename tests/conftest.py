import sys

import pytest

from uqbands.cli import main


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
