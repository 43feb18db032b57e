"""What goes into a deck, and what is read back."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from openturns import coupling_tools

import uqbands
from tests.simulator.solvers import points, starts, write_code
from uqbands.simulator.outputs import Unclear, output_of
from uqbands.simulator.templates import Placeholders


def read(text, entry):
    Path("out").write_text(text)
    return output_of(tomllib.loads(f'x = {{ file = "out", {entry} }}')["x"]).read(Path()).tolist()


@pytest.mark.parametrize(
    ("text", "entry", "value"),
    [
        ("MAX   SAG =  -1.5D+03 mm", 'after = "MAX SAG ="', -1500),
        ("energy = 5\ny = 2\ny2 = 3", 'after = "y"', 2),
        ("sag: 12.5mm", 'after = "sag"', 12.5),
        ("sag 1.25, tilt 3", 'after = "sag"', 1.25),
        ("sag 0.1234-101", 'after = "sag"', 0.1234e-101),
        ("sag 1.0E+00-2.0E+00", 'after = "sag"', 1),
        ("sag = 1,5", 'after = "sag", decimal = ","', 1.5),
        ("sag (m) 4 5 6", 'after = "sag (m)", word = 3', 6),
        ("NODE SAG\n----\n 17 | 2.5\n", 'after = "NODE", below = 2, word = 2', 2.5),
        ("r 3\nr 9\nr 2\n", 'after = "r", take = "last"', 2),
        ("r 3\nr 9\nr 2\n", 'after = "r", take = "max"', 9),
        ("r NaN\nr 2\n", 'after = "r", take = "last"', 2),
        ("r 3\nr 3\n", 'after = "r"', 3),
        ("a\nk-eff\n 1.002 +/- 3e-4", r"pattern = 'k-eff\s+(\S+)'", 1.002),
        ("t;T\n0;1,5\n1;2,5\n", 'column = "T", take = "mean"', 2),
        ("0 1\n1 4\n2 2\n", 'column = 2, take = "sum"', 7),
        ("0 1\n1 4\n2 2\n", 'column = 2, take = "min"', 1),
        ("0 1\n1 4\n2 2\n", 'column = 2, take = "first"', 1),
        ("lift,drag\n1.5,0.25\n", 'column = "Drag"', 0.25),
        ("lift,1.5\ndrag,0.25\n", 'column = "drag", transpose = true', 0.25),
    ],
)
def test_each_form_of_output_is_read(text, entry, value):
    assert read(text, entry) == [value]


def test_a_marker_agrees_with_openturns_but_for_fortrans_exponents():
    for value in (np.random.default_rng(0).normal(size=20) * 10.0 ** np.arange(-10, 10)).tolist():
        assert read(f"step 1\nSAG = {value!r}\n", 'after = "SAG ="') == [coupling_tools.get_value("out", "SAG =")]
    assert (read("SAG = 1.5D+03", 'after = "SAG ="'), coupling_tools.get_value("out", "SAG =")) == ([1500], 1.5)


@pytest.mark.parametrize(
    "text", ["", "sag", "sag *****", "sag NaN", "sag -inf", "sag n/a 3", "sag 1.2.3", "sag 1.5-103", "sag 1\nsag"]
)
def test_what_is_no_number_is_never_read_as_one(text):
    with pytest.raises(ValueError, match="out has no") as refusal:
        read(text, 'after = "sag", take = "last"')
    assert not isinstance(refusal.value, Unclear)


@pytest.mark.parametrize(("text", "question"), [("sag 1\nsag 2", "take ="), ("sag 1,5", "decimal =")])
def test_a_doubt_is_a_question_and_its_answer_costs_no_run(text, question):
    write_code(f"printf '{text}'", 'sag = { after = "sag" }')
    with pytest.raises(ValueError, match=question):
        uqbands.ExternalCode("code.toml")(points(1.0))
    write_code(f"printf '{text}'", 'sag = { after = "sag", take = "last", decimal = "," }')
    assert uqbands.ExternalCode("code.toml")(points(1.0))[0, 0] in (2, 1.5) and starts() == {1.0: 1}


def test_a_deck_keeps_its_bytes_and_its_numbers_their_digits():
    values = {"Load": 0.1 + 0.2, "n": 8.0, "a:b": 1e-300, "kind": "{{n}} é"}
    deck = b"\xe9\r\n{{ load }} {{n}} {{n:.1f}} {{n:3d}} {{a:b}} {{LOAD:10.3e}} {{kind}} {{{n}}} {x}"
    expected = b"\xe9\r\n0.30000000000000004 8 8.0   8 1e-300  3.000e-01 " + "{{n}} é {8} {x}".encode()
    assert Placeholders().filled(deck, values) == expected
    assert Placeholders("@", "@").filled(b"{{n}} @n@,@n@", values) == b"{{n}} 8,8"
    for form, message in (("4.3f", "does not fit the 4 characters"), ("d", "cannot write")):
        with pytest.raises(ValueError, match=message):
            Placeholders().filled(b"{{load:%b}}" % form.encode(), values)


def test_a_category_stays_text_and_no_shell_reads_it(command):
    labels = ["$(touch made)", "a b; touch made", "007", "-x", "=1+1", 'it\'s "so"', "*"]
    Path("code.toml").write_text('command = ["printf", "%s\\n1", "{{kind}}"]\noutputs.y = { pattern = "^(1)$" }')
    pd.DataFrame({"kind": labels, "uqbands_id": range(7)}).to_csv("points.csv", index=False)
    assert command("run", "points.csv", "code.toml", "--categorical", "kind", "--to", "runs.csv")[0] == 0
    runs = pd.read_csv("runs.csv", dtype=str)
    assert [Path(folder, "uqbands.stdout").read_text()[:-2] for folder in runs.uqbands_folder] == labels
    assert runs.kind.tolist() == [f"'{label}" if label[0] in "-=" else label for label in labels]
    assert not list(Path().rglob("made"))


@pytest.mark.parametrize("start", ["start", "reliability"])
def test_a_studys_category_that_looks_like_a_number_stays_text(command, start):
    write_code('echo "SAG = $load" > result.out', inputs="load grade")
    grade = 'grade = { law = "categories", values = ["007", "1e3", "10"] }'
    Path("laws.toml").write_text(f'[inputs]\nload = {{ law = "normal", mean = 1, sd = 1 }}\n{grade}')
    command(start, "laws.toml", "--save", "s.uqb", *["--threshold", "sag>4"] * (start != "start"))
    assert command("run", "s.uqb", "code.toml", "--count", 8)[0] == 0
    assert {deck.read_text().split("'")[3] for deck in Path("code.runs").glob("*/deck.in")} == {"007", "1e3", "10"}


@pytest.mark.parametrize("labels", [["007", "010"], ["1.10", "1.1"], ["1e3", "2e3"], ["#4", "%5", "6a"], ["!", "// x"]])
@pytest.mark.sweep
def test_a_drawn_category_reaches_the_deck_and_the_results_as_it_was_typed(command, labels):
    write_code('echo "SAG = $load" > result.out', inputs="load grade")
    grade = f'grade = {{ law = "categories", values = {labels} }}'
    Path("laws.toml").write_text(f'[inputs]\n{grade}\nload = {{ law = "normal", mean = 1, sd = 1 }}')
    command("design", "laws.toml", "--count", 10, "--seed", 0, "--to", "points.csv")
    assert command("run", "points.csv", "code.toml", "--jobs", 2, "--to", "runs.csv")[0] == 0
    drawn, runs = uqbands.Laws("laws.toml").getSample(10).grade.tolist(), pd.read_csv("runs.csv", dtype=str)
    assert [Path(folder, "deck.in").read_text().split("'")[3] for folder in runs.uqbands_folder] == drawn
    assert runs.grade.tolist() == drawn and set(drawn) == set(labels)


@pytest.mark.parametrize("labels", [["007", "1.10"], ["304", "316L"], ["fine"]])
@pytest.mark.sweep
def test_declared_labels_stay_text_in_a_fitted_band_and_among_candidates(command, labels):
    write_code('echo "SAG = $load" > result.out', inputs="load grade")
    grade = f'grade = {{ law = "categories", values = {labels} }}'
    Path("laws.toml").write_text(f'[inputs]\n{grade}\nload = {{ law = "normal", mean = 1, sd = 1 }}')
    uqbands.Laws("laws.toml").getSample(30).to_csv("points.csv", index=False)
    pd.read_csv("points.csv", dtype=str).eval("sag = load").to_csv("runs.csv", index=False)
    assert command("fit", "runs.csv", "--laws", "laws.toml", "--method", "GPScaled", "--save", "fit.uqb")[0] == 0
    assert command("start", "points.csv", "--categorical", "grade", "--budget", 22, "--save", "list.uqb")[0] == 0
    assert [command("run", name, "code.toml", "--count", 4)[0] for name in ("fit.uqb", "list.uqb")] == [0, 0]
    assert {deck.read_text().split("'")[3] for deck in Path("code.runs").glob("*/deck.in")} == set(labels)


def test_folders_are_copied_and_a_staged_program_is_started_in_the_run():
    Path("case/empty").mkdir(parents=True)
    Path("case/deck.in").write_text("{{load}}")
    Path("case/mesh").write_text("{{untouched}}")
    Path("run.sh").write_text(
        "#!/bin/sh\ntest -d case/empty && echo is $(cat case/deck.in){{span}} > out; touch scratch"
    )
    Path("run.sh").chmod(0o755)
    Path("code.toml").write_text(
        'command = ["./run.sh"]\ntemplates = ["run.sh", "case/deck.in"]\nfiles = ["case"]\nkeep = "failed"\n'
        'folder = "else/where"\nversion = ["printf", "***\\n** solver 2.1"]\noutputs.y = { file = "out", after = "is" }'
    )
    code = uqbands.ExternalCode("code.toml")
    assert code(points(4.0))[0, 0] == 41.5 and "./run.sh; version solver 2.1;" in repr(code)
    (folder,) = code.getRuns().folder
    assert folder.parent == Path("else/where").resolve()
    assert {path.name for path in folder.iterdir() if not path.name.startswith("uqbands.")} == {"out"}


def test_each_run_has_its_own_seed_and_a_repeated_point_is_run_again():
    Path("code.toml").write_text('command = ["echo", "{{load}} {{span}} is {{uqbands_seed}}"]\noutputs.y.after = "is"')
    seeds = np.ravel(uqbands.ExternalCode("code.toml")(points(1.0, 1.0, 2.0)))
    assert len(set(seeds)) == 3 and np.ravel(uqbands.ExternalCode("code.toml")(points(2.0, 1.0))).tolist() == [
        *seeds[[2, 0]]
    ]


GOOD = 'command = ["./solver"]\ntemplates = ["deck.in"]\n[outputs]\nsag = { file = "result.out", after = "SAG =" }\n'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[outputs]", "[outputs", "line 3"),
        ('["./solver"]', '"./solver deck.in"', "command must be a list"),
        ('["./solver"]', '["./solver deck.in"]', "each argument as a text of its own"),
        ('["./solver"]', '["./solver", ">", "log"]', "no shell reads it"),
        ('["./solver"]', '["./solver", 3]', "command must be a list of texts"),
        ('["./solver"]', "[]", "command is empty"),
        ("./solver", "solver", 'write it as "./solver"'),
        ("./solver", "./deck.in", "chmod"),
        ("./solver", "no-such-solver", "on the PATH"),
        ("templates", "template", "may have templates.*it has command, template"),
        ('["deck.in"]', '["dek.in"]', "there is no 'dek.in'"),
        ('["deck.in"]', "[]", "no template and no argument has an input"),
        ('["deck.in"]', '["."]', "holds the runs' own folders"),
        ('["./solver"]', '["./solver", "{{lod}}"]', "asks for {{lod}}, but .* has the inputs load, span"),
        ('["./solver"]\ntemplates = ["deck.in"]', '["./solver", "{{load}}"]', "never see the input.s. 'span'"),
        ('["./solver"]', '["./solver", "{{load:2.5f}}"]', "does not fit"),
        ('["./solver"]', '["./solver", "{{load:E12.4}}"]', "has no format of Python's"),
        ('["./solver"]', '["./solver", "{{load:.1f}}"]', "loses too much"),
        ("[outputs]", 'timeout = "1h"\n[outputs]', "timeout, in seconds, must be"),
        ("[outputs]", "timeout = 0\n[outputs]", "above zero"),
        ("[outputs]", "[outputs]\ntimeout = 60", "move it above"),
        ("[outputs]", "version = 2.1\n[outputs]", "version must be some text"),
        ("[outputs]", 'version = ["false"]\n[outputs]', "gave no version"),
        ("[outputs]", 'keep = "none"\n[outputs]', "keep must be"),
        ("[outputs]", 'marks = ["@"]\n[outputs]', "marks must be"),
        ("[outputs]", "times = { from = 0, to = 1, count = 5 }\n[outputs]", "no output is a curve"),
        ("result.out", "deck.in", "would pass for that run's result"),
        ("result.out", "/tmp/result.out", "the run's own folder"),
        ("result.out", "../result.out", "the run's own folder"),
        ("after", "marker", "output 'sag': it needs one of after, pattern and column"),
        ('after = "SAG ="', 'after = ""', "after must be some text"),
        ('after = "SAG ="', "pattern = 'SAG ('", "no regular expression"),
        ('after = "SAG ="', "pattern = 'SAG'", "one group"),
        ('after = "SAG ="', "column = 0", "column, if it is no name, must be"),
        ('after = "SAG ="', 'after = "S", take = "biggest"', "take must be one of"),
        ('after = "SAG ="', 'column = "T", time = "t", take = "max"', "not both"),
        ('after = "SAG =" }', 'after = "S" }\nT = { column = "T", time = "t" }', "curves and single values"),
    ],
)
@pytest.mark.sweep
def test_a_damaged_file_is_refused_before_any_run(command, old, new, message):
    write_code()
    points(1.04, 1.5)
    command("start", "laws.toml", "--save", "study.uqb")
    Path("code.toml").write_text(GOOD.replace(old, new))
    for work in ("points.csv", "study.uqb"):
        status, _, error = command("run", work, "code.toml")
        assert status == 1 and pd.Series([error]).str.contains(message).item() and error.count("\n") == 1, error
    assert not starts()


def test_any_damage_to_the_file_gives_a_code_or_an_error_that_names_it():
    write_code()
    generator, words = np.random.default_rng(0), ["1", "true", "[]", "{}", '""', "[[1]]", '"x"', "-1.5", "nan", "{a=1}"]
    keys = ["command", "templates", "files", "timeout", "version", "folder", "keep", "marks", "times", "give_up_after"]
    inner = [
        "file",
        "after",
        "pattern",
        "column",
        "time",
        "take",
        "unit",
        "word",
        "below",
        "header",
        "sheet",
        "decimal",
    ]
    refused = 0
    for _ in range(300):
        top = {"command": '["./solver"]', "templates": '["deck.in"]'}
        entry = dict([[("after", '"S"'), ("column", '"T"')][generator.integers(2)]])
        table, names = (top, keys) if generator.integers(2) else (entry, inner)
        table[generator.choice(names)] = generator.choice(words)
        lines = [f"{key} = {value}" for key, value in top.items()] + [f"outputs.y.{k} = {v}" for k, v in entry.items()]
        Path("code.toml").write_text("\n".join(lines))
        try:
            uqbands.ExternalCode("code.toml")
        except ValueError as error:
            refused += str(error).startswith("code.toml: ")
    assert refused > 240
