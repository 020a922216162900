"""Imports tables, and compares what h5py reads with values worked out here."""

import csv
import datetime
import gzip
import io
import random

import numpy as np
from command_checks import expect, imported, refused, run_tests, same, write

CLEAN = """length,mass,colour,ripe
1234.5,0.25,red,yes
17.125,-3.5,blue,no
2500,0.125,café,yes
3.75,12000,red,no
"""
HEADER, BODY = CLEAN.split("\n", 1)
X = [
    [1234.5, 0.25, 0, 0, 1],
    [17.125, -3.5, 1, 0, 0],
    [2500, 0.125, 0, 1, 0],
    [3.75, 12000, 0, 0, 1],
]
Y = [1, 0, 1, 0]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LABEL = ("--label", "ripe")


def table(text, *flags):
    return imported(write("t.csv", text), *flags)


def bad_table(pattern, text, *flags):
    refused(pattern, write("t.csv", text), *flags)


def test_clean_table():
    found = table(CLEAN, *LABEL)
    same(found["train/x"], X)
    same(found["train/y"], Y)
    assert (found["train/x"].dtype, found["train/y"].dtype) == (np.float32, np.int32)
    assert found["train/y@classes"] == 2 and "test/x" not in found
    colour = {"name": "colour", "categories": ["blue", "café", "red"]}
    assert found["schema"] == {
        "inputs": [{"name": "length"}, {"name": "mass"}, colour],
        "targets": [{"name": "ripe"}],
        "classes": ["no", "yes"],
    }
    expect(r"4 rows.*header on line 1", found["report"])
    expect(r"mass +input +numbers from -3.5 to 12000", found["report"])


