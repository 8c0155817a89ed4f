"""Reading and writing tables, with no statistics involved."""

import bz2
import csv
import datetime
import errno
import gzip
import io
import os
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxposi.interfaces.tables import limits, workbook_writing
from jaxposi.interfaces.tables import table as table_module
from jaxposi.interfaces.tables.numbers import logarithms, numbers
from jaxposi.interfaces.tables.reading import open_table
from jaxposi.interfaces.tables.writing import write_table

CLEAN = "id,b,se\n007,0.50,0.1\nSEPT2,-1e-400,2\n"
ROWS = [["id", "b", "se"], ["007", "0.50", "0.1"], ["SEPT2", "-1e-400", "2"]]


def rows_of(path, **options):
    with open_table(str(path), **options) as table:
        return [table.columns, *map(list, zip(*(c.to_pylist() for c in table.read().columns), strict=True))]


def saved(folder, content):
    (folder / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "table"


def write_rows(path, header, rows):
    batch = pa.record_batch([pa.array(column) for column in zip(*rows, strict=True)], header)
    write_table(path, batch.schema, [batch])


SAVED_AS = {
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (",", "\t", ";", "|", " ", "   ")},
    "aligned": "   id       b   se \n  007    0.50  0.1 \nSEPT2 -1e-400    2",
    "no-break spaces": CLEAN.replace(",", "\u00a0\u00a0"),
    "no-break header": CLEAN.replace(",", "\u00a0", 2).replace(",", " "),
    "coloured": "\x1b[1;4m" + CLEAN.replace("0.50", "\x1b[32m0.50\x1b[0m"),
    "quoted and spaced": '"id" "b" "se"\n"007" 0.50 0.1\n"SEPT2" -1e-400 2\n',
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "quoted and padded": '"id", "b", "se"\n"007", "0.50", "0.1"\n"SEPT2", "-1e-400", "2"\n',
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "blank rows": "\n" + CLEAN.replace("\nS", "\n  \n,,\n\nS") + ",,\n\n",
    "title": "Our results so far,,\n,,\n" + CLEAN,
    "short title": "Table 2\nExported,today\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "long preamble": "##key=a,b,c\n" * 500 + CLEAN,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "bzip2, fastest": bz2.compress(CLEAN.encode(), 1),
    "gzip in members": gzip.compress(CLEAN[:15].encode()) + gzip.compress(CLEAN[15:].encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    assert rows_of(saved(tmp_path, SAVED_AS[form])) == ROWS


def test_row_names_from_r_get_an_unnamed_column(tmp_path):
    assert rows_of(saved(tmp_path, '"b" "se"\n"two  words" 1 2\n"y" 3 4\n')) == [
        ["", "b", "se"],
        ["two  words", "1", "2"],
        ["y", "3", "4"],
    ]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert rows_of("-") == ROWS


LONG = CLEAN + "".join(f"row{i},{i},1\n" for i in range(5000))
BROKEN = {
    "empty": ("\n\n", "empty"),
    "long row": (LONG + "x,1,2,3\n", "line 5,004 does not have the header's 3 fields: 'x,1,2,3'"),
    "cut row": (LONG + "x,1", "3 fields: 'x,1'"),
    "cut aligned row": (LONG.replace(",", "  ") + "x 1", "3 fields: 'x 1'"),
    "open quote": (CLEAN + '"x,y,1,2\nz,3,4\n', "line 4 does not have .* end in a quote"),
    "quotes that pair up": (CLEAN + '"x,1,2\ny,3,4\nz",5,6\n', "quote on line 4 .* runs to line 6"),
    "binary": (bytes(range(256)) * 9, "not Parquet, xlsx, or text"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], "starts as UTF-16"),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(500), "xls workbook"),
    "cut gzip": (gzip.compress(LONG.encode())[:-500], "[Tt]runcated"),
    "cut workbook": (b"PK\x03\x04 and no more", "damaged workbook"),
    "cut parquet": (b"PAR1 and no more", "[Pp]arquet"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_refused_by_name(fault, tmp_path):
    content, complaint = BROKEN[fault]
    with pytest.raises(ValueError, match=f"cannot read .*table: .*{complaint}"):
        rows_of(saved(tmp_path, content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("word", ["é", "€", "Größe ±5 µg – “x”"])
def test_text_is_read_in_the_encodings_that_windows_saves(encoding, word, tmp_path):
    assert rows_of(saved(tmp_path, f"{LONG}{word},1,2\n".encode(encoding)))[-1] == [word, "1", "2"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_character_settles_the_encoding(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxposi.interfaces.tables.blocks._DETECTED_BYTES", 2000)
    monkeypatch.setattr(limits, "CELL", 1000)
    assert rows_of(saved(tmp_path, (LONG + "é €,1,2\n").encode(encoding)))[-1][0] == "é €"


# As written, and as meant.
QUOTES = {
    '"Best': '"Best',
    "plain": "plain",
    '27"-wide': '27"-wide',
    '"Free"-shipping': '"Free"-shipping',
    'say-""hi""': 'say-""hi""',
    '"two\n\nlines"': "two\n\nlines",
    '"a,\t; ""b"""': 'a,\t; "b"',
    '"open': '"open',
}


@pytest.mark.parametrize("separator", [",", "\t", ";", "  "])
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("block", [20, 33, 10**6])
def test_no_row_is_lost_to_quotes(separator, column, block, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CELL", block)  # so that quoted cells also run across blocks

    def rows(cells):
        return [[*["b", "se"][:column], "name", *["b", "se"][column:]]] + [
            [*[str(number), "1"][:column], cell, *[str(number), "1"][column:]]
            for number, cell in enumerate(cells)
        ]

    text = "\n".join(map(separator.join, rows(QUOTES)))
    assert rows_of(saved(tmp_path, text)) == rows(QUOTES.values())


def test_a_long_cell_is_read(tmp_path):
    cell = "ACGT" * 35_000
    assert rows_of(saved(tmp_path, f'{CLEAN}{cell},1,2\n"{cell}",1,2'))[-2:] == [[cell, "1", "2"]] * 2


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (gzip.compress(b"a" * 9000), "line 1 is over the limit of 800 characters"),
        (CLEAN + "a,1,2\n" * 300 + "1," * 900, "line 304 is over the limit of 800 characters"),
        (CLEAN + "a" * 200 + ",1,2", "a cell in column 'id' is over the limit of 100 bytes"),
        ("a,b," * 30, "the header is over the limit of 50 columns"),
        ("\n" * 9000 + CLEAN, "bytes hold no table"),
    ],
    ids=["no line break", "line", "cell", "columns", "blank lines"],
)
def test_text_past_a_limit_is_refused(content, complaint, tmp_path, monkeypatch):
    for name, limit in ("LINE", 800), ("CELL", 100), ("COLUMNS", 50):
        monkeypatch.setattr(limits, name, limit)
    with pytest.raises(ValueError, match=complaint):
        rows_of(saved(tmp_path, content))


def workbook(folder, rows, *replacements):
    """A workbook with shared strings, and with some of its XML replaced."""
    with xlsxwriter.Workbook(plain := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(folder / "book.xlsx", "w") as copy:
        for name in source.namelist():
            xml = source.read(name).decode()
            for old, new in replacements:
                xml = xml.replace(old, new)
            copy.writestr(name, xml)
    return folder / "book.xlsx"


@pytest.mark.parametrize(
    "replacement",
    [
        ('<fill><patternFill patternType="none"/></fill>', "<fill/>"),
        ("schemas.openxmlformats.org/spreadsheetml/2006/main", "purl.oclc.org/ooxml/spreadsheetml/main"),
        ("schemas.openxmlformats.org/officeDocument/2006/rel", "purl.oclc.org/ooxml/officeDocument/rel"),
        ("<v>4</v>", "<v>400</v>"),
        ("</sheetData>", ""),
    ],
    ids=["empty fill", "strict sheets", "strict relations", "missing string", "cut sheet"],
)
def test_a_workbook_that_cannot_be_opened_gets_advice(replacement, tmp_path):
    with pytest.raises(ValueError, match="save it again"):
        rows_of(workbook(tmp_path, ROWS, replacement))


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        (["a" * 500] * 100, "unpacked text is over"),
        ([f"{number:0500}" for number in range(100)], "unpacked text is over"),
        (["a" * 9000], "a row or a cell is over"),
    ],
    ids=["one string repeated", "many strings", "one long string"],
)
def test_a_workbook_past_a_limit_is_refused(cells, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_TEXT", 20_000)
    monkeypatch.setattr(limits, "LINE", 4000)
    with pytest.raises(ValueError, match=complaint):
        rows_of(workbook(tmp_path, [*ROWS, *([cell, 1, 2] for cell in cells)]))


def test_batches_are_bounded_and_keep_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "BATCH_ROWS", 2000)
    with open_table(str(saved(tmp_path, LONG))) as table:
        batches = list(table.batches([1]))
    assert [len(batch) for batch in batches] == [2000, 2000, 1002]
    assert pa.concat_batches(batches)["b"].to_pylist()[2:] == list(map(str, range(5000)))


def test_the_sheet_with_the_data_is_found(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Made by", "the lab"])
    data = book.create_sheet("data")
    for row in (["Title"], [], [None, "day", "b", "se"], [None, datetime.date(2024, 1, 2), 3.0, "#DIV/0!"]):
        data.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert rows_of(path, expected=["b", "se"])[1][-3:] == ["2024-01-02", "3", "#DIV/0!"]
    book.copy_worksheet(data)
    book.save(path)
    with pytest.raises(ValueError, match=r"data, data Copy.*--sheet"):
        rows_of(path, expected=["b", "se"])
    assert rows_of(path, sheet="Sheet") == [["Made by", "the lab"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "NA", "", "-Inf", "1E3"], [1.5, np.nan, np.nan, -np.inf, 1000]),
        ([" 1.5 ", "−2", "３", "#DIV/0!", "about 4"], [1.5, -2, 3, np.nan, np.nan]),
        (["0,5", "1,234", "1.234,5", "1\u00a0234,5", "2,5e-3"], [0.5, 1.234, 1234.5, 1234.5, 0.0025]),
        (["0.5", "1,234", "1,234.5"], [0.5, 1234, 1234.5]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    np.testing.assert_array_equal(numbers(pa.array(cells), "b"), expected)


@pytest.mark.parametrize("cell", ["1,234", "(1.5)", "1.5-"])
def test_an_ambiguous_number_is_refused(cell):
    with pytest.raises(ValueError, match="column 'b' holds"):
        numbers(pa.array(["2", cell]), "b")


def test_logarithms_reach_below_float64():
    found = logarithms(pa.array(["1e-400", "2.5E-320", "0.5", "0", "NA"]), "p")
    ten = np.log(10)
    np.testing.assert_allclose(found, [-400 * ten, np.log(2.5) - 320 * ten, np.log(0.5), -np.inf, np.nan])


CELLS = st.text('a1.0,;\t"\n=é |', max_size=6) | st.sampled_from(
    ["007", "1e-400", "0.10", "1e5", "12345678901234567"]
)


@pytest.mark.parametrize("extension", ["csv", "TSV", "tsv.gz", "parquet", "xlsx"])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.just("row"), CELLS, CELLS), min_size=1, max_size=5))
def test_cells_come_out_as_they_went_in(tmp_path_factory, extension, rows):
    path = tmp_path_factory.mktemp("out") / f"out.{extension}"
    write_rows(path, ROWS[0], rows)
    expected = [ROWS[0], *map(list, rows)]
    assert rows_of(path, expected=ROWS[0]) == expected
    if extension == "csv":
        assert list(csv.reader(io.StringIO(path.read_text("utf-8")))) == expected


def test_a_workbook_gets_no_formula_or_link(tmp_path):
    write_rows(
        tmp_path / "out.xlsx", ["=head", "b", "c", "d"], [["=1+1", "{=A1}", "https://example.org", "0.25"]]
    )
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [(cell.data_type, cell.hyperlink) for cell in (header[0], *row)] == [("s", None)] * 4 + [
        ("n", None)
    ]


def test_a_workbook_keeps_nanoseconds(tmp_path):
    batch = pa.record_batch({"id": ["a"], "time": pa.array([1_000_000_001], pa.timestamp("ns"))})
    write_table(tmp_path / "out.xlsx", batch.schema, [batch])
    assert rows_of(tmp_path / "out.xlsx")[1] == ["a", "1970-01-01 00:00:01.000000001"]


def test_parquet_keeps_its_types_and_gets_distinct_names(tmp_path):
    write_rows(tmp_path / "out.parquet", ["x", "x", "list"], [[1, 0.5, [1, 2]]])
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"x": 1, "x_2": 0.5, "list": [1, 2]}]
    with open_table(str(tmp_path / "out.parquet")) as table:
        write_table(tmp_path / "out.csv", table.schema, table.batches())
    assert (tmp_path / "out.csv").read_text() == 'x,x_2,list\n1,0.5,"[1, 2]"\n'


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "parquet", "xlsx"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(extension, fault, tmp_path):
    batch = pa.record_batch({"x": ["1"]})

    def batches():
        yield batch
        raise fault

    (path := tmp_path / f"out.{extension}").write_text("old")
    with pytest.raises(type(fault)):
        write_table(path, batch.schema, batches())
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_table_too_long_for_a_workbook_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_writing, "MAX_ROWS", 1)
    with pytest.raises(ValueError, match="CSV or Parquet"):
        write_rows(tmp_path / "out.xlsx", ROWS[0], ROWS[1:])
    assert not list(tmp_path.iterdir())
