import os
from importlib.util import find_spec

import pytest

MASTER = "local-cluster[2,1,2048]"
# Short runs are over before Java's slower compiler pays off.
_QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.extraJavaOptions": _QUICK_JAVA,
    "spark.executor.extraJavaOptions": _QUICK_JAVA,
}


@pytest.fixture(scope="session")
def session():
    """Real executors, started once. In CI, a machine that cannot start them is a failure."""
    problem = "PySpark is not installed."
    if find_spec("pyspark"):
        from eventsift.spark.session import java_problem, start

        problem = java_problem()
    if problem:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    spark = start(MASTER, SETTINGS)
    yield spark
    spark.stop()


@pytest.fixture
def spark(session):
    """With pieces so small that a few thousand rows make a key too large for one task."""
    session.conf.set("spark.eventsift.pieceRows", 500)
    session.conf.unset("spark.eventsift.sampleRows")
    return session
