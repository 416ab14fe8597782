"""Finds and opens files on any file system that Spark knows, from the driver."""

import io
import re
import shutil
import tempfile
from collections.abc import Buffer
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit

import polars as pl
from pyspark.errors import AnalysisException

from eventsift.errors import InputError
from eventsift.spark.cluster import Cluster
from eventsift.tables import is_table, read_table

_BUFFER_BYTES = 1 << 16
# What Spark and Hive write, beside the formats that one machine takes from a folder.
_CLUSTER_SUFFIXES = (".orc", ".avro", ".json", ".txt", "")


def path_of(url: str) -> PurePosixPath:
    """Spark names files by URL. Their paths sort as they do on one machine."""
    return PurePosixPath(unquote(urlsplit(url).path))


def shown(url: str) -> str:
    return str(path_of(url)) if url.startswith("file:") else unquote(url)


def escaped(url: str) -> str:
    """For Spark's readers, which take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", unquote(url))


def list_files(cluster: Cluster, source: str) -> list[str]:
    """The URLs of a file, or of the tables in a folder or glob, in the order of their names."""
    path = cluster.path(source)
    start, deep, _ = path.partition("/**")  # Hadoop's own ** would go down one level only.
    reader = cluster.spark.read.format("binaryFile").option("recursiveFileLookup", True)
    try:
        urls = sorted(reader.load(start).inputFiles(), key=path_of)
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        raise InputError(f"{path} does not exist. Check the path.") from None
    if deep:
        urls = [url for url in urls if path_of(url).full_match(urlsplit(path).path)]
    tables = [url for url in urls if is_table(Path(path_of(url)))]
    others = (url for url in urls if path_of(url).suffix in _CLUSTER_SUFFIXES or len(urls) == 1)
    if found := tables or [url for url in others if path_of(url).stem.upper() != "README"]:
        return found
    raise InputError(f"{path} holds no table. Check the path.")


def open_file(cluster: Cluster, url: str) -> IO[bytes]:
    return io.BufferedReader(_HadoopFile(cluster, url), _BUFFER_BYTES)


def read_on_driver(cluster: Cluster, url: str, encoding: str) -> pl.DataFrame:
    if url.startswith("file:"):
        return read_table(path_of(url), encoding=encoding).frame
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path_of(url).name)
        with open_file(cluster, url) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 24)
        return read_table(copy, encoding=encoding).frame


class _HadoopFile(io.RawIOBase):
    def __init__(self, cluster: Cluster, url: str) -> None:
        self._stream = None
        files, path = cluster.locate(unquote(url))
        self._size, self._place = files.getFileStatus(path).getLen(), 0
        self._stream = files.open(path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Buffer) -> int:
        room = memoryview(buffer)
        if self._stream is None or self._place >= self._size:
            return 0
        self._stream.seek(self._place)
        data = self._stream.readNBytes(len(room))
        room[: len(data)] = data
        self._place += len(data)
        return len(data)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None
        super().close()
