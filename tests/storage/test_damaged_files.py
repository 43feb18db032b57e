"""Files that are cut, corrupted, foreign or newer get a clear error, and run no code."""

import io
import json
import os
import pickle
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import uqbands
from tests.helpers import QUICK, bounds, fit, noisy
from uqbands.storage import archive

X, Y = noisy(70)
OLD = (Path(__file__).parent / "version1" / "grid.uqb").read_bytes()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    fit(X, Y, calibration=uqbands.CVPlus(2), **QUICK).save(path := tmp_path_factory.mktemp("band") / "band.uqb")
    return path.read_bytes()


@pytest.fixture
def opened(tmp_path):
    def load(content):
        (tmp_path / "band.uqb").write_bytes(content)
        return uqbands.load(tmp_path / "band.uqb")

    return load


def rezipped(content, change):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return copy.getvalue()


def with_text(content, old, new):
    return rezipped(content, lambda name, member: member.replace(old, new) if name == "band.json" else member)


def with_tree(content, tree):
    return rezipped(content, lambda name, member: json.dumps(tree) if name == "band.json" else member)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_foreign_files_are_refused_and_run_nothing(whole, opened, tmp_path):
    np.save(trap := io.BytesIO(), np.array([Trap(tmp_path / "ran")]), allow_pickle=True)
    np.savez(plain := io.BytesIO(), x=X)
    foreign = [b"", b"x,y\n1,2\n", pickle.dumps(Trap(tmp_path / "ran")), plain.getvalue()]
    foreign += [rezipped(whole, lambda name, member: member if name == "band.json" else trap.getvalue())]
    foreign += [with_text(content, b'"uqbands"', b'"other"') for content in (whole, OLD)]
    foreign += [with_text(OLD, b'"class": "recipe"', b'"class": "os:system"')]
    foreign += [with_text(whole, b'"@record":"recipe"', b'"@record":"os:system"'), with_text(OLD, b'"<f8"', b'"|O"')]
    foreign += [rezipped(whole, lambda *_: b"[" * 100_000)]
    for content in foreign:
        with pytest.raises(ValueError, match="not a band file"):
            opened(content)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_a_cut_or_a_changed_bit_never_changes_the_band(version, whole, opened):
    content, generator, refused = OLD if version == 1 else whole, np.random.default_rng(0), 0
    expected = bounds(opened(content), X[:5] + 0.01)
    for place in generator.integers(len(content), size=200):
        with pytest.raises(ValueError, match="not a band file"):
            opened(content[:place])
        flipped = bytes([content[place] ^ 1 << generator.integers(8)])
        try:
            result = opened(content[:place] + flipped + content[place + 1 :])
        except ValueError as error:
            refused += "band file" in str(error)
        else:  # a zip's dates and attributes have no checksum
            np.testing.assert_array_equal(bounds(result, X[:5] + 0.01), expected)
    assert refused > 150


def fields_of(node):
    """Yield each record of a tree with the name of each of its fields."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if "@record" in node and key != "@record":
            yield node, key
        if isinstance(child, dict | list):
            yield from fields_of(child)


def test_a_missing_field_a_wrong_type_and_a_wrong_shape_are_named(whole, opened):
    with zipfile.ZipFile(io.BytesIO(whole)) as source:
        tree = json.loads(source.read("band.json"))

    def refuse(match):
        with pytest.raises(ValueError, match=f"not a band file.*{match}"):
            opened(with_tree(whole, tree))

    for record, name in {(holder["@record"], key): (holder, key) for holder, key in fields_of(tree)}.values():
        value = record.pop(name)
        refuse(name)
        record[name] = {"@record": "unknown"}
        refuse(name)
        if name in ("weights", "centre") and isinstance(value, list):
            record[name] = [*value, 1.0]
            refuse("size")
        record[name] = value


def test_no_column_number_may_point_outside_the_inputs(opened, tmp_path):
    """Compiled loops do not check them."""
    method = uqbands.ResidualKSoS(lengthscale=2.0)
    fit(*noisy(200), mean=QUICK["mean"], method=method, calibration=uqbands.Split()).save(tmp_path / "whole.uqb")
    with zipfile.ZipFile(tmp_path / "whole.uqb") as source:
        tree = json.loads(source.read("band.json"))
    records = [record for record, name in fields_of(tree) if name == "columns"]
    assert len(records) == 2
    for record, wrong in product(records, (-1, 4)):
        right, record["columns"][0] = record["columns"][0], wrong
        with pytest.raises(ValueError, match="points outside"):
            opened(with_tree((tmp_path / "whole.uqb").read_bytes(), tree))
        record["columns"][0] = right


def test_a_newer_file_asks_for_an_upgrade(whole, opened):
    with pytest.raises(ValueError, match=r"version 11.*upgrade"):
        opened(with_text(whole, b'"version":10', b'"version":11'))


@pytest.mark.parametrize("limit", ["LARGEST_BYTES", "LARGEST_TREE"])
def test_a_band_past_the_limit_is_neither_read_nor_written(limit, whole, opened, monkeypatch, tmp_path):
    result = opened(whole)
    monkeypatch.setattr(archive, limit, 1000)
    for attempt in (lambda: opened(whole), lambda: result.save(tmp_path / "other.uqb")):
        with pytest.raises(ValueError, match="past the limit"):
            attempt()
    assert not (tmp_path / "other.uqb").exists()
