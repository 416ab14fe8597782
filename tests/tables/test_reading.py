import bz2
import gzip
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from eventsift.errors import InputError
from eventsift.tables import read_table, write_table

CLEAN = "id,land,sum\n007,NA,1.5\n8,Côte,\n"
EXPECTED = {"id": ["007", "8"], "land": ["NA", "Côte"], "sum": ["1.5", None]}


def cells(source, **options):
    return read_table(source, **options).frame.to_dict(as_series=False)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n  \n", "\n,,\n")),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "Report\n\n" + CLEAN,
        "Report,,\n,,\n" + CLEAN,
        "# exported today, by hand\n# twice\n" + CLEAN,
        "# exported today, by hand, twice\n" + CLEAN,
        "# a, b, c\n# d, e, f\n" + CLEAN,
        "Sales, May, 2024\n\n" + CLEAN,
        '"id", "land", "sum"\n"007", "NA", "1.5"\n "8" , "Côte" , ""\n',
        'id; land; sum\r\n"007"; "NA";1.5\r\n"8"; "Côte";\r\n',
        "id,land,sum\n007,NA,1.5,\n8,Côte,,\n",
        '"id","land","sum"\n"007","NA","1.5"\n"8","Côte",""\n',
    ],
)
def test_csv_as_people_save_it(write, text):
    assert cells(write("t.csv", text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n#1,2\n3,4\n", {"a": ["#1", "3"], "b": ["2", "4"]}),
        ("#a,b\nx,1\ny,2\n", {"#a": ["x", "y"], "b": ["1", "2"]}),
        ("a,b\n\nx,NA\n\np,1\n", {"a": ["x", "p"], "b": ["NA", "1"]}),
        ("a,b\n\nx,y\np,q\n", {"a": ["x", "p"], "b": ["y", "q"]}),
        ("a,b\n\nx,\np,1\n", {"a": ["x", "p"], "b": [None, "1"]}),
        ('a,b\n1, "x, y"\n2,"p, ""q"" ,r"\n', {"a": ["1", "2"], "b": ["x, y", 'p, "q" ,r']}),
        ('a,b\n1, "x" or y\n2, "z\n', {"a": ["1", "2"], "b": [' "x" or y', ' "z']}),
        ("a,b\n'x,1\ny',2\n", {"a": ["'x", "y'"], "b": ["1", "2"]}),
        ('a,b\n1,"x,""y""\nz"\n', {"a": ["1"], "b": ['x,"y"\nz']}),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}),
        ("a\tb\n1\tx,y,z\n2\tp,q,r\n", {"a": ["1", "2"], "b": ["x,y,z", "p,q,r"]}),
        ("name\nann\nb|ob\ncy\nd;i\n", {"name": ["ann", "b|ob", "cy", "d;i"]}),
        ("a,b\n1,x|y|z\n2,p|q|r\n", {"a": ["1", "2"], "b": ["x|y|z", "p|q|r"]}),
        ("Sales, May\na;b\n1;2,5\n3;4,5\n", {"a": ["1", "3"], "b": ["2,5", "4,5"]}),
        (",a\n0,x\n", {"Unnamed: 0": ["0"], "a": ["x"]}),
        ("a,b\n", {"a": [], "b": []}),
    ],
)
def test_values_that_look_like_syntax_are_kept(write, text, expected):
    assert cells(write("t.csv", text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "t.csv, line 3: found 2 values where 3"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8,9,10\n", "line 4: found 4 values where 3"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: found 3 values where 2"),
        ("a,b\n" + "1,2\n" * 500 + "3", "line 502: found 1 values"),
        ('a,b\n1,2\n3,"x\n5,6\n', "line 3: a quote is not closed"),
        ('a,b\n1, "x"\n2, "y", 3\n4, "z"\n', "line 3: found 3 values"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ("\n\n", "t.csv is empty"),
        ("a,b\n1,é\n".encode("cp1252"), "--encoding"),
        (("a,b\n" + "1,2\n" * 9000 + "1,é\n").encode("cp1252"), "--encoding"),
        ("a,b\n" + "1,2\n" * 300 + "1," + "x" * 140_000, "row 301.*over the limit"),
        ("a;b\n1;2\n3;" + "x" * 140_000, "line 3: .*too long"),
        (",".join(map(str, range(50_000))), "limit is 10,000"),
        (",".join(map(str, range(10_001))), "limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_broken_csv_is_refused_with_its_place(write, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write("t.csv", text))


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(("columns", "length"), [(3, 131_072), (500, 400)])
def test_a_line_may_be_longer_than_the_longest_cell(write, separator, columns, length):
    names, row = [f"c{n}" for n in range(columns)], ["x" * length] * columns
    text = "\n".join(map(separator.join, [names, row, row]))
    assert read_table(write("t.csv", text)).frame.rows() == [tuple(row)] * 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_named_encoding(write, encoding):
    assert cells(write("t.csv", CLEAN.encode(encoding)), encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_unless_cut_off(write, suffix, compress):
    packed = compress(CLEAN.encode())
    assert cells(write(f"t.csv.{suffix}", packed)) == EXPECTED
    with pytest.raises(InputError, match="cannot be read"):
        read_table(write(f"cut.csv.{suffix}", packed[:-9]))


def test_a_zip_holds_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "")
    assert cells(tmp_path / "t.zip") == EXPECTED
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(tmp_path / "t.zip")


def test_sheet_with_a_title(tmp_path):
    rows = [["Report"], ["id", "land", "sum"], ["007", "NA", 1.5], [8, "Côte"]]
    body = "".join(
        "<row>"
        + "".join(
            f'<c t="inlineStr"><is><t>{v}</t></is></c>' if type(v) is str else f"<c><v>{v}</v></c>"
            for v in row
        )
        + "</row>"
        for row in rows
    )
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="a" Type="{}/{}" Target="{}"/></Relationships>'
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as book:
        book.writestr("_rels/.rels", link.format(kinds, "officeDocument", "xl/workbook.xml"))
        book.writestr(
            "xl/_rels/workbook.xml.rels", link.format(kinds, "worksheet", "worksheets/s.xml")
        )
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{kinds}"><sheets><sheet name="s" r:id="a"/></sheets></workbook>',
        )
        book.writestr(
            "xl/worksheets/s.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
        )
    assert cells(tmp_path / "t.xlsx") == EXPECTED


def test_json_lines_keep_long_ids_and_flatten_records(write):
    text = '{"id": 12345678901234567890, "at": {"land": "de"}}\n\n{"id": "007", "tags": ["a","b"]}'
    assert cells(write("t.jsonl", text)) == {
        "id": ["12345678901234567890", "007"],
        "at.land": ["de", None],
        "tags": [None, "a b"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": ', "t.jsonl, line 2"),
        ('[{"a": 1}]', "t.jsonl, line 1"),
        ("", "is empty"),
        ('{"a":' * 20 + "1" + "}" * 20, "nested"),
        ('{"a":' * 50_000 + "1" + "}" * 50_000, "nested"),
    ],
    ids=["cut", "array", "empty", "deep", "deeper"],
)
def test_broken_json_lines(write, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write("t.jsonl", text))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.zip"])
def test_a_file_that_is_not_what_its_suffix_says(write, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_table(write(name, CLEAN))


@pytest.mark.parametrize("source", ["days", "days/[12].*"])
def test_daily_files_stack_in_name_order(write, source):
    write("days/1.csv", "id,x\n007,a\n")
    write("days/_SUCCESS", "")
    pl.DataFrame({"X": ["b"], "ID": [8]}).write_parquet("days/2.parquet")
    assert cells(source) == {"id": ["007", "8"], "x": ["a", "b"]}
    assert read_table(source).where(1) == f"{Path('days/2.parquet')}, row 1"


def test_daily_files_must_have_the_same_columns(write):
    write("days/1.csv", "id,x\n1,a\n")
    write("days/2.csv", "id\n2\n")
    with pytest.raises(InputError, match=r"2\.csv has no column 'x'"):
        read_table("days")


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_frames(make):
    assert cells(make(EXPECTED)) == EXPECTED


def test_pandas_named_index_and_mixed_objects():
    frame = pd.DataFrame({"code": [1, "x", None]}, index=pd.Index([5, 6, 7], name="id"))
    assert cells(frame) == {"id": [5, 6, 7], "code": ["1", "x", None]}


@pytest.mark.parametrize("name", ["t[1].csv", "t.tsv", "t[1].parquet"])
def test_written_tables_read_back_by_loose_names(tmp_path, name):
    write_table(pl.DataFrame(EXPECTED), tmp_path / name)
    assert cells(tmp_path / name, columns=["I-D"]) == {"id": ["007", "8"]}
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_missing_file_or_column(write):
    with pytest.raises(InputError, match=r"gone\.csv does not exist"):
        read_table("gone.csv")
    with pytest.raises(InputError, match=r"t.csv has no column 'lands' \(--id\).*mean 'land'"):
        read_table(write("t.csv", CLEAN)).find("lands", "--id")


@pytest.mark.parametrize(
    ("name", "message"), [("t.txt", "End it in"), ("no/t.csv", "no folder"), ("", "is a folder")]
)
def test_bad_output_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table(pl.DataFrame(EXPECTED), tmp_path / name)


def test_a_failed_write_leaves_the_old_file(write):
    with pytest.raises(pl.exceptions.PolarsError):
        write_table(pl.DataFrame({"lists": [[1]]}), write("t.csv", CLEAN))
    assert cells("t.csv") == EXPECTED
    assert list(Path().iterdir()) == [Path("t.csv")]


def test_importing_loads_no_heavy_reader():
    code = "import sys, eventsift.tables; print({'duckdb', 'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
