"""The one type that a column's two sides are compared in, and how each side is read into it."""

from dataclasses import dataclass, replace

from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import BOOLEAN, DOUBLE_HOLDS_INTEGERS_TO, INTEGER, NUMBER, TEXT, TIME, DataType, list_of
from skewcheck.sources.types import parsers

_TIMES = {"date", "local_time", "instant", "time"}
_LOCAL_TIME = DataType("local_time")
_TEXTUAL = {"text", "binary", "other"}
# Each level of lists or maps doubles the time and memory that DuckDB takes to plan a query.
_MOST_LEVELS = 8
_JSON_TEXT = DataType("text", json=True)


def common_type(one: DataType, other: DataType, levels: int = _MOST_LEVELS) -> DataType | None:
    """None where no value of one type could equal a value of the other. Lists below `levels` others are JSON text."""
    if "null" in (one.kind, other.kind):
        known = other if one.kind == "null" else one
        return TEXT if known.kind == "null" else common_type(known, known, levels)
    kinds = {one.kind, other.kind}
    if one.nested or other.nested:
        return _common_nested(one, other, levels) if levels or kinds == {"struct"} else _JSON_TEXT
    if kinds <= _TEXTUAL:
        return TEXT
    if kinds & {"binary", "other"}:
        return None
    if kinds & _TIMES:
        return None if kinds & {"boolean", "duration"} else TIME
    if kinds <= {"boolean", "text"}:
        return BOOLEAN
    if kinds <= {"integer", "boolean"}:
        return replace(INTEGER, wide=one.wide or other.wide)
    return replace(NUMBER, exact=bool(kinds & {"integer", "boolean"}))


def key_type(one: DataType, other: DataType) -> DataType | None:
    """Keys of unlike types meet as text, so that 7 never joins both '7' and '007'."""
    common = common_type(one, other)
    if common is None or common.nested or common.kind == "time":
        return common
    return common if common.kind in ("integer", "boolean") else TEXT


def _common_nested(one: DataType, other: DataType, levels: int) -> DataType | None:
    if "text" in (one.kind, other.kind):
        held = other if one.kind == "text" else one
        return _common_nested(held, _as_text_lists(held), levels) if held.kind == "list" else None
    if {one.kind, other.kind} == {"map", "struct"}:
        map_, struct = (one, other) if one.kind == "map" else (other, one)
        values = {common_type(map_.children[1][1], type_, levels - 1) for _, type_ in struct.children}
        if len(values) > 1 and all(value and value.kind in ("integer", "number") for value in values):
            values = {NUMBER}
        value = values.pop()
        return DataType("map", (("key", TEXT), ("value", value))) if value and not values else None
    if one.kind != other.kind:
        return None
    ours, theirs, nothing = dict(one.children), dict(other.children), DataType("null")
    children = []
    for name in sorted(ours.keys() | theirs.keys()):
        pair, is_key = (ours.get(name, nothing), theirs.get(name, nothing)), (one.kind, name) == ("map", "key")
        if (child := key_type(*pair) if is_key else common_type(*pair, levels - (one.kind != "struct"))) is None:
            return None
        children.append((name, child))
    return DataType(one.kind, tuple(children))


def _as_text_lists(type_: DataType) -> DataType:
    return list_of(_as_text_lists(type_.item)) if type_.kind == "list" else TEXT


def entries_of(map_: DataType) -> DataType:
    """A map is held as a list of its entries in key order, which every engine can compare and hash."""
    return list_of(DataType("struct", map_.children))


