"""Spark reads the cells that one machine reads, or refuses with the same words."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from eventsift import InputError
from eventsift.tables import read_table

pytestmark = pytest.mark.spark


def on_spark(spark, source, encoding="utf-8", named=()):
    """The cells as the executors get them. The driver's sample must agree."""
    from eventsift.pipeline.large.backend import collected
    from eventsift.spark.session import opened

    with opened(spark, (), named) as backend:
        table = backend.open(source, "the rows", encoding)
        read = collected(table.read("rows", lambda raw: raw.frame, 500))["rows"]
        assert_frame_equal(table.sample(10**6).frame, read)
        return read, [part.decoder for _, part in table.parts]


def test_a_folder_of_parquet_files(spark, tmp_path):
    """With nanoseconds, subfolders, partitions and a README, in a session that is not in UTC."""
    moments = pl.Series([1_700_000_000_123_456_789, 5, None]).cast(pl.Datetime("ns"))
    table = pl.DataFrame(
        {
            "opened": moments,
            "seen": [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)],
            "waited": [timedelta(seconds=1.5)] * 3,
            "hash": pl.Series([2**64 - 1, 7, 0], dtype=pl.UInt64),
            "device": pl.DataFrame({"os": ["a", "b", "c"], "since": moments}).to_struct(),
        }
    )
    for row, name in enumerate(["a [1].parquet", "b/shop=007/x.parquet", "c/d/e.parquet"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table[row].write_parquet(tmp_path / name)
    (tmp_path / "README.md").write_text("Not data.")
    for name, value in (("session.timeZone", "+05:30"), ("legacy.parquet.nanosAsLong", "false")):
        spark.conf.set(f"spark.sql.{name}", value)
    try:
        expected = read_table(tmp_path).frame
        assert_frame_equal(on_spark(spark, tmp_path)[0], expected)
        assert_frame_equal(on_spark(spark, table)[0], expected)
        assert on_spark(spark, tmp_path / "b", named=["shop"])[0]["shop"].to_list() == ["007"]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")


def test_text_files(spark, tmp_path):
    files = {
        "a.csv": 'id;note\n1;café €5\n2;"say ""hi"""\n3;\'=1+1\n4;5" disk\n',
        "b.csv": 'id;note\n5;"two\nlines"\n6;\n',
        "c.csv.gz": "id,note\r\n7,œuf\r\n",
        "d.csv": 'id;note\r\n8;"two\r\nlines"\r\n',
        "e.csv": "Export of today\n\nid;note\n9;x\n10;y\n",
        "f.csv": "id;note\n11;x\n;\n12;y\n",
    }
    for name, text in files.items():
        data = text.encode("cp1252")
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    read, decoders = on_spark(spark, tmp_path, "cp1252")
    assert_frame_equal(read, read_table(tmp_path, encoding="cp1252").frame)
    assert sum(bool(decoder.csv_encoding) for decoder in decoders) == 3  # The rest: by the driver.

    (tmp_path / "late.csv").write_bytes(b"id,note\n" + b"1,plain\n" * 200_000 + b"2,caf\xe9\n")
    with pytest.raises(InputError, match=r"late\.csv is not utf-8 text"):
        on_spark(spark, tmp_path / "late.csv")


def test_json_lines_keep_the_order_of_their_columns(spark, tmp_path):
    (file := tmp_path / "log.jsonl").write_text(json.dumps({"user": "007", "amount": 1.5}))
    assert_frame_equal(on_spark(spark, file)[0], read_table(file).frame)


@pytest.mark.parametrize("format", ["parquet", "csv", "ndjson"])
def test_files_with_different_columns_are_refused(spark, tmp_path, format):
    table = pl.DataFrame({"user": ["a", "b"], "amount": [1, 2], "shop": ["x", "y"]})
    for name, part in (("a", table), ("b", table.drop("amount"))):
        getattr(part, f"write_{format}")(tmp_path / f"{name}.{format}")
    with pytest.raises(InputError) as one_machine:
        read_table(tmp_path)
    with pytest.raises(InputError) as cluster:
        on_spark(spark, tmp_path)
    assert str(cluster.value) == str(one_machine.value)
