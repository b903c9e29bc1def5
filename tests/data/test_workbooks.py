"""Excel workbooks: their sheets, their typed cells, and those that grow too large."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from tests.data.examples import outline, read

ROWS = [["text", "label"], ["Owls nap", "calm"], ["Cats hiss", "wild"]]
CLEAN = [("Owls nap", "calm"), ("Cats hiss", "wild")]
SHEET = "xl/worksheets/sheet1.xml"


def workbook(merged=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def edited(content, *changes):
    """With each old piece of the first sheet's XML replaced by a new one."""
    result = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            member = source.read(name)
            for old, new in changes if name == SHEET else ():
                assert old.encode() in member
                member = member.replace(old.encode(), new.encode())
            copy.writestr(name, member)
    return result.getvalue()


def with_rows(*rows):
    """`ROWS`, and then these, which are XML."""
    return edited(workbook(a=ROWS), ("</sheetData>", f"{''.join(rows)}</sheetData>"))


def row_of(number, label):
    text = f'<c t="inlineStr"><is><t>row_x000D_{number}</t></is></c>'
    return f'<row r="{number}">{text}{label}</row>'


def records(folder, content, kind="sentence", **keys):
    return read(folder, content, kind, name="a.xlsx", **keys)


def test_a_title_margins_and_blank_rows_are_passed_over(tmp_path):
    rows = [
        [None, "Moods of 2020"],
        [],
        *([None, *row] for row in ROWS[:2]),
        [" "],
        [None, *ROWS[2]],
    ]
    content = workbook(merged=["B1:C1"], a=rows)
    assert records(tmp_path, content) == CLEAN
    with pytest.raises(UserError, match=r"a\.xlsx:7: the row has no label"):
        records(tmp_path, workbook(a=[*rows, [None, "Dogs dig"]]))


def test_typed_cells_are_spelt_as_in_a_text_table(tmp_path):
    day = datetime.datetime(2021, 3, 4)
    rows = [["text", "label", "day"], [42, 1.0, day], ["b", 1.125, day], ["c", True, day]]
    content = workbook(a=[*rows, ["d", 0, day.replace(hour=1)]])
    expected = [("42", "1"), ("b", "1.125"), ("c", "true")]
    assert records(tmp_path, content, where={"day": ["2021-03-04"]}) == expected
    assert records(tmp_path, content, decimal_mark="comma")[:3] == expected


def test_a_merged_cell_is_in_each_of_its_rows(tmp_path):
    content = workbook(merged=["B3:B4"], a=[*ROWS, ["Dogs dig"], ["Mice hide", "shy"]])
    assert records(tmp_path, content) == [*CLEAN, ("Dogs dig", "wild"), ("Mice hide", "shy")]


def test_a_formula_is_its_saved_result_also_past_the_size_that_the_sheet_states(tmp_path):
    formula = row_of(4, '<c t="str"><f>B2</f><v>calm</v></c>')
    blank = row_of(5, '<c t="str"><f>""</f><v></v></c>')
    plain = row_of(6, '<c t="inlineStr"><is><t>=)</t></is></c>')
    found = records(tmp_path, with_rows(formula, blank, plain), skip_unlabelled=True)
    assert found == [*CLEAN, ("row\r4", "calm"), ("row\r6", "=)")]


def test_pairs_are_read(tmp_path):
    content = workbook(a=[["sentence_bad", "sentence_good"], ["it nap", "it naps"]])
    assert records(tmp_path, content, "pairs") == [("it naps", "it nap", None)]


def test_the_sheet_is_named_or_the_only_one_with_data_or_the_splits_own(tmp_path):
    other = [ROWS[0], ["Dogs dig", "wild"]]
    assert records(tmp_path, workbook(hidden=["b"], a=[], b=other, c=ROWS)) == CLEAN
    content = workbook(Train=other, Dev=ROWS)
    assert records(tmp_path, content) == CLEAN
    for sheet in "train", 0, {"val": "Train"}:
        assert records(tmp_path, content, sheet=sheet) == [("Dogs dig", "wild")]
    corpus = open_corpus("t", "sentence", DataSettings(train="a.xlsx", val="a.xlsx"), tmp_path)
    assert list(map(outline, corpus.read("train"))) == [("Dogs dig", "wild")]
    assert corpus.digest("train") != corpus.digest("val")


ZERO = "<c><f>B2</f><v>0</v></c>"
FAR_CELLS = [f'<row r="{n}"><c r="XFD{n}"><v>1</v></c></row>' for n in range(4, 400)]
REFUSED = {
    "two sheets": (lambda: workbook(a=ROWS, b=ROWS), r": .* \['a', 'b'\]; set `sheet`"),
    "no result": (lambda: workbook(a=[*ROWS, ["x", "=B2"]]), ":4: the formula '=B2' was saved"),
    "zeros for results": (lambda: with_rows(row_of(4, ZERO), row_of(5, ZERO)), ":4: the formula"),
    "an error": (lambda: workbook(a=[*ROWS, ["#NAME?", "calm"]]), ":4: .* error #NAME"),
    "a note": (lambda: workbook(a=[*ROWS, ["x", "calm", "hm"]]), ":4: 'hm' is outside the table"),
    "nothing": (lambda: workbook(a=[]), ": empty"),
    "cut short": (lambda: workbook(a=ROWS)[:-30], ": not a whole .xlsx workbook"),
    "broken XML": (lambda: with_rows("<row>"), ": not a whole .xlsx workbook"),
    "much XML": (lambda: with_rows("<row/>" * 10**6), ": the workbook grows"),
    "far columns": (lambda: with_rows(*FAR_CELLS), ": the workbook grows"),
    "a far row": (lambda: with_rows(row_of(10**12, "")), ": the workbook grows"),
}


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_a_workbook_that_cannot_be_read_rightly_is_refused(make, message, tmp_path):
    with pytest.raises(UserError, match=r"a\.xlsx" + message):
        records(tmp_path, make())


@pytest.mark.parametrize(("name", "start"), [("a.xls", b"\xd0\xcf\x11\xe0"), ("a.ods", b"PK\3\4")])
def test_other_spreadsheets_are_refused_with_the_remedy(name, start, tmp_path):
    with pytest.raises(UserError, match=r"spreadsheet; .* ends in \.xlsx"):
        read(tmp_path, start + bytes(9), "sentence", name=name)
