"""A relation that writes SQL for only the columns asked of it, so that wide tables plan quickly."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import DataType

# Columns that skewcheck adds start with this.
OWN = "_sc_"
# Hashes of the key, of the request, and of whichever of the two the diagnosis samples by.
ROW, REQUEST, UNIT = f"{OWN}row", f"{OWN}request", f"{OWN}unit"
FALLBACK = f"{OWN}fallback"


def unparsed_of(name: str) -> str:
    """The column that holds, as text, each value that does not fit the type both sides are read in."""
    return f"{OWN}unparsed_{name}"


@dataclass(frozen=True)
class Rows:
    dialect: Dialect
    types: Mapping[str, DataType]
    build: Callable[[list[str]], str]
    # The source, while each row is still one of its rows. A row's `POSITION` in it can then be selected.
    source: str | None = None

    @classmethod
    def reading(cls, dialect: Dialect, relation: str, columns: Mapping[str, tuple[str, DataType]]) -> "Rows":
        """`columns` gives each name's SQL over the relation, and its type."""

        def build(names: list[str]) -> str:
            spelt = ((columns[name][0], dialect.quote(name)) for name in names)
            return f"select {', '.join(sql if sql == to else f'{sql} as {to}' for sql, to in spelt)} from {relation}"

        return cls(dialect, {name: type_ for name, (_, type_) in columns.items()}, build)

    @property
    def names(self) -> list[str]:
        """The user's columns."""
        return [name for name in self.types if not name.startswith(OWN)]

    @property
    def own_names(self) -> list[str]:
        """The columns that skewcheck added, other than those of unparsed text."""
        return [name for name in self.types if name.startswith(OWN) and not name.startswith(unparsed_of(""))]

    def with_unparsed(self, names: Iterable[str]) -> list[str]:
        return [held for name in names for held in (name, unparsed_of(name)) if held in self.types]

    def select(self, names: Iterable[str]) -> str:
        """A query in brackets, to put after FROM or JOIN with an alias."""
        return f"({self.build(list(dict.fromkeys(names)) or [next(iter(self.types))])})"

    def only(self, names: Iterable[str]) -> "Rows":
        return replace(self, types={name: self.types[name] for name in self.with_unparsed(names)})

    def all_present(self, names: Iterable[str]) -> str:
        return " and ".join(f"{self.dialect.quote(name)} is not null" for name in names)

    def where(self, condition: str, needs: Sequence[str]) -> "Rows":
        return self._then(needs, f"where {condition}")

    def having_key_in(self, relation: str, key: Sequence[str]) -> "Rows":
        return self._then(key, f"semi join {relation} k on {self.dialect.same_key(key, 't', 'k')}")

    def lacking_key_in(self, relation: str, key: Sequence[str]) -> "Rows":
        return self._then(key, f"anti join {relation} k on {self.dialect.same_key(key, 't', 'k')}")

    def adding(self, columns: Mapping[str, tuple[str, DataType]], needs: Sequence[str], join: str = "") -> "Rows":
        """New or replaced columns, as SQL over these rows (`t`) and whatever `join` brings."""
        quote = self.dialect.quote

        def build(names: list[str]) -> str:
            if not join and not columns.keys() & names:
                return self.build(names)
            kept = [name for name in names if name not in columns]
            spelt = (f"{columns[n][0]} as {quote(n)}" if n in columns else f"t.{quote(n)}" for n in names)
            return f"select {', '.join(spelt)} from {self.select([*kept, *needs])} t {join}".rstrip()

        types = {**self.types, **{name: type_ for name, (_, type_) in columns.items()}}
        return replace(self, types=types, build=build)

    def plus(self, relation: str) -> "Rows":
        """These rows and those of a relation with the same columns."""

        def build(names: list[str]) -> str:
            return f"{self.build(names)} union all select {self.dialect.names(names)} from {relation}"

        return Rows(self.dialect, self.types, build)

    def kept_in(self, engine: Engine, hint: str) -> "Rows":
        """The same rows, computed now and stored in the engine."""
        table = engine.store(f"select * from {self.select(self.types)} t", hint)
        return Rows.reading(self.dialect, table, {n: (self.dialect.quote(n), type_) for n, type_ in self.types.items()})

    def hashable(self, name: str, value: str | None = None) -> str:
        """The column, or `value` in its place, in a form whose hash differs when it does."""
        value, type_ = value or self.dialect.quote(name), self.types[name]
        if type_.nested:
            return self.dialect.nested_hash(value, type_)
        return f"cast({value} as string)" if type_.wide else value

    def hash_of(self, names: Iterable[str]) -> str:
        return self.dialect.hash(*([self.hashable(name) for name in names] or ["0"]))

    def _then(self, needs: Sequence[str], clause: str) -> "Rows":
        def build(names: list[str]) -> str:
            return f"select {self.dialect.names(names, 't')} from {self.select([*names, *needs])} t {clause}"

        return replace(self, build=build)
