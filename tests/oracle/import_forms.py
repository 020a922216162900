"""Imports tables in the forms that programs write, and compares them with their values."""

import datetime
import io
import zipfile

import numpy as np
import openpyxl
import xlwt
from command_checks import expect, imported, refused, run_tests, same, write

ROWS = np.random.default_rng(0).normal(size=(24, 3)).round(4)
LABEL = ("--label", "y")
EPOCH = datetime.datetime(1899, 12, 30)


def table(text, *flags):
    return imported(write("t.dat", text), "--format", "table", *flags)


def saved(rows=ROWS, **options):
    text = io.StringIO()
    np.savetxt(text, rows, **options)
    return text.getvalue()


def day_number(*date):
    return (datetime.datetime(*date) - EPOCH).total_seconds() / 86400


def test_as_programs_write_them():
    counted = np.column_stack([np.arange(24) + 1, ROWS])
    notes = "made by a script, on a Monday, with dt = 0.1, seed 3\n" * 250
    forms = [
        saved(header="a b y"),
        saved(header=notes + "a b y", footer="the end"),
        saved(header=notes + "a,b,y", delimiter=",", footer="the end, at last"),
        saved(header="a b y", delimiter="\t"),
        saved(header="a b y", delimiter=", "),
        saved(header="a, b, y"),
        saved(header="a,b,y"),
        saved(header="a b y\nm kg s"),
        saved(header="a b y\n--- --- ---", comments=""),
        saved(header="a b y", comments="", fmt="%.4f").replace(".", ","),
        saved(header="columns: a b y", fmt="%g %g %g # a remark"),
        saved(header="a b y", comments="#", fmt="%g\t \t%g\t%g"),
        saved(header="a b y", comments="% "),
        saved(header="a,b,y", comments="#", delimiter=",").replace("#a", "a"),
        "Results of the third run\n" + saved(header="  a  b  y", comments="", fmt="%12.4f"),
        saved(header=" a b y", comments="", fmt="%16.8E").replace("E", "D"),
        saved(counted, header='"a" "b" "y"', comments="", fmt='"%d" %g %g %g'),
        saved(counted, header='"a","b","y"', comments="", fmt='"row %d",%g,%g,%g'),
        saved(counted, header="a\tb\ty", comments="", fmt="%d\t%g\t%g\t%g"),
        saved(counted, header="     a     b     y", comments="", fmt="%-3d %8.4f %8.4f %8.4f"),
    ]
    for name in ["Unnamed: 0", "...1", "index", '""']:
        forms.append(saved(counted, header=f"{name},a,b,y", comments="", fmt="%d,%g,%g,%g"))
    for form in forms:
        found = table(form, *LABEL)
        assert found["schema"]["inputs"] == [{"name": "a"}, {"name": "b"}], form[-300:]
        same(np.hstack([found["train/x"], found["train/y"]]), np.float32(ROWS))
    found = table(saved(counted, header="X a b y", fmt="%g"), *LABEL)
    expect("X +input.*counts the rows", found["report"])
    found = table("# t (s)  T [K]\n0.1000-100 1.5D0\n")
    same(found["train/x"], [[1e-101, 1.5]])
    assert [column["name"] for column in found["schema"]["inputs"]] == ["t (s)", "T [K]"]
    same(table("# a y\n1 200\n2 300\n", *LABEL)["train/x"], [[1], [2]])
    same(table(saved(), "--label", 3)["train/x"], np.float32(ROWS[:, :2]))
    refused("--no-header", write("t.csv", "0,1,2\n5,6,7\n"), "--label", 2)
    same(table("# no names\n1 2 3\n", "--no-header")["train/x"], [[1, 2, 3]])
    same(table("a,b\n#f00,1\n#0f0,2\n#f00,3\n")["train/x"], [[0, 1, 1], [1, 0, 2], [0, 1, 3]])
    same(table("town\nNew York\nSan Jose\nNew York\n")["train/x"], [[1, 0], [0, 1], [1, 0]])
    refused("line 3: .* has 2 cells", write("t.dat", "a b y\n1 2 3\n4 5\n6 7 8\n"), *LABEL)


