"""Finds or starts the Spark session, and turns its failures into messages."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from eventsift import cleanup
from eventsift.errors import InputError
from eventsift.spark.backend import SparkBackend
from eventsift.spark.cluster import Cluster
from eventsift.tables import sources_in

OLDEST_JAVA = 17
_PACKAGES = ("eventsift", "lightgbm", "numba", "polars", "pyarrow", "scipy")
_NANOSECONDS = "spark.sql.legacy.parquet.nanosAsLong"  # Without it, Spark refuses such files.
_SETTINGS = {
    _NANOSECONDS: "true",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # `shop=007` is not 7.
    "spark.sql.execution.arrow.maxBytesPerBatch": "4m",
    "spark.executorEnv.POLARS_MAX_THREADS": "1",  # Spark already runs a task per core.
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    # These allocators would otherwise hold on to what a task has freed.
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
    "spark.executorEnv.MALLOC_ARENA_MAX": "2",
    "spark.rdd.compress": "true",
    "spark.driver.maxResultSize": "0",  # What comes to the driver is bounded in rows.
    "spark.log.level": "FATAL",  # Failures come back as exceptions, which are explained.
}
_ON_THIS_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_checked: WeakSet[SparkSession] = WeakSet()


def java_problem() -> str | None:
    """Why Spark cannot start on this machine, if Java is the reason."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    need = f"Spark needs Java {OLDEST_JAVA} or later"
    if java is None:
        where = f"JAVA_HOME ({home}) holds none" if home else "there is none on the PATH"
        return f"{need}, and {where}. Install it, or point JAVA_HOME at it."
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    if found and int(found[1]) >= OLDEST_JAVA:
        return None
    problem = f"is Java {found[1]}" if found else "does not run"
    return f"{need}, and {java} {problem}. Install it, or point JAVA_HOME at it."


def start(master: str, settings: dict[str, str] | None = None) -> SparkSession:
    """A new session. A master on this machine listens on loopback only."""
    if problem := java_problem():
        raise InputError(problem)
    defaults = dict(_SETTINGS)
    if master.startswith("local"):
        defaults |= _ON_THIS_MACHINE
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("SPARK_LOCAL_HOSTNAME", "localhost")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Only once Java runs does a SparkConf hold what spark-submit and spark-defaults.conf say.
    pyspark.SparkContext._ensure_initialized(
        conf=pyspark.SparkConf().setAll(list((settings or {}).items()))
    )
    conf = pyspark.SparkConf().setMaster(master).setAll(list((settings or {}).items()))
    for name, value in (defaults | {"spark.app.name": "eventsift"}).items():
        conf.setIfMissing(name, value)
    if not sys.stderr.isatty():
        conf.set("spark.ui.showConsoleProgress", "false")
    return SparkSession.builder.config(conf=conf).getOrCreate()


@contextmanager
def opened(master: Any, inputs: Iterable[Any], named: Collection[str]) -> Iterator[SparkBackend]:
    """The backend for one verb: on the session of its DataFrames, the active one, or a new one."""
    try:
        with ExitStack() as stack:
            # mapInArrow gives this warning because it is built on pandas_udf, but it hands over
            # Arrow batches. Only XGBoost's estimators use pandas, and a test checks their result.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
            spark = _session(master, inputs)
            if spark not in _checked:
                check_executors(spark, _PACKAGES)
                _checked.add(spark)
            stack.callback(spark.conf.set, _NANOSECONDS, spark.conf.get(_NANOSECONDS) or "false")
            spark.conf.set(_NANOSECONDS, "true")
            cluster = Cluster(spark)
            stack.callback(cluster.release)
            yield SparkBackend(cluster, named)
    except (PySparkException, Py4JJavaError) as error:
        raise InputError(explained(str(error))) from error


def _session(master: Any, inputs: Iterable[Any]) -> SparkSession:
    tables = (table for source in inputs for table in sources_in(source))
    own = [table.sparkSession for table in tables if isinstance(table, DataFrame)]
    spark = own[0] if own else master
    if isinstance(spark, str):
        spark = SparkSession.getActiveSession()
        if spark is None:
            spark = start(master)
            cleanup.at_exit(spark.stop)  # Or Java's own shutdown fills the screen with traces.
            return spark
        if spark.conf.get("spark.master") != master:
            raise InputError(
                f"--spark is {master}, but this process already has a session on "
                f"{spark.conf.get('spark.master')}. Pass that session as `spark`, or stop it."
            )
    if not isinstance(spark, SparkSession) or not hasattr(spark, "_jsparkSession"):
        raise InputError(
            "`spark` takes a master, such as local[8] or yarn, or a classic SparkSession. "
            "Spark Connect cannot broadcast a model."
        )
    return spark


def check_executors(spark: SparkSession, packages: Iterable[str]) -> None:
    names = list(packages)

    # Nested, so that it travels by value and runs where eventsift is missing.
    def absent(batches: Iterable[Any]) -> Iterator[Any]:
        from importlib.util import find_spec

        import pyarrow as pa

        for _ in batches:
            lacking = [name for name in names if find_spec(name) is None]
            yield pa.record_batch({"name": pa.array(lacking, pa.string())})

    # Over Arrow like all later work, which would otherwise start a second set of workers.
    cores = spark.sparkContext.defaultParallelism
    found = spark.range(cores, numPartitions=cores).mapInArrow(absent, "name string").collect()
    if missing := sorted({row.name for row in found}):
        raise InputError(_lacking(", ".join(missing)))


def _lacking(packages: str) -> str:
    return (
        f"The executors' Python lacks {packages}. Install eventsift[spark] on every machine, or "
        "ship your environment with spark-submit --archives and point PYSPARK_PYTHON at it."
    )


def explained(failure: str) -> str:
    """The line of a Spark failure that a user can act on."""
    if own := re.search(r"eventsift\.errors\.InputError: (.*)", failure):
        return own[1]
    if lacking := re.search(r"No module named '([^']+)'", failure):
        return _lacking(lacking[1])
    if re.search("ExecutorLostFailure|FetchFailed|OutOfMemoryError|exited unexpectedly", failure):
        return (
            "Spark gave up after losing executors again and again, most likely for lack of "
            "memory. Nothing was written. Raise spark.executor.memoryOverhead, or lower "
            "spark.eventsift.pieceRows."
        )
    causes = re.findall(r"^(?:: |Caused by: )?[\w.]*(?:Error|Exception): (.+)", failure, re.M)
    cause = causes[-1] if causes else failure.strip().partition("\n")[0]
    return f"Spark failed, and nothing was written: {cause[:600]}"
