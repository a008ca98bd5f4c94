"""JSON Lines, and files that hold one array of objects."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from skewcheck.common.errors import NoDataError
from skewcheck.engine.base import EngineError
from skewcheck.engine.types import TEXT, struct_of
from skewcheck.sources.raw import FILE, MAX_LINE_BYTES, Load, RawTable, Untyped, folded
from skewcheck.sources.readers.holding import WIDE, first_rows, keep_wide
from skewcheck.sources.readers.listing import File, path_list
from skewcheck.sources.readers.partitions import is_in_where, partitions_from_paths, with_columns
from skewcheck.sources.readers.text_files import compression_option, explain_failure, lines_of, open_text, readable
from skewcheck.sources.types.json_objects import is_object, keys_in, kinds_of, reading_types, signs_in_objects

# How many times its length a line may take once its values are apart.
_UNPACKED = 10


class JsonFiles:
    def __init__(self, load: Load, files: Sequence[File]) -> None:
        self.load = load
        self.files = load.engine.each(partial(readable, load), files)
        self.files = [file for file in self.files if file.size]
        self.groups: dict[tuple[str, str], list[File]] = {}
        for file in self.files:
            self.groups.setdefault((self._form_of(file), compression_option(file)), []).append(file)

    def _form_of(self, file: File) -> str:
        with open_text(self.load, file) as text:
            start = text.read(200).lstrip()
        if start.startswith("["):
            return "array"
        return "unstructured" if start.partition("\n")[0].strip() == "{" else "newline_delimited"

    def _scan(self, reader: str, options: str = "", lenient: bool = False) -> str:
        scans = (
            f"select * from {reader}({path_list([file.path for file in files])}, format = '{form}', {compression}, "
            f"maximum_object_size = {MAX_LINE_BYTES}, filename = '{FILE}', "
            f"ignore_errors = {lenient and form == 'newline_delimited'}, "
            f"hive_partitioning = false{options})"
            for (form, compression), files in self.groups.items()
        )
        return f"({' union all by name '.join(scans)})"

    def table(self) -> RawTable:
        load, dialect = self.load, self.load.duckdb.dialect
        if not self.files:
            raise load.error(f"{load.source.location} is empty.", NoDataError)
        lines = f"(select * rename (json as j) from {self._scan('read_json_objects', lenient=True)})"
        objects = f"(from {lines} where {is_object(load, 'j')})"
        is_bad = f"j is null or not {is_object(load, 'j')}"
        shapes = load.engine.store(
            f"select hash(keys), first(keys) as keys, case when {is_bad} then {FILE} end as bad, count(*) as n, "
            "max(strlen(j)) as bytes "
            f"from (select *, json_keys(j) as keys from {lines}) group by all",
            "json_keys",
        )
        bad = load.engine.row(f"select coalesce(sum(n), 0) as n, min(bad) as path from {shapes} where bad is not null")
        load.count_bad_rows(bad["n"], lambda: self._first_bad_line(bad["path"]))
        keys = keys_in(load, shapes)
        longest = load.engine.row(f"select coalesce(max(bytes), 0) as bytes from {shapes}")["bytes"]
        load.engine.drop(shapes)
        if not keys:
            raise load.error(f"{load.source.location} is empty.", NoDataError)
        kinds = kinds_of(signs_in_objects(load, objects, "j", first_rows(longest * _UNPACKED)), keys)
        added = partitions_from_paths(load, self.files, keys)
        # The lines that lack a partition's key must not fail `where` for that.
        folders = {folded(name): sql for name, sql in partitions_from_paths(load, self.files, added).items()}
        filled = {
            key: f"coalesce({dialect.quote(key)}, {folders[folded(key)]})"
            for key in keys
            if folded(key) in folders and is_in_where(load, key)
        }
        kinds |= {key: "quoted" for key in filled if kinds[key] == "json"}

        def rows(doubles: Collection[str]) -> str:
            types = {key: dialect.type_name(type_) for key, type_ in reading_types(kinds, doubles).items()}
            columns = ", ".join(f"{dialect.string(key)}: '{type_}'" for key, type_ in types.items())
            return with_columns(
                load, self._scan("read_json", f", records = true, columns = {{{columns}}}"), added, filled
            )

        untyped: dict[str, Untyped] = kinds | dict.fromkeys(added, "quoted")
        raw = replace(RawTable.of_text(rows([]), untyped), with_doubles=rows)
        if bad["n"]:
            fields = f"unnest({dialect.from_json('j', struct_of(reading_types(kinds)))})"
            good = f"(select {fields}, {FILE} from {objects})"
            raw = RawTable.of_text(with_columns(load, good, added, filled), untyped)
        raw = replace(raw.with_partitions(added), types=raw.types | {FILE: TEXT}, row_bytes=longest)
        return keep_wide(load, raw, f"select * from {raw.rows} t") if len(keys) > WIDE else raw

    def _first_bad_line(self, path: str) -> str:
        file = next(file for file in self.files if file.path == path)
        if self._form_of(file) != "newline_delimited":
            return f"{file.name} holds a value that is not a JSON object"
        with open_text(self.load, file) as text:
            for number, line in enumerate(lines_of(self.load, file, text), 1):
                try:
                    value = json.loads(line, parse_int=str) if line.strip() else {}
                    # Python lets half of a surrogate pair pass, which the engine does not.
                    json.dumps(value, ensure_ascii=False).encode()
                    if not isinstance(value, dict):
                        return f"{file.name}, line {number} is not a JSON object"
                except (ValueError, RecursionError):
                    return f"{file.name}, line {number} is cut short or is not JSON"
        return f"{file.name} has a line that is not JSON"

    def recover(self, error: EngineError) -> NoReturn:
        failure = explain_failure(self.load, self.files, error)
        message = str(error.__cause__)
        file = next((file for file in self.files if f'"{file.path}"' in message), None)
        for sign, problem in {
            "duplicate key": "has one key twice",
            "Malformed JSON": "is cut short or is not JSON",
        }.items():
            if file and sign in message:
                place = message.partition(f'"{file.path}"')[2].partition(":")[0].rpartition(" in ")[2]
                failure = self.load.error(f"{file.name}, {place.replace('record/value', 'record')} {problem}.")
        raise failure from error
