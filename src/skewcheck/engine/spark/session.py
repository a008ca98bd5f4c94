"""Finding or starting Spark, and a private copy of its session for one check."""

import os
import shutil
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark import SparkContext
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.memory import default_memory_limit, make_spill_folder
from skewcheck.rules.spark import SparkRules, without_credentials

# Whatever could change what a query means, or let input go unread.
SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.orderByOrdinal": "true",
    "spark.sql.crossJoin.enabled": "true",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.json.enablePartialResults": "true",
    "spark.sql.json.enableExactStringParsing": "true",
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.timestampNanosTypes.enabled": "true",
    "spark.sql.timeType.enabled": "true",
    "spark.sql.debug.maxToStringFields": "20000",
    # It slows the planning of wide tables, and crashes on a union of checkpoints.
    "spark.sql.constraintPropagation.enabled": "false",
    # So that a few stored keys are one task, and not one for each shuffle partition.
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
}
# The rest of the memory limit is for Python, and for the JVM beyond its heap.
_HEAP_SHARE = 0.6
_SMALLEST_HEAP = 512 * 2**20
_CONNECT_RETRIES = 4
# Held while PySpark may take one of our clones for the active session.
_ACTIVE = threading.Lock()


@contextmanager
def find_session(
    rules: SparkRules, frames: Sequence[Any], memory_limit: int | None, spill: str | None
) -> Iterator[Any]:
    """The session given, the frames' own, the one at the address given, the active one, or else a new one."""
    if rules.session is not None or frames:
        yield frames[0].sparkSession if rules.session is None else rules.session
    elif not (rules.remote or rules.master) and (active := _users_active_session()):
        yield active
    elif remote := remote_address(rules):
        with _connected(remote) as session:
            yield session
    else:
        with _STARTED.using(rules, memory_limit, spill) as session:
            yield session


@contextmanager
def private_copy(
    session: Any, frames: Sequence[Any], config: Mapping[str, Any]
) -> Iterator[tuple[Any, dict[int, str]]]:
    """A clone of the session under `SETTINGS`, and the name there of each frame, by its `id`.

    A clone has the user's catalogs, views, functions and caches, but what is set or defined in it stays in it.
    """
    names = {id(frame): f"frame_{uuid.uuid4().hex}" for frame in frames}
    with ExitStack() as cleanup:
        with ExitStack() as views:
            for frame in frames:
                # Dropping a view also uncaches its rows; the filter makes them other rows than the user's.
                frame.where(f"'{names[id(frame)]}' is not null").createOrReplaceTempView(names[id(frame)])
                views.callback(frame.sparkSession.catalog.dropTempView, names[id(frame)])
            clone = session.cloneSession() if is_remote(session) else _clone_classic(session)
            if is_remote(clone):
                cleanup.callback(_disconnect, clone)
            # Asked while the views stand, since a clone copies them only when it first looks one up.
            if not all(map(clone.catalog.tableExists, names.values())):
                raise SkewcheckError("The Spark DataFrames, and `spark.session` if given, must be of one session.")
        for key, value in config.items():
            # Spark refuses those that apply only at its start.
            with suppress(AnalysisException):
                clone.conf.set(key, value)
        for key, value in SETTINGS.items():
            clone.conf.set(key, value)
        yield clone, names


def remote_address(rules: SparkRules) -> str | None:
    """Rules that are read back from a result have lost their credentials, which the environment may hold."""
    ambient = None if rules.master else os.environ.get("SPARK_REMOTE")
    return ambient if ambient and rules.remote in (None, without_credentials(ambient)) else rules.remote


def is_remote(session: Any) -> bool:
    return type(session).__module__.startswith("pyspark.sql.connect")


@contextmanager
def briefly_active(session: Any) -> Iterator[None]:
    """Spark Connect gives a checkpoint to the active session. Classic Spark activates one that is given rows."""
    if is_remote(session):
        this_thread = type(session)._active_session
        before, this_thread.session = getattr(this_thread, "session", None), session
        try:
            yield
        finally:
            this_thread.session = before
        return
    java = session._jvm.org.apache.spark.sql.classic.SparkSession
    with _ACTIVE:
        in_python, in_java = type(session)._activeSession, java.getActiveSession()
        try:
            yield
        finally:
            type(session)._activeSession = in_python
            java.setActiveSession(in_java.get()) if in_java.isDefined() else java.clearActiveSession()