def test_as_spreadsheets_save_it():
    quoted = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
    forms = [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        quoted,
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
        GERMAN,
        "sep=;\n" + GERMAN.replace("1234,5", "1.234,5").replace("2500", "2.500"),
        GERMAN.replace("12000", "12\u00a0000"),
        quoted.replace(".", ","),
        CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
        CLEAN.replace("-3.5", "(3.5)").replace("0.25", "25%").replace("2500", "$2500"),
        CLEAN.replace("-3.5", "\u22123.5").replace("2500", "2.5E+03").replace("12000", "1.2D+4"),
        'Fruit, 5" and over\n\n' + CLEAN,
        "Fruit,,,\nExported,2024-01-31,,\nRows,4,,\n,,,\n" + CLEAN,
        "Size,,Looks,\n" + CLEAN,
        "# " + CLEAN,
        f"```csv\n{CLEAN}```\n".replace("2500", "\uff12\uff15\uff10\uff10"),
        CLEAN + "Total,11996.875,,\n",
        HEADER.upper() + "\n" + BODY,
        CLEAN.replace("red,no", "RED.,No").replace("é", "e\u0301"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    ]
    for form in forms:
        found = table(form, *LABEL)
        assert found["train/x"].tolist() == X and found["train/y"].tolist() == Y, form


def test_flags_settle_what_is_unclear():
    units = f"{HEADER}\nmm,g,-,-\n{BODY}"
    bad_table("line 3, column 'length'.*'mm' on line 2.*--ignore-lines", units, *LABEL)
    same(table(units, *LABEL, "--ignore-lines", "2,9-11")["train/x"], X)
    bad_table("line 1: the data begins.*--no-header", BODY)
    same(table(BODY, "--no-header", "--label", "4")["train/x"], X)
    same(table("0,1\n5,6\n", "--header-line", "1")["train/x"], [[5, 6]])
    bad_table("line 4: the byte 0xE9.*--encoding", CLEAN.encode("cp1252"), *LABEL)
    found = table(CLEAN.encode("cp1252"), *LABEL, "--encoding", "windows-1252")
    assert "café" in found["schema"]["inputs"][2]["categories"]
    same(table(CLEAN.replace(",", ":"), *LABEL, "--delimiter", ":")["train/x"], X)


def test_decimal_marks():
    unclear = "a;b\n1.250;2\n3.500;4\n"
    bad_table("line 2, column 'a': '1.250'.*--decimal", unclear)
    same(table(unclear, "--decimal", "point")["train/x"], [[1.25, 2], [3.5, 4]])
    same(table(unclear, "--decimal", "comma")["train/x"], [[1250, 2], [3500, 4]])
    far_evidence = "a;b\n" + "1,250;2\n" * 500 + "1;0,5\n"
    same(table(far_evidence)["train/x"][0], [1.25, 2])
    same(table("a\n1,5\n2,25\n3\n")["train/x"], [[1.5], [2.25], [3]])
    bad_table(
        "line 3, column 'a': '2.5' does not fit the decimal comma of line 2", "a;b\n1,5;1\n2.5;1"
    )


def test_faults_name_their_place():
    for pattern, old, new in [
        ("line 3, column 'mass': an empty cell is a missing", "-3.5", ""),
        ("line 3, column 'mass': 'NaN' is a missing", "-3.5", "NaN"),
        ("line 3, column 'mass': '#DIV/0!' is a missing value", "-3.5", "#DIV/0!"),
        ("line 3, column 'mass': 'inf' is not a number", "-3.5", "inf"),
        ("line 3, column 'mass': '1e300' is too large", "-3.5", "1e300"),
        ("line 3: .* has 5 cells, but the table has 4", "-3.5", "-3,5"),
        ("line 3: .* has 3 cells, but the table has 4", "-3.5,", ""),
        ("line 3: a quote opens a cell", "blue", '"blue'),
        ("line 1: there is no column 'ripe'.*length, mass", "ripe", "age"),
        ("several columns are called 'mass'", "length", "mass"),
        ("no rows below its header on line 1", BODY, ""),
        ("is empty", CLEAN, "\n"),
        ("zip archive, but is truncated", CLEAN, "PK\3\4"),
    ]:
        bad_table(pattern, CLEAN.replace(old, new), *LABEL)
    lines_in_a_cell = CLEAN.replace("blue", '"dark\r\nblue"').replace("12000", "x")
    bad_table("line 6, column 'mass'", lines_in_a_cell, *LABEL)
    bad_table("line 2, column 'd': '01/02/2024' is a date", "a,d\n1,01/02/2024\n")
    bad_table("'1.5 kg' .* unit", "a,m\n1,1.5 kg\n2,12 kg\n3,7 kg\n")


def test_limits():
    bad_table("line 2: .*limit of 16 MiB", "a,b\n1," + "7" * (17 << 20), "--delimiter", ",")
    bad_table("line 1: .*limit of 131072 cells", "a," * 131072 + "a\n1\n", "--delimiter", ",")
    many = "a,b\n1,w0\n" + "".join(f"1,w{i}\n" for i in range(1001))
    bad_table("line 1003, column 'b'.*limit of 1000 categories", many)
    assert table(many, "--categories", "b")["train/x"].shape == (1002, 1002)


def test_schema_larger_than_an_ordinary_attribute():
    names = [f"wavelength_{i}" for i in range(6000)]
    found = table(",".join(names) + "\n" + ",".join(map(str, range(6000))))
    assert [column["name"] for column in found["schema"]["inputs"]] == names
    same(found["train/x"], [range(6000)])


def test_targets():
    def labels(values, *flags):
        return table("a,y\n" + "".join(f"1,{v}\n" for v in values), "--label", "y", *flags)

    found = labels([2, 0, "1.0"])
    same(found["train/y"], [2, 0, 1])
    assert found["schema"]["classes"] == ["0", "1", "2"]
    for values, flags in [([2, 0, 1], ("--task", "regression")), ([18, 65, 40], ()), ([0.5], ())]:
        found = labels(values, *flags)
        same(found["train/y"], [[value] for value in values])
        assert found["train/y"].dtype == np.float32 and "classes" not in found["schema"]
    assert labels([18, 65], "--task", "classes")["train/y@classes"] == 66
    found = labels([10, -1, 9], "--categories", "y")
    same(found["train/y"], [2, 0, 1])
    assert found["schema"]["classes"] == ["-1", "9", "10"]
    found = table('"mass, dry",b,c\n1.5,2,3\n', "--label", "c,mass, dry")
    same(found["train/y"], [[3, 1.5]])
    bad_table("regression needs numbers", CLEAN, *LABEL, "--task", "regression")
    bad_table("only --label", CLEAN, "--label", "ripe,mass")


def test_columns():
    rows = "".join(f"P{i},{i},{'Aa' if i % 2 else 'aa'},NA\n" for i in range(30))
    text = "who,n,gene,region\n" + rows
    found = table(text, "--drop", "region")
    assert [column["name"] for column in found["schema"]["inputs"]] == ["n", "gene"]
    expect(r"who +left out(.|\n)*15 spelled otherwise", found["report"])
    found = table(text, "--keep-case", "--categories", "region")
    same(found["train/x"][:2], [[0, 0, 1, 1], [1, 1, 0, 1]])
    found = table(CLEAN.replace("-3.5", "n/a"), *LABEL, "--skip-incomplete")
    same(found["train/x"], np.delete(np.delete(X, 1, axis=0), 2, axis=1))
    same(table("a,b\nred,up\nblue,up\n")["train/x"], [[0, 1, 1], [1, 0, 1]])
    same(table("a,b\n1,total\n2,sum\n")["train/x"], [[1, 0, 1], [2, 1, 0]])


def test_dates_and_precision():
    day = (datetime.date(2024, 3, 1) - datetime.date(1899, 12, 30)).days
    found = table("a,b\n100000000.25,2024-03-01\n100000001.5,2024-03-01T07:00:00+01:00\n")
    same(found["train/x"], [[100000000.25, day], [100000001.5, day + 0.25]])


def test_several_tables():
    write("parts/train.csv", CLEAN)
    write("parts/test.csv", "Ripe;Colour;Mass;Length\nyes;blue;1,5;2\n")
    found = imported("parts/train.csv", "parts/test.csv", *LABEL)
    same(found["train/x"], X)
    same(found["test/x"], [[2, 1.5, 1, 0, 0]])
    same(imported("parts", *LABEL)["train/x"], X)
    refused("test set of its own", "parts", *LABEL, "--holdout", 0.5)


def test_holdout():
    text = "a,y\n" + "".join(f"{i},{i}.5\n" for i in range(200))
    found = table(text, "--label", "y", "--holdout", 0.2)
    assert len(found["test/x"]) == 40
    same(np.sort(np.concatenate([found["train/x"], found["test/x"]]).ravel()), np.arange(200))
    same(found["test/y"], found["test/x"] + 0.5)


def test_random_tables_from_pythons_writer():
    chance = random.Random(7)
    words = ["a,b", 'say "hi"', "two\nlines", "x;y", "tab\there", "größe", "日本"]
    for _ in range(12):
        delimiter, rows = chance.choice(",;\t|"), chance.choice([1, 5, 3000])
        numbers = [chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30) for _ in range(rows)]
        numbers[::2] = [
            round(chance.uniform(-999, 999), chance.choice([1, 2, 9])) for _ in numbers[::2]
        ]
        labels = chance.choices(words, k=rows)
        mark = chance.choice(".,")
        text = io.StringIO()
        quoting = chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
        writer.writerow(["x", "y"])
        writer.writerows((repr(x).replace(".", mark), y) for x, y in zip(numbers, labels))
        found = table(text.getvalue(), "--label", "y")
        same(found["train/x"].ravel(), np.float32(numbers))
        assert [found["schema"]["classes"][y] for y in found["train/y"]] == labels


run_tests(globals())
