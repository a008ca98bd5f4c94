"""`max_lag`: a served value that was right a moment earlier is not skew."""

from collections.abc import Sequence

from skewcheck.compare.comparison import Comparison
from skewcheck.join.rows import REQUEST, ROW

# Offline is worked out at these shares of the allowed lag: closer together at first, where a healthy stream is.
MOMENTS = [0, 1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, *(eighths / 8 for eighths in range(1, 9))]


def find_excused(comparison: Comparison, names: Sequence[str]) -> dict[str, str]:
    allowed = {name: lag.total_seconds() for name in names if (lag := comparison.rules.for_column(name).max_lag)}
    for seconds in sorted(set(allowed.values())):
        _excuse(comparison, [name for name in allowed if allowed[name] == seconds], seconds)
    return {}


def _excuse(comparison: Comparison, names: list[str], seconds: float) -> None:
    engine, dialect = comparison.engine, comparison.engine.dialect
    any_wrong = " or ".join(f"not {comparison.same(name)}" for name in names)
    requests = engine.store(
        f"select distinct s.{REQUEST} from {comparison.pairs([REQUEST, *names])} where {any_wrong}", "lagging"
    )
    if not engine.count(requests):
        return
    serving = comparison.serving.matched.having_key_in(requests, [REQUEST])
    looks = []
    for moment, share in enumerate(MOMENTS):
        pairs, offline = comparison.pairs_at_lag(serving, [ROW, *names], seconds * share)
        columns = [f"s.{ROW}", f"{moment} as moment"]
        for index, name in enumerate(names):
            column, ordered = dialect.quote(name), offline.types[name].ordered
            columns.append(f"cast({comparison.same(name, offline)} as int) as same_{index}")
            side = f"case when s.{column} > o.{column} then 1 when s.{column} < o.{column} then -1 end"
            columns.append(f"{side if ordered else 0} as side_{index}")
        looks.append(f"select {', '.join(columns)} from {pairs}")
    looked = engine.store(" union all ".join(looks), "lags")
    for index, name in enumerate(names):
        # A number that changes faster than the moments passed through the values between them.
        was_right = f"max(same_{index}) = 1 or (min(side_{index}) = -1 and max(side_{index}) = 1)"
        is_wrong = f"max(case when moment = 0 then same_{index} end) = 0"
        comparison.excused[name] = engine.store(
            f"select {ROW} from {looked} group by {ROW} having {is_wrong} and ({was_right})", "excused"
        )
