"""DuckDB files, Delta tables and PostgreSQL. None is opened for writing."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from skewcheck.common.errors import import_extra, suggestion
from skewcheck.engine.base import EngineError
from skewcheck.sources.raw import Load, RawTable, Untyped, folded
from skewcheck.sources.readers.listing import File, fingerprint
from skewcheck.sources.readers.parquet import read_scratch, write_batches
from skewcheck.sources.readers.partitions import DAY_COLUMN
from skewcheck.sources.readers.pruning import TimeStatistics, ends_before
from skewcheck.sources.readers.table_formats import DeltaAddress

# PostgreSQL's classes of error whose message is about the query's text, and so quotes no cell.
_ABOUT_THE_QUERY = ("42", "3D", "3F", "25", "57", "0A")
_REFUSALS = {
    "authentication failed|no password|pg_hba|role .* does not exist": "the user or password was refused",
    "database .* does not exist": "there is no such database",
    "refused|translate host|timeout|No such file|unreachable": "the server did not answer",
}
_PLAIN_TYPES = r"bool|int[248]|float[48]|text|varchar|bytea"
# A time beyond these, such as 'infinity', is read as the nearer one: they are the ends of Python's own range.
_WITHIN_RANGE = (
    "case when {0} > '9999-12-31 23:59:59.999999Z' then '9999-12-31 23:59:59.999999Z' "
    "when {0} < '0001-01-01 00:00Z' then '0001-01-01 00:00Z' else {0} end"
)
# SQL for a value of each type in a form that Parquet holds.
_CONVERSIONS = {
    **dict.fromkeys(("date", "timestamp", "timestamptz"), _WITHIN_RANGE),
    "interval": "extract(epoch from {0})::float8",
}


def read_duckdb(load: Load, files: Sequence[File]) -> RawTable:
    source, engine, dialect = load.source, load.duckdb, load.engine.dialect
    if len(files) > 1:
        raise load.error(f"{source.location} holds several DuckDB files. Name one.")
    database = f"file_{fingerprint(files)}"
    try:
        with engine.connection() as connection:
            connection.execute(
                f"attach if not exists {dialect.string(files[0].path)} as {database} (type duckdb, read_only)"
            )
    except EngineError as error:
        problem = (
            "is open for writing in another program"
            if "lock" in str(error)
            else "is not a DuckDB file that can be opened"
        )
        raise load.error(f"{files[0].name} {problem}.") from error
    query = source.query
    if query is None:
        listed = engine.fetch(
            "select table_schema, table_name, table_type from information_schema.tables "
            f"where table_catalog = '{database}' order by all"
        )
        tables = {f"{row[0]}.{row[1]}".removeprefix("main."): row for row in listed.rows()}
        wanted = folded(source.table or "").removeprefix("main.")
        found = [row for name, row in tables.items() if wanted in ("", folded(name))]
        if len(found) != 1:
            advice = suggestion(wanted, tables)
            raise load.error(f"say with `table` or `query` what to read from {files[0].name}. {advice}")
        table = ".".join([database, *map(dialect.quote, found[0][:2])])
        if found[0][2] != "VIEW":
            return load.table(table)
        query = f"select * from {table}"
    # A query or view finds its tables only in a session of its own, and is better run once.
    path = load.scratch(".parquet")
    try:
        with engine.connection() as connection, connection.cursor() as session:
            session.execute(f"use {database}")
            session.sql(f"select * from ({_bare(query)}\n)").write_parquet(str(path))
    except EngineError as error:
        raise load.error(f"its `{'query' if source.query else 'table'}` does not run. {error}") from error
    return read_scratch(load, path)


def _bare(query: str) -> str:
    return query.strip().rstrip(";")


def read_delta(load: Load, address: DeltaAddress) -> tuple[RawTable, str]:
    """Through its log, since its folder also holds rows that were deleted. Returns its version too."""
    import pyarrow as pa

    from skewcheck.common.object_stores import why_failed

    deltalake, path = import_extra("deltalake", "delta"), load.scratch(".parquet")
    try:
        table = deltalake.DeltaTable(address.table)
        partitions = table.metadata().partition_columns
        columns = [field.name for field in table.schema().fields if load.wants(field.name)] or None
        if unknown := address.partition.keys() - set(partitions):
            raise load.error(f"the Delta table at {load.source.location} is not partitioned by {min(unknown)}.")
        conditions = (address.condition(load.engine.dialect), _day_filter(load, table, partitions))
        scan = table.scan(columns=columns, predicate=" and ".join(f"({c})" for c in conditions if c) or None)
        batches = pa.RecordBatchReader.from_stream(scan)
        write_batches(load, batches.schema, batches, path)
    except deltalake.exceptions.TableNotFoundError:
        raise load.error(f"{load.source.location} is not a Delta table.") from None
    except (deltalake.exceptions.DeltaError, OSError, pa.ArrowException) as error:
        raise load.error(f"the Delta table {load.source.location}: {why_failed(error)}.") from None
    return read_scratch(load, path).with_partitions(partitions), f"version {table.version()}"


def _day_filter(load: Load, table: Any, partitions: Sequence[str]) -> str | None:
    """Returns a condition that leaves out the days whose files all end before the period."""
    import pyarrow as pa

    name = next((name for name in partitions if re.fullmatch(DAY_COLUMN, folded(name))), None)
    if not (name and load.first_day):
        return None
    time = next((field.name for field in table.schema().fields if load.is_time(field.name)), None)
    needed, written = [], 0
    for file in (files := pa.table(table.get_add_actions(flatten=True)).to_pylist()):
        day, modified = str(file[f"partition.{name}"] or ""), file["modification_time"] * 10**6
        if day and not re.fullmatch(r"\d{4}-\d\d-\d\d", day):
            return None
        times = TimeStatistics(*(file.get(f"{statistic}.{time}") for statistic in ("min", "max", "null_count")))
        if day and (day >= load.first_day.isoformat() or not ends_before(load.first_day, times, modified)):
            needed.append(day)
            written = max(written, modified)
    if not 0 < len(needed) < len(files):
        return None
    load.pruned_log_written = written
    return f""""{name}" is null or "{name}" in ({", ".join(f"'{day}'" for day in sorted(set(needed)))})"""


def read_postgres(load: Load) -> RawTable:
    source = load.source
    if not (source.table or source.query):
        raise load.error(f"say with `table` or `query` what to read from {source.location}.")
    driver, path = import_extra("adbc_driver_postgresql.dbapi", "postgres"), load.scratch(".parquet")
    try:
        connection = driver.connect(re.sub(r"^(postgres\w*)\+\w+://", r"\1://", source.address or ""))
    except driver.Error as error:
        # Its own message may quote the address.
        why = next((why for sign, why in _REFUSALS.items() if re.search(sign, str(error))), "no connection was made")
        raise load.error(f"{source.location}: {why}.") from None
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute("set transaction read only")
            query, untyped, intervals = _in_plain_types(load, cursor)
            cursor.execute(query)
            batches = cursor.fetch_record_batch()
            write_batches(load, batches.schema, batches, path)
    except (driver.Error, OSError, ValueError) as error:
        state, said = getattr(error, "sqlstate", None) or "", re.search(r"ERROR:\s*(.*)", str(error))
        why = said[1] if said and state.startswith(_ABOUT_THE_QUERY) else f"the query failed {state}".strip()
        raise load.error(f"{source.location}: {why}.") from None
    durations = {name: f"try(to_seconds({seconds}))" for name, seconds in load.as_they_are(intervals).items()}
    return replace(load.replacing(read_scratch(load, path), durations), untyped=untyped)


def _in_plain_types(load: Load, cursor: Any) -> tuple[str, dict[str, Untyped], list[str]]:
    """Returns the query, its columns that are text for want of an Arrow type, and its intervals, which are seconds."""
    source, quote = load.source, load.engine.dialect.quote
    rows = f"({_bare(source.query)}\n) t" if source.query else f"{source.table} t"
    cursor.execute(f"select * from {rows} limit 0")
    names = cursor.fetch_arrow_table().schema.names
    load.check_names(names, source.location)
    names = [name for name in names if load.wants(name)] or names
    each = ", ".join(f"pg_typeof(t.{quote(name)})::oid" for name in names)
    cursor.execute(
        f"select typname::text from unnest((select array[{each}] from (select) one left join "
        f"(select * from {rows} limit 0) t on true)) with ordinality u(id, n) join pg_type on oid = id order by n"
    )
    columns, untyped, intervals = [], dict[str, Untyped](), []
    for name, (type_,) in zip(names, cursor.fetchall(), strict=True):
        column = quote(name)
        if type_ == "numeric":
            untyped[name] = "number"
            column = f"trim_scale({column})::text"
        elif type_ in ("json", "jsonb", "_numeric"):
            untyped[name] = "json"
            column = f"nullif(to_json({column})::text, 'null')"
        elif type_ in _CONVERSIONS:
            column = _CONVERSIONS[type_].format(column)
            if type_ == "interval":
                intervals.append(name)
        elif convert := _CONVERSIONS.get(type_.removeprefix("_")):
            items = f"array(select {convert.format('item')} from unnest({column}) item)"
            column = f"case when {column} is not null then {items} end"
        elif not re.fullmatch(f"_?({_PLAIN_TYPES})", type_):
            column += "::text[]" if type_.startswith("_") else "::text"
        columns.append(f"{column} as {quote(name)}")
    return f"select {', '.join(columns)} from {rows}", untyped, intervals
