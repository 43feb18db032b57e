"""What code.toml says of a simulator. All that can be checked is, before any run starts."""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np

from uqbands.data.gradients import derivative_named
from uqbands.data.options import check_choice, check_count, check_finite, check_size
from uqbands.data.outputs import MAX_CELLS
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, listed, place_of
from uqbands.data.toml_file import about, check_keys, check_names, reading, text_in, texts_in
from uqbands.numerics.arrays import Array
from uqbands.tables.reader import clean_name

from .outputs import Curve, Output, output_of
from .templates import SEED, Placeholders, Values

_OPTIONAL = ("templates", "files", "timeout", "version", "folder", "keep", "give_up_after", "marks", "times")
_SHELL_WORDS = ("|", "||", "&&", "&", "<", ">", ">>", "2>", "2>&1", "&>")
_VERSION_SECONDS = 120


def _staged(name: str) -> str:
    """Return a file's place in a run's folder. One from outside the simulator's own folder keeps only its name."""
    path = Path(os.path.normpath(name))
    return path.name if path.is_absolute() or ".." in path.parts else str(path)


def _files_under(home: Path, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        if not (source := home / name).exists():
            raise ValueError(f"there is no {name!r} in {home}")
        for parent, folders, files in source.walk(follow_symlinks=True) if source.is_dir() else ():
            leaves = [parent / file for file in files] or ([] if folders else [parent])  # a solver may need it empty
            yield from ((os.path.normpath(_staged(name) / leaf.relative_to(source)), leaf) for leaf in leaves)
        if not source.is_dir():
            yield _staged(name), source


def _program(word: str, home: Path) -> str:
    found = shutil.which(home / word if os.sep in word else word)
    if found is not None:
        return os.path.abspath(found)  # noqa: PTH100  a virtual environment's Python is a link that must not be followed
    if (home / word).is_file():
        remedy = "make it executable, with chmod +x" if os.sep in word else f'write it as "./{word}"'
        raise ValueError(f"the program {word!r} cannot be started: {remedy}")
    hint = ". Give each argument as a text of its own" if " " in word else ""
    raise ValueError(f"there is no program {word!r} {f'in {home}' if os.sep in word else 'on the PATH'}{hint}")


def _command_in(content: Mapping[str, Any], key: str) -> Names:
    if not (command := texts_in(content, key, '["./solver", "deck.in"]')):
        raise ValueError(f"{key} is empty")
    if operators := [word for word in command if word in _SHELL_WORDS]:
        raise ValueError(f"{key} has {operators[0]!r}, but no shell reads it: put such steps in a script, and run that")
    return command


def _version_in(content: Mapping[str, Any], home: Path) -> str:
    """It is a text, or a command that prints it: in its first line with a digit, since a banner may come before."""
    if not isinstance(content.get("version"), list):
        return text_in(content, "version")
    program, *arguments = command = _command_in(content, "version")
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        said = subprocess.run([_program(program, home), *arguments], cwd=home, timeout=_VERSION_SECONDS, **streams)
    except (subprocess.TimeoutExpired, OSError) as error:
        raise ValueError(f"the version could not be had: {error}") from error
    lines = said.stdout.decode(errors="replace").strip().splitlines()
    line = max(lines, key=lambda line: any(map(str.isdigit, line)), default="").strip(" *#=")[:200]
    if said.returncode or not line:
        raise ValueError(
            f"`{shlex.join(command)}` gave no version: it exited with {said.returncode}, and said {line!r}"
        )
    return line


def _times_in(entry: Any) -> Array:
    with about("times"):
        check_keys(entry, ("from", "to", "count"))
        check_finite("from", entry["from"])
        check_finite("to", entry["to"])
        check_count("count", entry["count"], 2, MAX_CELLS)
        if not entry["from"] < entry["to"]:
            raise ValueError("from must be under to")
    return np.linspace(entry["from"], entry["to"], entry["count"])


def _outputs_in(entries: Any) -> dict[str, Output]:
    check_count("the number of outputs", len(entries) if isinstance(entries, dict) else 0, 1, MAX_SIZES["outputs"])
    check_names(list(entries))
    outputs = {}
    for name, entry in entries.items():
        with about(f"output {name!r}"):
            outputs[name] = output_of(entry)
    return outputs


@dataclass(frozen=True, eq=False)
class Code:
    """`templates` and `files` go by their places in a run's folder. `program` is where the command's first word is."""

    path: Path
    command: Names
    program: str
    version: str
    templates: dict[str, tuple[Path, bytes]]
    files: dict[str, Path]
    placeholders: Placeholders
    outputs: dict[str, Output]
    results: Names  # the files that any output reads
    times: Array | None
    timeout: float
    folder: Path
    keeps_all: bool
    give_up_after: int
    fingerprint: str = ""
    derivatives: dict[str, Output] = field(default_factory=dict)  # those that a study takes apart

    @classmethod
    def read(cls, path: Path) -> Self:
        if os.name != "posix":
            raise ValueError("running a simulator needs Linux or macOS: on Windows, use WSL")
        with reading(path) as content:
            if misplaced := [key for key in _OPTIONAL if _is_setting(content.get("outputs"), key)]:
                raise ValueError(f"{misplaced[0]} stands under [outputs]: move it above that line")
            check_keys(content, ("command", "outputs"), _OPTIONAL)
            code = cls._of(content, path, path.resolve().parent)
            code._check_files()
            return replace(code, fingerprint=code._hashed())

    @classmethod
    def _of(cls, content: Mapping[str, Any], path: Path, home: Path) -> Self:
        command, outputs = _command_in(content, "command"), _outputs_in(content["outputs"])
        if len(marks := texts_in(content, "marks", '["@", "@"]') or ("{{", "}}")) != 2 or not all(marks):
            raise ValueError('marks must be the two texts around a name, as in marks = ["@", "@"]')
        if "timeout" in content:
            check_size("timeout, in seconds,", "true" if content["timeout"] is True else content["timeout"])
        check_choice("keep", keep := content.get("keep", "all"), ("all", "failed"))
        check_count("give_up_after", give_up_after := content.get("give_up_after", 5))
        folder = (home / text_in(content, "folder", f"{path.stem}.runs")).resolve()
        named = {key: texts_in(content, key, '["deck.in"]') for key in ("templates", "files")}
        if around := [name for name in chain(*named.values()) if folder.is_relative_to((home / name).resolve())]:
            raise ValueError(f"{around[0]!r} holds the runs' own folders: list its files one by one")
        templates, files = (_by_place(home, names) for names in named.values())
        files = {place: source for place, source in files.items() if templates.get(place) != source}
        if twice := files.keys() & templates.keys():
            raise ValueError(f"a template and another file would both be {twice.pop()!r} in a run's folder")
        if "times" in content and not any(isinstance(output, Curve) for output in outputs.values()):
            raise ValueError("times has no use, since no output is a curve")
        return cls(
            path=path,
            command=command,
            program=_program(command[0], home),
            version=_version_in(content, home),
            templates={place: (source, source.read_bytes()) for place, source in templates.items()},
            files=files,
            placeholders=Placeholders(*marks),
            outputs=outputs,
            results=tuple(dict.fromkeys(output.file for output in outputs.values())),
            times=_times_in(content["times"]) if "times" in content else None,
            timeout=float(content.get("timeout", inf)),
            folder=folder,
            keeps_all=keep == "all",
            give_up_after=give_up_after,
        )

    def _check_files(self) -> None:
        if stale := [name for name in self.results if name in self.files or name in self.templates]:
            raise ValueError(
                f"{stale[0]!r} is copied into each run's folder, where it would pass for that run's result: remove it"
            )
        if not self.input_names:
            raise ValueError(
                f"no template and no argument has an input, such as {self.placeholders.of('load')}: list the deck in "
                "templates"
            )

    def _hashed(self) -> str:
        """It covers all that decides what a run writes. How outputs are read may change without a new run."""
        words = [Path(word) for word in self.command[1:] if word.startswith(os.sep)]
        sources = [Path(self.program), *(word for word in words if word.is_file())]
        told = self.command, self.version, self.placeholders, sorted(self.files), sorted(self.templates)
        digest = hashlib.sha256(repr(told).encode())
        for source in [*sources, *(self.files[place] for place in sorted(self.files))]:
            if source.is_file() and os.access(source, os.R_OK):
                with source.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
        for place in sorted(self.templates):
            digest.update(hashlib.sha256(self.templates[place][1]).digest())
        return digest.hexdigest()[:10]

    @property
    def identity(self) -> str:
        """How files and reports name the simulator."""
        return clean_name(
            f"{shlex.join(self.command)}; version {self.version or 'not stated'}; fingerprint {self.fingerprint}"
        )

    @cached_property
    def formats(self) -> list[tuple[str, str]]:
        """Each input's name, with each format that it is written in."""
        texts = [*(text for _, text in self.templates.values()), *map(str.encode, self.command[1:])]
        found = dict.fromkeys(chain(*map(self.placeholders.found_in, texts)))
        return [(name, form) for name, form in found if name.casefold() != SEED]

    @property
    def input_names(self) -> Names:
        return tuple({name.casefold(): name for name, _ in self.formats}.values())

    @property
    def has_curves(self) -> bool:
        return any(isinstance(output, Curve) for output in self.outputs.values())

    def check_inputs(self, names: Names, owner: str, choice: str = "the laws") -> None:
        for name in self.input_names:
            if place_of(name, names) is None and place_of(name.rpartition(":")[0].strip(), names) is not None:
                raise ValueError(f"{self.path}: {self.placeholders.of(name)} has no format of Python's, such as 12.4e")
        if unknown := [self.placeholders.of(name) for name in self.input_names if place_of(name, names) is None]:
            raise ValueError(f"{self.path} asks for {listed(unknown)}, but {owner} has the inputs {listed(names, 30)}")
        if unused := [name for name in names if place_of(name, self.input_names) is None]:
            raise ValueError(
                f"the simulator would never see the input(s) {listed(map(repr, unused))} of {owner}: write "
                f"{self.placeholders.of(unused[0])} in a template of {self.path}, or leave it out of {choice}"
            )

    @cached_property
    def derivative_names(self) -> set[str]:
        """Those that read as in dlift/dspan, be they among the outputs or apart."""
        names, inputs = tuple(self.outputs), () if self.has_curves else self.input_names
        return {*self.derivatives, *(name for name in names if derivative_named(name, names, inputs))}

    def with_derivatives_apart(self, kept: Names) -> Self:
        """Take the derivatives out of the outputs, but for those that are `kept`."""
        apart = {name for name in self.derivative_names if place_of(name, kept) is None}
        derivatives = {name: output for name, output in self.outputs.items() if name in apart}
        outputs = {name: output for name, output in self.outputs.items() if name not in derivatives}
        return replace(self, outputs=outputs, derivatives=derivatives)

    def giving(self, names: Names | None) -> Self:
        """Keep these outputs, in this order and under these names. By default they are all kept."""
        ours, outputs = tuple(self.outputs), {}
        for name in names or ours:
            if (place := place_of(name, ours)) is None:
                raise ValueError(f"{self.path} has no output {name!r}; it has {listed(ours, 30)}")
            outputs[name] = self.outputs[ours[place]]
        if len({isinstance(output, Curve) for output in outputs.values()}) > 1:
            raise ValueError(
                f"{self.path} has curves and single values, which one band cannot hold: name the outputs of one kind"
            )
        return replace(self, outputs=outputs)

    def units_among(self, units: Names, outputs: int) -> Names:
        """Return a study's units, of which the last are its `outputs`', with any that this code states."""
        if len(self.outputs) != outputs:
            raise ValueError(
                f"{self.path} has the outputs {listed(self.outputs)}, but the study has {outputs}: give it their names"
            )
        stated = zip(self.outputs.values(), units[-outputs:], strict=True)
        return *units[:-outputs], *(output.unit or unit for output, unit in stated)

    def filled(self, values: Values) -> tuple[list[str], dict[str, bytes]]:
        """Return a run's command and its decks. A program that is itself in the run's folder is started there."""
        arguments = [self.placeholders.filled(word.encode(), values).decode() for word in self.command[1:]]
        is_staged = os.sep in self.command[0] and _staged(self.command[0]) in {*self.files, *self.templates}
        decks = {place: self.placeholders.filled(text, values) for place, (_, text) in self.templates.items()}
        return [f".{os.sep}{_staged(self.command[0])}" if is_staged else self.program, *arguments], decks

    def uncopied_arguments(self) -> list[str]:
        """Return those that name a file beside code.toml, which a run does not find in its own folder."""
        there = {*self.results, *(Path(place).parts[0] for place in (*self.files, *self.templates))}
        relative = (word for word in self.command[1:] if word and not word.startswith(os.sep))
        return [word for word in relative if (self.path.parent / word).is_file() and _top(word) not in there]


def _top(name: str) -> str:
    return Path(os.path.normpath(name)).parts[0]


def _is_setting(outputs: Any, key: str) -> bool:
    return (
        isinstance(outputs, dict) and key in outputs and (not isinstance(outputs[key], dict) or "count" in outputs[key])
    )


def _by_place(home: Path, names: Sequence[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for place, source in _files_under(home, names):
        if found.setdefault(place, source) != source:
            raise ValueError(f"{found[place]} and {source} would both be {place!r} in a run's folder")
    return found
