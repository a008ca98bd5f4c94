"""One real Spark session for all of these tests."""

from pathlib import Path

import pytest

from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.rules.spark import SparkRules
from tests.support import need_program

# No result may depend on a user's settings, so the shared session has the least convenient ones.
USERS_SETTINGS = {
    "spark.sql.session.timeZone": "America/Los_Angeles",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.parser.escapedStringLiterals": "true",
    "spark.sql.files.ignoreCorruptFiles": "true",
}
# Tiny tables spend their time in planning and compiling.
QUICK = {
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
}
PRIVATE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": "0",
}


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    need_program("java")
    from pyspark.sql import SparkSession

    warehouse = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    builder = SparkSession.builder.master("local[2]").config(map=USERS_SETTINGS | QUICK | PRIVATE | warehouse)
    with builder.getOrCreate() as session:
        yield session


@pytest.fixture
def connect_port(spark):
    """Of a Spark Connect server in the same JVM."""
    service = getattr(getattr(spark._jvm.org.apache.spark.sql.connect.service, "SparkConnectService$"), "MODULE$")
    service.start(spark.sparkContext._jsc.sc())
    yield service.server().getPort()
    nothing = spark._jvm.scala.Option.empty()
    service.stop(nothing, nothing)


@pytest.fixture(scope="module")
def engines(spark):
    from skewcheck.engine.spark.engine import SparkEngine

    with DuckDBEngine() as duckdb, SparkEngine(SparkRules(session=spark)) as on_spark:
        yield {"duckdb": duckdb, "spark": on_spark}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs them all, so that there is one JVM."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("spark"))
            item.add_marker(pytest.mark.java)
