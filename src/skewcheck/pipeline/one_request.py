"""One request of a finished run, read again: both sides' scores and ranks, and every feature that differs."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed, percent
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.engine.start import start_engine
from skewcheck.engine.types import TEXT, TIME
from skewcheck.join.rows import ROW, Rows, unparsed_of
from skewcheck.join.step import join
from skewcheck.pipeline.investigate import changed_inputs, sensitivity_of
from skewcheck.pipeline.privacy.redact import redact_request
from skewcheck.pipeline.privacy.settings import redact_errors
from skewcheck.pipeline.privacy.taint import tainted_in
from skewcheck.pipeline.stored_rules import check_impact_is_trusted, rules_to_reopen
from skewcheck.result.base import Value, as_value
from skewcheck.result.model import Result
from skewcheck.result.request import DifferingValue, RequestDetail, RequestRow, RowScore
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.sources.types.parsers import as_micros

if TYPE_CHECKING:
    from skewcheck.impact.arrays import Floats, Ints
    from skewcheck.impact.scoring import Models

MOST_ROWS = 10_000


def explain_request(result: Result, id_: Sequence[object], given: Rules | None = None) -> RequestDetail:
    """Returns the request whose first columns, of `impact.group` and then the key, have these values, redacted."""
    if result.join is None:
        raise SkewcheckError("That run paired no rows, so it has no request to show.")
    rules, models, why_unscored = _with_models(result, rules_to_reopen(result, None, given), is_given=bool(given))
    features = [feature.name for feature in result.features if feature.compared and feature.name != result.score_column]
    with redact_errors(rules), start_engine(rules) as engine:
        comparison = compare(join(engine, rules, lambda names: [*features, *(models.inputs(names) if models else ())]))
        private = sensitivity_of(result, rules)
        request, chosen = _find(comparison, id_)
        rows = _read_rows(comparison, chosen)
        if models:
            try:
                rows = _scored(rows, comparison, rules, models, private, chosen)
            except SkewcheckError as error:
                # Its words may quote a cell or a private path.
                why_unscored = str(error) if private.shows_everything else "Scoring failed."
        detail = RequestDetail(
            request=request,
            rows=sorted(rows.values(), key=lambda row: (row.serving.rank or math.inf, row.offline.rank or math.inf)),
            compared=len(comparison.columns.features),
            uncompared=list(comparison.columns.uncompared),
            why_unscored=why_unscored,
            changed_inputs=changed_inputs(result, comparison),
        )
        return redact_request(detail, rules, private.including(tainted_in(comparison, private, chosen, detail)))


def _with_models(result: Result, rules: Rules, is_given: bool) -> "tuple[Rules, Models | None, str | None]":
    """Returns the rules and their models. If those cannot be used: rules for the logged scores alone, and why."""
    if rules.impact is None:
        return rules, None, None
    from skewcheck.impact.scoring import Models, load_models

    try:
        if not is_given:
            check_impact_is_trusted(result)
        if result.replay and result.replay.withheld and (rules.impact.model or rules.impact.models):
            raise SkewcheckError("The replayed values of sensitive features were not saved, and a model may read them.")
        with redact_errors(rules):
            return rules, load_models(rules), None
    except SkewcheckError as error:
        dropped: dict[str, Any] = {"model": None, "models": {}}
        if rules.impact.labels:
            dropped |= {"labels": None, "label": None, "value": None, "gain": {}, "cost": {}}
        plain = rules.model_copy(update={"impact": rules.impact.model_copy(update=dropped)})
        return plain, Models(None, {}), str(error)


def _find(comparison: Comparison, id_: Sequence[object]) -> tuple[dict[str, Value], str]:
    """Returns the id by column, and a table of the `ROW` of each of its rows on either side."""
    engine, rules = comparison.engine, comparison.rules
    columns = list(dict.fromkeys([*(rules.impact.group if rules.impact else []), *comparison.shown_key]))
    if not 0 < len(id_) <= len(columns):
        raise SkewcheckError(f"A request is named by {listed(columns, len(columns))}, or by the first of those.")
    wanted = dict(zip(columns, map(str, id_), strict=False))

    def rows_of(side: Rows) -> str:
        dialect, tests = side.dialect, []
        for name, text in wanted.items():
            column, value = dialect.quote(name), dialect.string(text)
            is_time = side.types[name] == TIME
            tests.append(
                f"{column} = {as_micros(dialect, value, TEXT, 'UTC')}"
                if is_time
                else f"cast({column} as string) = {value}"
            )
        return f"select * from {side.where(' and '.join(tests), list(wanted)).select([ROW])} t"

    sides = [side.unique for side in comparison.sides if wanted.keys() <= side.unique.types.keys()]
    chosen = engine.store(" union ".join(map(rows_of, sides)), "request")
    if not (count := engine.count(chosen)):
        sample = f" It checked a sample of {percent(comparison.share)}." if comparison.share < 1 else ""
        raise SkewcheckError(f"That run compared no row with that {listed(list(wanted))}.{sample}")
    if count > MOST_ROWS:
        rest = listed(columns[len(id_) :])
        raise SkewcheckError(f"{count:,} rows have that {listed(list(wanted))}. Give the value of {rest} too.")
    return dict(wanted), chosen


def _read_rows(comparison: Comparison, chosen: str) -> dict[int, RequestRow]:
    """Returns each row by its `ROW`, in the order of the key."""
    engine, dialect = comparison.engine, comparison.engine.dialect
    differing = [name for name in comparison.columns.features if name in {*comparison.evidence, *comparison.excused}]
    key, cells, tables = comparison.shown_key, [], []
    for side in comparison.sides:
        names = side.unique.with_unparsed(dict.fromkeys([ROW, *key, *comparison.key, *differing]))
        tables.append(engine.store(f"select * from {side.unique.having_key_in(chosen, [ROW]).select(names)} t", "rows"))
        frame = comparison.typed(engine.fetch(f"select * from {tables[-1]} order by {dialect.names(comparison.key)}"))
        cells.append({row[ROW]: row for row in frame.iter_rows(named=True)})
    serving, offline = cells
    # For each feature: 0 if the sides agree, 1 if the lag excuses them, else 2.
    tests = [
        f"case when {comparison.mismatch(name)} then 2 when not {comparison.same(name)} then 1 else 0 end as c{place}"
        for place, name in enumerate(differing)
    ]
    pairs = f"{tables[0]} s join {tables[1]} o on s.{ROW} = o.{ROW}"
    outcomes = {
        row: rest for row, *rest in engine.fetch(f"select {', '.join([f's.{ROW}', *tests])} from {pairs}").rows()
    }

    def value(row: dict[str, Any], name: str) -> Value:
        return as_value(row.get(unparsed_of(name)) if row[name] is None else row[name])

    return {
        row: RequestRow(
            key={name: value(either, name) for name in key},
            only_in=None if row in outcomes else "serving" if row in serving else "offline",
            differences=[
                DifferingValue(
                    feature=name,
                    offline=value(offline[row], name),
                    serving=value(serving[row], name),
                    within_lag=outcome == 1,
                )
                for name, outcome in zip(differing, outcomes.get(row, ()), strict=False)
                if outcome
            ],
        )
        for row, either in (offline | serving).items()
    }


def _scored(
    rows: dict[int, RequestRow],
    comparison: Comparison,
    rules: Rules,
    models: "Models",
    private: Sensitivity,
    chosen: str,
) -> dict[int, RequestRow]:
    from skewcheck.impact.step import score_rows

    assert rules.impact
    found, scores = score_rows(comparison, rules, models, dt.datetime.now(dt.UTC), private, chosen)
    lists = found.request if rules.impact.task == "ranking" else None
    labels = found.text["label"].to_list() if rules.impact.label in found.unreadable else found.label.tolist()
    scored = dict(rows)
    for at, row in enumerate(found.row_hash.tolist()):
        if row in rows:
            sides = {"offline": _row_score(scores.offline, lists, at), "serving": _row_score(scores.serving, lists, at)}
            scored[row] = rows[row].model_copy(update={"label": as_value(labels[at]), **sides})
    return scored


def _row_score(scores: "Floats | None", lists: "Ints | None", at: int) -> RowScore:
    if scores is None or np.isnan(scores[at]).any():
        return RowScore()
    rank = None if lists is None else 1 + int((scores[lists == lists[at]] > scores[at]).sum())
    return RowScore(score=as_value(scores[at].round(4).tolist() if scores.ndim == 2 else float(scores[at])), rank=rank)
