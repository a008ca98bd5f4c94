"""The engine for a cluster."""

import re
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import polars as pl
import pyarrow as pa

from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.spark.dialect import SparkDialect
from skewcheck.engine.spark.errors import translating_errors
from skewcheck.engine.spark.session import SETTINGS, briefly_active, find_session, is_remote, private_copy
from skewcheck.engine.spark.types import data_type, held_by_spark
from skewcheck.engine.types import DataType
from skewcheck.rules.spark import SparkRules, is_from_spark

# A cached table survives the loss of an executor, but its plan holds those of all the tables that it reads,
# which multiply from round to round. Past this many, the rows are checkpointed and the plan is forgotten.
LONGEST_LINEAGE = 12


class SparkEngine(Engine):
    name = "spark"
    dialect = SparkDialect()

    def __init__(
        self,
        rules: SparkRules,
        frames: Sequence[Any] = (),
        memory_limit: int | None = None,
        spill_folder: str | None = None,
    ) -> None:
        """`frames` are the user's Spark DataFrames that will be registered."""
        super().__init__()
        # The user's own views are visible here, and must not be hidden by one of ours.
        self._suffix = uuid.uuid4().hex[:6]
        self._stored: dict[str, Any] = {}
        self._lineages: dict[str, int] = {}
        with translating_errors(), ExitStack() as cleanup:
            found = cleanup.enter_context(find_session(rules, frames, memory_limit, spill_folder))
            self.session, self._frames = cleanup.enter_context(private_copy(found, frames, rules.config))
            self._cleanup = cleanup.pop_all()

    def new_name(self, hint: str) -> str:
        return f"{super().new_name(hint)}_{self._suffix}"

    def fetch(self, query: str) -> pl.DataFrame:
        with translating_errors():
            return pl.DataFrame(self.session.sql(query).toArrow())

    def describe(self, query: str) -> dict[str, DataType]:
        with translating_errors():
            return dict(data_type(self.session.sql(query).schema).children)

    def register(self, frame: Any, hint: str) -> str:
        """A DataFrame of the user's or of `session`, or any frame that Arrow reads."""
        if id(frame) in self._frames:
            return self._frames[id(frame)]
        name = self.new_name(hint)
        with translating_errors():
            if not is_from_spark(frame, "DataFrame"):
                # As a stream its categories would be of a type that Arrow cannot cast.
                frame = frame.to_arrow() if isinstance(frame, pl.DataFrame) else frame
                frame = self._upload(frame.to_table() if hasattr(frame, "to_table") else pa.table(frame))
            frame.createOrReplaceTempView(name)
        return name

    def session_settings(self) -> str:
        return "\n".join(
            f"set {key} = {SETTINGS[key]};" for key in ("spark.sql.session.timeZone", "spark.sql.ansi.enabled")
        )

    def _upload(self, table: pa.Table) -> Any:
        from pyspark.sql.pandas.types import from_arrow_schema

        schema = pa.schema((field.name, held_by_spark(field.type)) for field in table.schema)
        with briefly_active(self.session):
            return self.session.createDataFrame(
                table.cast(schema, safe=False), from_arrow_schema(schema, prefer_timestamp_ntz=True)
            )

    def _define(self, name: str, query: str, stored: bool) -> None:
        lineage = stored + sum(self._lineages.get(word, 0) for word in re.findall(r"\w+", query))
        with translating_errors():
            rows = self.session.sql(query)
            # Renamed, since Spark cannot join a table to one that took its columns through a checkpoint or a WITH.
            rows = rows.toDF(*rows.columns) if stored else rows
            if stored and lineage > LONGEST_LINEAGE:
                with briefly_active(self.session) if is_remote(self.session) else nullcontext():
                    rows = self._stored[name] = rows.localCheckpoint()
                lineage = 1
            elif stored:
                # Spark shares a cache among equal plans, even another session's; the filter makes this one ours.
                rows = self._stored[name] = rows.where(f"'{name}' is not null").persist()
                rows.count()
            rows.createOrReplaceTempView(name)
        self._lineages[name] = lineage

    def _drop(self, name: str) -> None:
        with translating_errors():
            rows = self._stored.pop(name)
            if rows.is_cached:
                rows.unpersist()
            elif not is_remote(self.session):
                # Spark Connect frees a checkpoint when its DataFrame is collected.
                rows._jdf.logicalPlan().rdd().unpersist(False)

    def close(self) -> None:
        # A Spark that has died took its caches with it, and that is not the error to report.
        with suppress(EngineError), translating_errors(), self._cleanup:
            self.session.interruptAll()
            # Latest first: Spark plans again every cache that reads one which is dropped.
            for name in reversed(list(self._stored)):
                self._drop(name)