def test_rows_and_names_that_look_like_something_else():
    rows = "# 1,.5\nb,2\n# a note, with a comma\n## 2,3\nb,4\n"
    same(table("c,a\n" + rows, "--drop", "c")["train/x"], [[0.5], [2], [3], [4]])
    same(table(rows, "--no-header", "--drop", 1)["train/x"], [[0.5], [2], [3], [4]])
    same(table("c,a\n# 1,5\n# 2,6\n")["train/x"], [[1, 0, 5], [0, 1, 6]])
    same(table("c,a\n1,5\n# 2,6\n3,7\n")["train/x"], [[1, 5], [3, 7]])

    inputs = np.float32(ROWS[:, :2])
    same(table(saved(header="made by hand"), "--label", 3)["train/x"], inputs)
    bare = {"delimiter": ",", "comments": "", "fmt": "%g"}
    indexed = saved(np.column_stack([np.arange(24), ROWS]), header=",0,1,2", **bare)
    same(table(indexed, "--label", 2)["train/x"], inputs)
    wide = saved(np.hstack([ROWS, ROWS]), header="0,1,2,3,4,5", **bare)
    same(table(wide, "--label", 2, "--drop", "3,4,5")["train/x"], inputs)
    refused("--header-line", write("t.csv", saved(header="0,1,2", **bare)), "--label", 3)
    shuffled = saved(np.column_stack([np.arange(24) * 7 % 24, ROWS]), header="index,a,b,y", **bare)
    expect("index +input.*counts the rows", table(shuffled, *LABEL)["report"])


def test_rows_that_begin_with_a_percent_sign():
    rows = "%CPU 1 2\nmem 3 4\n% run 9\n% 5 6\n%old run\n% mem 0 0\n!x 7 8\n#mem 0 0\nmem 9 10\n"
    found = table("unit a b\n" + rows, "--keep-case")
    assert found["schema"]["inputs"][0]["categories"] == ["!x", "%", "%CPU", "mem"]
    same(found["train/x"][:, 4:], np.arange(1, 11).reshape(5, 2))
    same(table("a b\n1 2\n%3 4\n5 6\n")["train/x"], [[1, 2], [5, 6]])


def test_files_that_were_joined():
    for header in "a,b\n", '\ufeff"a","b"\n', "a b\n":
        rows = "1,2\n3,4\n".replace(",", " " if " " in header else ",")
        found = table((header + rows) * 3)
        same(found["train/x"], [[1, 2], [3, 4]] * 3)
        expect("2 repeats of the header", found["report"])
    same(table(",0,1\n0,5,6\n1,7,8\n" * 2, "--header-line", 1)["train/x"], [[5, 6], [7, 8]] * 2)
    same(table("0,1\n5,6\n0,1\n", "--header-line", 1)["train/x"], [[5, 6], [0, 1]])


def test_formulas_without_a_number():
    book = openpyxl.Workbook()
    for row in ["a", "b", "y"], [1, "=A2*2", 0.5], ["#DIV/0!", "=A3*2", 1.5]:
        book.active.append(row)
    book.save("t.xlsx")
    flags = "t.xlsx", *LABEL, "--fill-missing", -1
    refused("line 2, column 'b'.*never calculated.*open and save", *flags)
    same(imported(*flags, "--drop", "b")["train/x"], [[1], [-1]])


def test_tiny_numbers_and_whole_categories():
    same(table("a,y\n1e-50,3e-60\n2e-50,0\n", *LABEL)["train/x"], [[1e-50], [2e-50]])
    found = table("g,y\n3,.5\n3.0,.5\n4.000e+00,.5\n04,.5\n", *LABEL, "--categories", "g")
    same(found["train/x"], [[1, 0, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]])


