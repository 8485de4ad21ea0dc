from zipfile import ZipFile

import openpyxl
import pytest

from fisherkit.datasets.dataset import load_dataset
from fisherkit.errors import InputError
from tests.datasets.file_trees import touch

FAULTS = {"#N/A": "the error #N/A", "#VALUE!": "the error #VALUE!", "=A1": "a formula without"}


@pytest.fixture
def workbook(tmp_path):
    def write(rows, merged=(), replacing=(b"", b"")):
        book = openpyxl.Workbook()
        book.active.append(["Read me", "#REF!"])
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for area in merged:
            sheet.merge_cells(area)
        book.save(plain := touch(tmp_path, "a.jpg", "b.jpg", "c.jpg") / "plain.xlsx")
        with ZipFile(plain) as source, ZipFile(tmp_path / "t.xlsx", "w") as target:
            for name in source.namelist():
                content = source.read(name).replace(b"<v></v>", b"<v/>").replace(b" />", b"/>")
                target.writestr(name, content.replace(*replacing))
        return tmp_path / "t.xlsx"

    return write


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("column", range(4))
def test_a_cell_without_a_value_is_named(workbook, fault, column):
    header, row = ["path", "labels", "split", "site"], ["b.jpg", "cat", "train", "north"]
    row[column] = fault
    path = workbook([["Title"], header, ["a.jpg", "cat;dog", "train", "south"], row])
    with pytest.raises(InputError, match=f"line 4: .*'{header[column]}' holds {FAULTS[fault]}"):
        load_dataset(path, group="site")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_flag_without_a_value_is_named(workbook, fault):
    path = workbook([["path", "cat", "dog", "fox"], ["a", "x", "x", fault], ["b", "", "x", fault]])
    with pytest.raises(InputError, match=f"line 2: .*'fox' holds {FAULTS[fault]}"):
        load_dataset(path)


def test_faults_outside_the_data_do_no_harm(workbook):
    rows = [["path", "label", "note"], ["a", "cat", "#N/A"], ["b", "dog", "=A1"], [None, "#N/A"]]
    assert load_dataset(workbook(rows)).labels == ["cat", "dog"]


def test_a_formula_is_read_by_its_saved_value(workbook):
    rows, unsaved = [["path", "label"], ["a", "cat;dog"], ["b", "=A1"]], b"><f>A1</f><v/>"
    for value, labels in [(b"cat", {"cat"}), (b"", set())]:
        path = workbook(rows, replacing=(unsaved, b' t="str"><f>A1</f><v>%s</v>' % value))
        assert load_dataset(path).labels[1] == labels
    with pytest.raises(InputError, match="a formula without"):  # as XlsxWriter saves it
        load_dataset(workbook(rows, replacing=(unsaved, b"><f>A1</f><v>0</v>")))


def test_a_merged_cell_holds_for_all_that_it_covers(workbook):
    rows = [["Name"], ["path", "label", "site"], ["a", "cat;dog", "n"], ["b"], ["c", "dog"]]
    dataset = load_dataset(workbook(rows, ["A1:C1", "B3:B4", "C3:C9"]), group="site")
    assert dataset.labels == [{"cat", "dog"}, {"cat", "dog"}, {"dog"}]
    assert dataset.groups.tolist() == ["n"] * 3
    rows = [["path", "cat", "dog"], ["a", "x"], ["b", None, "x"]]
    assert load_dataset(workbook(rows, ["B2:C2"])).labels == [{"cat", "dog"}, {"dog"}]


def test_a_name_that_is_merged_over_two_columns_loses_neither(workbook):
    with pytest.raises(InputError, match="two columns named 'labels'"):
        load_dataset(workbook([["path", "labels"], ["a", "cat", "dog"]], ["B1:C1"]))


def write_ods(folder, *labels):
    def text(value, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{value}</text:p>'

    cells = [text(*each) if isinstance(each, tuple) else each for each in [("label",), *labels]]
    end = "</table:table-cell>"
    rows = "".join(
        f"<table:table-row>{text(file)}{end}{cell}{end * (not cell.endswith('/>'))}"
        "</table:table-row>"
        for file, cell in zip(["path", "a", "b"], cells, strict=True)
    )
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text", "calc"))
    with ZipFile(path := touch(folder, "a.jpg", "b.jpg") / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_open_document_sheets(tmp_path):
    merged = ("x;y", 'table:number-rows-spanned="2"'), "<table:covered-table-cell/>"
    assert load_dataset(write_ods(tmp_path, *merged)).labels == [{"x", "y"}] * 2
    error = ("#N/A", 'office:string-value="" calc:value-type="error"')
    with pytest.raises(InputError, match=r"line 3: .*the error #N/A"):
        load_dataset(write_ods(tmp_path, ("x;y",), error))
    with pytest.raises(InputError, match=r"line 3: .*a formula without"):
        load_dataset(write_ods(tmp_path, ("x;y",), '<table:table-cell table:formula="of:=1"/>'))
