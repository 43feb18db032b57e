"""The use cases, and the examples in the README and the manual."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console|toml|awk)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PATH = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("script", sorted(ROOT.glob("use_cases/*.py")), ids=lambda script: script.stem)
def test_each_use_case_saves_its_figure(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, "--small"])
    runpy.run_path(str(script))
    assert list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif named := re.match(r"# (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text)
        for command in re.findall(r"^\$ (.*)", text, re.MULTILINE):
            done = subprocess.run(command, shell=True, env=os.environ | PATH, capture_output=True, text=True)
            assert done.returncode == 0, command + done.stdout + done.stderr
