import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.helpers import named
from uqbands.front_end import at_shell
from uqbands.tables.columns import choose_columns
from uqbands.tables.numbers import read_number
from uqbands.tables.reader import open_table

NAMES = ("débit", "E", "sag")
VALUES = np.array([[1.5, 2100.25, -0.125], [2.75, 1900.5, 0.5], [0.25, 2000.0, 3.0], [4.0, 1850.75, 12.5]])
ROWS = "1.5,2100.25,-0.125\n2.75,1900.5,0.5\n0.25,2000,3\n4,1850.75,12.5\n"
CLEAN = "débit,E,sag\n" + ROWS
FRENCH = CLEAN.replace(",", ";").replace(".", ",")


def read(path, inputs=(), outputs=(), **options):
    with at_shell.set(True), open_table(path, **options) as table:
        columns = choose_columns(table, inputs, outputs)
        return table.read(columns.inputs + columns.outputs, 1000), columns.notes


def written(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "runs.csv").write_bytes(text.encode(encoding))
    return path


def assert_clean(path):
    table = read(path)[0]
    assert table.names == NAMES
    np.testing.assert_array_equal(table.values, VALUES)


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": FRENCH,
    "decimal commas and spaces": FRENCH.replace(";", " "),
    "thousands": FRENCH.replace("2100", "2.100").replace("1900", "1 900"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Campaign 12, run on 2026-03-04\n\n" + CLEAN,
    "padded title": "Campaign 12,,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + FRENCH,
    "comments": "# it's \"quoted\n" + CLEAN.replace("0.5\n", "0.5\n# restart\n\n"),
    "commented header": "# made by a script\n# " + CLEAN.replace(",", " "),
    "units": CLEAN.replace("sag\n", "sag\n[m3/s],[MPa],(mm)\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("0.5\n", "0.5\ndébit,E,sag\n"),
    "a name over two lines": CLEAN.replace("débit", '"\ndébit"'),
    "Fortran": CLEAN.replace("2100.25", "2.10025D+03").replace("0.5\n", "5.d-1\n").replace(",", " "),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form, tmp_path):
    assert_clean(written(tmp_path, FORMS[form]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_encodings(encoding, tmp_path):
    assert_clean(written(tmp_path, FRENCH, encoding))


@pytest.mark.parametrize("name", ["σ_max", "Δp (Pa)", "T°C", "µ", "ρ·c²", "应力", "Ø"])
def test_short_names_in_utf_8_are_not_taken_for_latin_1(name, tmp_path):
    assert read(written(tmp_path, CLEAN.replace("débit", name)))[0].names[0] == name


def test_files_that_other_tools_write(tmp_path):
    frame = pd.DataFrame(VALUES, columns=NAMES, index=[7, 3, 9, 4])
    named(VALUES, *NAMES).exportToCSVFile(str(tmp_path / "openturns.csv"))
    frame.to_csv(tmp_path / "pandas.csv")
    frame.to_excel(tmp_path / "pandas.xlsx", startrow=2, startcol=1)
    np.savetxt(tmp_path / "numpy.txt", VALUES, header=" ".join(NAMES), encoding="utf-8")
    (tmp_path / "runs.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for path in tmp_path.iterdir():
        assert_clean(path)


@pytest.mark.parametrize("text", [ROWS, "Campaign\n" + ROWS, "0,1,2\n" + ROWS, "# 9.5,8.5,7.5\n" + ROWS])
def test_without_a_header_no_run_is_lost(text, tmp_path):
    table, notes = read(written(tmp_path, text))
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.names == ("column1", "column2", "column3")
    assert "no header" in notes[0]


@pytest.mark.parametrize(
    ("name", "cells"), [("run", "4 9 2 7"), ("", "0 1 2 3"), ("k", "1 2 3 4"), ("job", "a1 a2 b1 b2")]
)
def test_run_numbers_are_left_out_and_said(name, cells, tmp_path):
    lines = map(",".join, zip([name, *cells.split()], CLEAN.splitlines(), strict=True))
    table, (note,) = read(written(tmp_path, "\n".join(lines)))
    assert table.names == NAMES
    assert note.startswith("Left out column")


def test_columns_are_chosen_in_any_letter_case(tmp_path):
    assert read(written(tmp_path, CLEAN), ["SAG"], ["e"])[0].names == ("sag", "E")


def test_failed_runs_are_read_as_nan_with_their_lines(tmp_path):
    table = read(written(tmp_path, "a,b\n1.5,\n#N/A,2.5\n\n3.5,NaN\n4.5,*****\n5.5,1.25\n6.5,2.25\n"))[0]
    assert table.name_rows(table.failed()) == "lines 2, 3, 5, 6"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        ("a,b\n", "no row of numbers"),
        ("a\n1.5\n2.5\n", "an input and an output"),
        (CLEAN.replace("2000", "2OOO"), "line 4, column 'E', holds '2OOO'"),
        (CLEAN.replace("2000", "2_000"), "holds '2_000'"),
        (CLEAN.replace("2100.25", "oops"), "line 2, column 'E', holds 'oops'"),
        (CLEAN + "1.5,2\n", "line 6 has 2 cell"),
        (CLEAN.replace("2000", "2,000"), "line 4 has 4 cell"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 cell"),
        ("a;b\n1,234;2,500\n3,125;4,750\n", "thousands separator.*--decimal"),
        (FRENCH.replace("0,25", "0.25"), "mixes decimal"),
        ("a,b,m\n1.5,2,tin\n2.5,3,tin\n3.5,1,lead\n", "last column, 'm', holds categories"),
        ("k,a,b\nr1,1.5,2\nr2,2.5,3\nTotal,4,5\n", "line 4.*summary"),
        (CLEAN.replace("-0.125", '"0.125'), "line 2 opens a quote that is never closed"),
        ("\0\1\2" * 50, "not a text table"),
    ],
)
def test_doubtful_files_get_a_message_that_names_the_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"runs.csv: .*{message}"):
        read(written(tmp_path, text))


def test_the_decimal_option_settles_a_doubt(tmp_path):
    path = written(tmp_path, "a;b\n1,234;2,500\n3,125;4,750\n")
    assert [read(path, decimal=mark)[0].values[0, 0] for mark in ",."] == [1.234, 1234]


def test_a_workbook_with_several_tables_needs_its_sheet(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        for row in (NAMES, *VALUES.tolist()):
            sheet.append(row)
    book.save(path := tmp_path / "runs.xlsx")
    with pytest.raises(ValueError, match="--sheet"):
        read(path)
    np.testing.assert_array_equal(read(path, sheet="second")[0].values, VALUES)


def test_a_workbooks_saved_formulas_are_read_and_a_far_styled_cell_costs_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in (NAMES, *VALUES.tolist()):
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "runs.xlsx", "w") as computed:
        assert b"<v>12.5</v>" in plain.read("xl/worksheets/sheet1.xml")
        for name in plain.namelist():  # openpyxl cannot write a formula with its value
            computed.writestr(name, plain.read(name).replace(b"<v>12.5</v>", b"<f>25/2</f><v>12.5</v>"))
    assert_clean(tmp_path / "runs.xlsx")


def test_a_failed_first_run_is_kept_when_there_is_no_header(tmp_path):
    for header in (None, 0):
        assert len(read(written(tmp_path, "1.25,NaN,NaN\n" + ROWS), header=header)[0]) == 5


@pytest.mark.parametrize(
    ("cell", "value"), [("1.0D+03", 1e3), ("-.25d-1", -0.025), ("0.1234-100", 1.234e-101), ("12-100", None)]
)
def test_fortran_numbers(cell, value):
    assert read_number(cell, ".") == value