def test_dates():
    days = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=37 * i) for i in range(24)]
    timed = ["%Y-%m-%d %I:%M %p", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M", "%d-%m-%Y %H:%M UTC"]
    timed += ["%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %I%p", "%d.%m.%y %H:%M", "%d-%b-%y %H:%M"]
    expected = [[(day - EPOCH).total_seconds() / 86400] for day in days]
    for form in timed:
        found = table("d;n\n" + "".join(f"{day.strftime(form)};1\n" for day in days), "--drop", "n")
        np.testing.assert_allclose(found["train/x"], expected, rtol=0, atol=1e-9, err_msg=form)
    same(table("t,n\n06:00,1\n12:00 AM,1\n6:00:00 pm,1\n")["train/x"][:, 0], [0.25, 0, 0.75])

    unclear = write("t.csv", "d,n\n01/02/03,1\n")
    refused("line 2, column 'd'.*--date-order", unclear)
    for order, date in [("dmy", (2003, 2, 1)), ("mdy", (2003, 1, 2)), ("ymd", (2001, 2, 3))]:
        same(imported(unclear, "--date-order", order)["train/x"], [[day_number(*date), 1]])
    found = imported(write("train.csv", "d,n\n13/02/03,1\n"), "--test-data", unclear)
    same(found["test/x"], [[day_number(2003, 2, 1), 1]])
    refused("--date-order", write("t.csv", "d,n\n24-01-15,1\n"))
    refused("line 3.*order dmy .* line 2", write("t.csv", "d,n\n13/01/2024,1\n01/13/2024,1\n"))


def test_gaps():
    text = "a,c,b,y\n1,u,5,.5\nNA,v,6,.5\n4,,7,.5\n9,u,8,\n"
    refused("line 3, column 'a'.*--fill-missing", write("t.csv", text), *LABEL)
    refused("line 5, column 'y'.*--skip-incomplete", "t.csv", *LABEL, "--fill-missing", 0)
    flags = "t.csv", *LABEL, "--skip-incomplete", "--fill-missing"
    same(imported(*flags, -1)["train/x"], [[1, 1, 0, 5], [-1, 0, 1, 6], [4, 0, 0, 7]])
    found = imported(*flags, "mean", "--mark-missing")
    same(found["train/x"], [[1, 1, 0, 5, 0], [2.5, 0, 1, 6, 1], [4, 0, 0, 7, 0]])
    text = "a,b\n" + "".join(f"{i * i if i % 4 else ''},1\n" for i in range(40))
    found = table(text, "--fill-missing", "mean", "--mark-missing", "--holdout", 0.5)
    known = found["train/x"][found["train/x"][:, 2] == 0, 0]
    np.testing.assert_allclose(found["schema"]["inputs"][0]["fill"], known.mean(dtype=float))


def test_labels_mean_the_same_in_tables_and_arrays():
    classes = np.arange(24) % 3
    several = (ROWS > 0).astype(int)
    counts = 25 + np.arange(24) ** 2
    np.save("x.npy", ROWS)
    for labels, expected, count, flags in [
        (np.eye(3)[classes], classes, 3, ()),
        (several, several, 2, ()),
        (several * 1.0, several, 2, ()),
        (2 * several[:, :1] - 1, several[:, 0], 2, ()),
        (classes[:, None] - 1, classes, 3, ("--task", "classes")),
        (counts[:, None], counts[:, None], None, ()),
        (several, several, None, ("--task", "regression")),
    ]:
        names = ",".join(f"y{i}" for i in range(labels.shape[1]))
        text = saved(np.hstack([ROWS, labels]), header="a,b,c," + names, delimiter=",")
        np.save("y.npy", labels)
        for found in table(text, "--label", names, *flags), imported("x.npy", "y.npy", *flags):
            same(found["train/y"], expected)
            assert found.get("train/y@classes") == count
            if labels.min() < 0:
                assert found["schema"]["classes"] == [str(value) for value in np.unique(labels)]
            if not flags:
                expect("--task", found["report"])


SHEET = [
    ["day", "a", "kind", "y"],
    [datetime.datetime(2024, 1, 31, 6), 1.234, 'say "hé", then\nstop', 0.5],
    [datetime.datetime(2024, 2, 1), -2, "plain", 1e-3],
]
SHEET_X = [[day_number(2024, 1, 31, 6), 1.234, 0, 1], [day_number(2024, 2, 1), -2, 1, 0]]


def check_sheet(*arguments):
    found = imported(*arguments, *LABEL)
    same(found["train/x"], SHEET_X)
    same(found["train/y"], np.float32([[0.5], [1e-3]]))


def test_xlsx():
    for epoch in EPOCH, datetime.datetime(1904, 1, 1):
        book = openpyxl.Workbook()
        book.epoch = epoch
        book.active.append(["Notes on", "y"])
        sheet = book.create_sheet("Data")
        for row in [["A title"], [], *SHEET]:
            sheet.append([None, *row])
        book.save("t.xlsx")
        check_sheet("t.xlsx")
    book.copy_worksheet(sheet)["C5"] = "=1+1"
    book.save("t.xlsx")
    refused("--sheet one of: Sheet, Data, Data Copy", "t.xlsx", *LABEL)
    check_sheet("t.xlsx", "--sheet", "data")
    refused("line 5, column 'a': 'a formula that was never", "t.xlsx", *LABEL, "--sheet", 3)


def test_xls():
    book = xlwt.Workbook(encoding="utf-8")
    sheet = book.add_sheet("Data")
    dated = xlwt.easyxf(num_format_str="YYYY-MM-DD hh:mm:ss")
    for i, row in enumerate(SHEET):
        for j, value in enumerate(row):
            sheet.write(i, j, value, *([dated] if i and not j else []))
    book.save("t.xls")
    check_sheet("t.xls")


def test_ods():
    def cell(value):
        if isinstance(value, str):
            note = "<office:annotation><text:p>a note</text:p></office:annotation>"
            return f"<table:table-cell>{note}<text:p>{value}</text:p></table:table-cell>"
        if isinstance(value, datetime.datetime):
            return f'<table:table-cell office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value="{value}"><text:p>0,0</text:p></table:table-cell>'

    rest = '<table:table-cell table:number-columns-repeated="16000"/>'
    rows = [f"<table:table-row>{''.join(map(cell, row))}{rest}</table:table-row>" for row in SHEET]
    rows.append(f'<table:table-row table:number-rows-repeated="1048000">{rest}</table:table-row>')
    with zipfile.ZipFile("t.ods", "w") as file:
        file.writestr("content.xml", f'<table:table table:name="A">{"".join(rows)}</table:table>')
    check_sheet("t.ods")


run_tests(globals())