def _users_active_session() -> Any:
    with _ACTIVE:
        active = SparkSession.getActiveSession()
    return None if _STARTED.is_(active) else active


def _clone_classic(session: Any) -> Any:
    if session.sparkContext._jsc is None:
        raise SkewcheckError("The Spark session has been stopped. Start another.")
    return SparkSession(session.sparkContext, session._jsparkSession.cloneSession())


@contextmanager
def _connected(remote: str) -> Iterator[Any]:
    """Made without the builder, which would turn the whole process over to Spark Connect."""
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession as RemoteSession

    shown = without_credentials(remote)
    try:
        session = RemoteSession(remote)
    except Exception:
        raise SkewcheckError(f"The address of {shown} is not valid. Write sc://host:port/;name=value;...") from None
    try:
        # By default a wrong address is tried for ten minutes, as is right once a query is under way.
        patient = session.client.get_retry_policies()
        session.client.set_retry_policies([DefaultPolicy(max_retries=_CONNECT_RETRIES)])
        try:
            session.conf.get("spark.sql.session.timeZone")
        except Exception:
            session.release_session_on_close = False
            raise SkewcheckError(
                f"Spark Connect at {shown} cannot be reached, or refused the credentials. Check `spark.remote`."
            ) from None
        session.client.set_retry_policies(patient)
        yield session
    finally:
        _disconnect(session)


def _disconnect(session: Any) -> None:
    """`stop` would also end a local server of the user's."""
    try:
        if session.release_session_on_close:
            session.client.release_session()
    finally:
        session.client.close()


class _Started:
    """A process has one SparkContext, so checks share the one that we start, and the last of them stops it."""

    def __init__(self) -> None:
        self._lock, self._cleanup = threading.Lock(), ExitStack()
        self._session: Any = None
        self._users = 0

    def is_(self, session: Any) -> bool:
        return session is self._session

    @contextmanager
    def using(self, rules: SparkRules, memory_limit: int | None, spill: str | None) -> Iterator[Any]:
        with self._lock:
            if (running := SparkContext._active_spark_context) is None:
                self._session = self._start(rules, memory_limit, spill)
            elif rules.master not in (None, running.master):
                raise SkewcheckError(
                    f"Spark already runs in this process on {running.master}. Stop it, or remove `spark.master`."
                )
            session = self._session or SparkSession.builder.getOrCreate()
            self._users += 1
        try:
            yield session
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._session = None
                    self._cleanup.close()

    def _start(self, rules: SparkRules, memory_limit: int | None, spill: str | None) -> Any:
        # Under spark-submit, the master and the rest are the submitter's to choose.
        submitted = "PYSPARK_GATEWAY_PORT" in os.environ
        if not (submitted or os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise SkewcheckError(
                "Spark needs Java 17 or later. Install it, or set `spark.remote` to use Spark Connect."
            )
        master = rules.master or (None if submitted else "local[*]")
        # Spark's log quotes the cell that a task failed on.
        config: dict[str, Any] = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": False}
        if not submitted:
            heap = max(_SMALLEST_HEAP, int((memory_limit or default_memory_limit()) * _HEAP_SHARE))
            config |= {"spark.app.name": "skewcheck", "spark.driver.memory": f"{heap // 2**20}m"}
        with ExitStack() as cleanup:
            if master:
                config["spark.master"] = master
            if master and master.startswith("local"):
                folder = make_spill_folder(spill)
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                config |= {
                    "spark.driver.host": "127.0.0.1",
                    "spark.driver.bindAddress": "127.0.0.1",
                    "spark.ui.enabled": False,
                    "spark.local.dir": str(folder),
                    "spark.sql.warehouse.dir": str(folder / "warehouse"),
                    "spark.sql.shuffle.partitions": 4 * (os.cpu_count() or 1),
                }
            try:
                session = SparkSession.builder.config(map=config | rules.config).getOrCreate()
            except Exception:
                raise SkewcheckError(
                    f"Spark did not start on {master or 'the submitted master'}. Check `spark.master`, `spark.config` "
                    "and that Java is 17 or later. For Spark's log, set spark.log.level to WARN in `spark.config`."
                ) from None
            cleanup.callback(session.stop)
            self._cleanup = cleanup.pop_all()
        return session


_STARTED = _Started()