@dataclass(frozen=True)
class Reader:
    """Reads one side's columns; its zone-less times are in `zone`."""

    dialect: Dialect
    zone: str

    def value(self, sql: str, own: DataType, common: DataType) -> str:
        """Null where the value is missing (NaN too) or does not fit."""
        if common.nested:
            return self._nested(sql, own, common)
        if own.kind == "null":
            return f"cast(null as {self._sql_type(common)})"
        if common.kind == "time":
            return parsers.as_micros(self.dialect, sql, own, self.zone)
        if common.json:
            text = f"cast({f'to_json({sql})' if own.nested else sql} as string)"
            return f"coalesce({self.dialect.normal_json(text)}, {text})"
        if common.kind == "text":
            return parsers.as_text(self.dialect, sql, own)
        if common.kind == "boolean" and own.kind == "text":
            return parsers.BOOLEAN.read(self.dialect, sql)
        if own.kind == "duration":
            return self.dialect.seconds(sql)
        if common.kind == "number" and own.kind in ("number", "text"):
            number = f"cast({sql} as double)"
            if own.kind == "text":
                number = parsers.as_number(self.dialect, sql, parsers.TRUE_OR_FALSE)
            return f"case when not isnan({number}) then {number} end"
        return sql if common.kind == "boolean" else f"cast({sql} as {self._sql_type(common)})"

    def as_clocks_show(self, micros: str, own: DataType, zone: str) -> str:
        """Returns a time as it is read back once it has been written, with no zone, by the clocks of `zone`.

        When clocks go back, an hour comes twice. A side with no zone cannot say which it means, so either matches.
        """
        if zone == "UTC" or (own.kind == "local_time" and zone == self.zone):
            return micros
        return self.dialect.epoch_micros(self.dialect.local_time(micros, zone), _LOCAL_TIME, zone)

    def unparsed(self, sql: str, own: DataType, common: DataType) -> str | None:
        """The value as text where `value` loses it, else null; None if it never does."""
        lost = self._is_lost(sql, own, common)
        return lost and f"case when {lost} then cast({sql} as string) end"

    def _is_lost(self, sql: str, own: DataType, common: DataType) -> str | None:
        dialect, reasons = self.dialect, []
        if own.kind == "text" and common.kind != "text":
            spells_nan = f" and lower(trim({sql})) not in ('nan', '-nan')" if common.kind == "number" else ""
            reasons.append(f"{sql} is not null and ({self.value(sql, own, common)}) is null{spells_nan}")
            if common.kind == "list":
                sql, own = self._parse_list(sql, common)
        if common.exact and own.kind in ("integer", "decimal", "text"):
            number = f"try_cast({sql} as double)"
            reasons.append(
                f"abs({number}) >= {DOUBLE_HOLDS_INTEGERS_TO} and abs({number}) < 1e38 and "
                f"{dialect.whole(number)} is distinct from try_cast({sql} as {dialect.wide_integer})"
            )
        if common.nested and own.nested:
            sql, own, common = self._as_lists(sql, own, common)
            if own.kind == "struct":
                wanted = dict(common.children)
                lost = (self._is_lost(dialect.field(sql, n), t, wanted[n]) for n, t in own.children)
                reasons += filter(None, lost)
            elif self._is_lost("item", own.item, common.item):
                lost_items = dialect.keep(sql, lambda item: str(self._is_lost(item, own.item, common.item)))
                reasons.append(f"{dialect.length(lost_items)} > 0")
        return " or ".join(f"({reason})" for reason in reasons) or None

    def _sql_type(self, common: DataType) -> str:
        names = {"boolean": "boolean", "number": "double", "text": "string"}
        return self.dialect.wide_integer if common.wide else names.get(common.kind, "bigint")

    def _parse_list(self, sql: str, common: DataType) -> tuple[str, DataType]:
        depth, type_ = 0, common
        while type_.kind == "list":
            depth, type_ = depth + 1, type_.item
        return self.dialect.parse_list(sql, depth), _as_text_lists(common)

    def _as_lists(self, sql: str, own: DataType, common: DataType) -> tuple[str, DataType, DataType]:
        """A map, or a struct that stands for one, as a list of entries; anything else as it is."""
        if common.kind != "map":
            return sql, own, common
        if own.kind == "map":
            return f"map_entries({sql})", entries_of(own), entries_of(common)
        dialect, value = self.dialect, common.children[1][1]
        entries = dialect.make_list(
            dialect.make_struct({"key": dialect.string(n), "value": self.value(dialect.field(sql, n), t, value)})
            for n, t in own.children
        )
        # A reader of JSON gives every row's struct all the keys that any row has.
        present = dialect.keep(entries, lambda entry: f"{dialect.field(entry, 'value')} is not null")
        return f"case when {sql} is not null then {present} end", entries_of(common), entries_of(common)

    def _nested(self, sql: str, own: DataType, common: DataType) -> str:
        dialect, nothing, is_map = self.dialect, DataType("null"), common.kind == "map"
        if own.kind == "null":
            held = entries_of(common) if is_map else common
            parts = {name: self.value(sql, own, type_) for name, type_ in held.children}
            typed = dialect.make_struct(parts) if held.kind == "struct" else dialect.make_list(parts.values())
            return f"case when false then {typed} end"
        if own.kind == "text":
            sql, own = self._parse_list(sql, common)
        sql, own, common = self._as_lists(sql, own, common)
        if common.kind == "struct":
            has = dict(own.children)
            fields = {n: self.value(dialect.field(sql, n), has.get(n, nothing), t) for n, t in common.children}
            return f"case when {sql} is not null then {dialect.make_struct(fields)} end"
        items = dialect.transform(sql, lambda item: self.value(item, own.item, common.item))
        return dialect.sort(items) if is_map else items
