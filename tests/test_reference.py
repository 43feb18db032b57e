"""The reference is complete: docs/api.rst lists every public name, and what it shows passes numpydoc's validation."""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

import uqbands
import uqbands.sklearn

# The codes are explained at https://numpydoc.readthedocs.io/en/latest/validation.html
SECTIONS = {"GL06", "GL07", "GL08", "SS01", "SS03", "SS06"}
SIGNATURE = {"PR01", "PR02", "PR03"}
TYPES = {"PR04", "PR07", "PR10", "RT01", "RT03", "YD01"}

API = (Path(__file__).parents[1] / "docs" / "api.rst").read_text()
DIRECTIVE = re.compile(r"^\.\. auto(?:class|function|exception):: ([\w.]+)(\(\))?\n((?: +:.*\n)*)", re.MULTILINE)


class Entry(NamedTuple):
    """A class or function of docs/api.rst."""

    path: str
    is_result: bool  # written `Name()`: users receive one and never build one, so it lists attributes, not parameters
    options: dict[str, set[str]]

    @property
    def target(self):
        return pkgutil.resolve_name(self.path)

    def members(self):
        """Return the paths of the public methods and properties that this package defines and the entry shows."""
        if "members" not in self.options:
            return []
        bases = self.target.__mro__ if "inherited-members" in self.options else [self.target]
        names = self.options["members"] or {
            name
            for base in bases
            if base.__module__.startswith("uqbands")
            for name, member in vars(base).items()
            if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
        }
        return [f"{self.path}.{name}" for name in sorted(names - self.options.get("exclude-members", set()))]


ENTRIES = [
    Entry(
        name if "." in name else f"uqbands.{name}",
        bool(parentheses),
        {key: set(re.findall(r"\w+", names)) for key, names in re.findall(r":([\w-]+):(.*)", options)},
    )
    for name, parentheses, options in DIRECTIVE.findall(API)
]
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.path.rpartition(".")[2])


def test_the_reference_lists_every_public_name():
    public = [getattr(module, name) for module in (uqbands, uqbands.metrics, uqbands.ksos) for name in module.__all__]
    listed = [entry.target for entry in ENTRIES]
    assert [item for item in [*public, uqbands.sklearn.BandRegressor] if callable(item) and item not in listed] == []


@each_entry
def test_the_docstrings_give_every_parameter_and_result_with_its_type(entry):
    faults = []
    for path in [entry.path, *entry.members()]:
        checks = SECTIONS | TYPES | (set() if entry.is_result and path == entry.path else SIGNATURE)
        faults += [f"{path}: {code} {text}" for code, text in validate(path)["errors"] if code in checks]
    attributes = get_doc_object(entry.target, config={"show_class_members": False})["Attributes"]
    faults += [f"{entry.path}: the attribute {name} has no type" for name, kind, _ in attributes if not kind]
    assert not faults, "\n".join(faults)


def examples_of(entry):
    texts = {path: inspect.getdoc(pkgutil.resolve_name(path)) or "" for path in [entry.path, *entry.members()]}
    return [pytest.param(path, text, id=path) for path, text in texts.items() if ">>>" in text]


@pytest.mark.parametrize(("path", "text"), [example for entry in ENTRIES for example in examples_of(entry)])
def test_the_examples_print_what_they_show(path, text, tmp_path, monkeypatch):
    """Each docstring starts from an empty namespace, as a reader who pastes it does."""
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, path, path, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)
