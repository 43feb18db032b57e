"""A message names an option as its reader would type it."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

import uqbands
from uqbands.cli.app import app
from uqbands.front_end import SHELL_SPELLINGS, at_shell, option
from uqbands.numerics.parallel import map_tasks, workers


@pytest.mark.slow
def test_every_option_that_a_message_names_has_a_spelling_that_the_command_takes():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(uqbands.__file__).parent.rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    named = [call.args[0] for call in calls if getattr(call.func, "id", None) == "option"]
    assert {"force=True"} <= {name.value for name in named if isinstance(name, ast.Constant)} <= set(SHELL_SPELLINGS)
    commands = get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
    }
    assert {re.search(r"--[\w-]+|(?<=uqbands )\w+", text)[0] for text in SHELL_SPELLINGS.values()} <= {
        *flags,
        *commands,
    }


@pytest.mark.parametrize(("is_at_shell", "expected"), [(True, "--failed=-1"), (False, "failed=[-1]")])
def test_worker_processes_know_the_front_end(is_at_shell, expected):
    with at_shell.set(is_at_shell), workers(2, False):
        assert map_tasks(lambda code: option("failed=[{}]", code), [-1] * 4, "Spelling") == [expected] * 4


def test_a_users_names_are_never_respelled_and_python_is_left_as_it_was(command):
    Path("runs.csv").write_text("n_jobs,time\n" + "".join(f"{run},{run**2}\n" for run in (3, 1, 4, 9)) + "5,\n")
    status, _, error = command("fit", "runs.csv", "--output", "by=", "--save", "band.uqb")
    assert status == 1 and "its columns are n_jobs, time" in error
    assert "use --drop-failed" in command("fit", "runs.csv", "--save", "band.uqb")[2]
    assert option("drop_failed=True") == "drop_failed=True"
