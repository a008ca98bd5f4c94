"""Judging a gauge, for all variants together and for each."""

from collections.abc import Sequence

import polars as pl

from skewcheck.common.text import duration, percent
from skewcheck.compare.comparison import Comparison
from skewcheck.health.breaches import and_others, bulk_of, note_breaches, series_of, when
from skewcheck.health.gauges import Gauge, spelt_seconds
from skewcheck.health.minutes import PERCENTILES, count_amounts, largest_variants, of_variant, percentiles
from skewcheck.health.stretches import bad_stretches, is_beyond
from skewcheck.join.step import NO_VARIANT
from skewcheck.result.health import Breach, HealthCheck


def judge_gauge(comparison: Comparison, gauge: Gauge, counts: pl.DataFrame) -> list[HealthCheck]:
    """`counts` has this gauge's `known` and `bad`. The first check is of all variants together."""
    if not counts["known"].sum():
        return [unanswered(gauge, f"{gauge.column} holds no usable value.")]
    variants = _variants(comparison, gauge, counts)
    checks = [_judge(gauge, variant, of_variant(counts, variant)) for variant in [None, *variants]]
    worth_a_query = gauge.kind == "latency" or any(check.status == "fail" for check in checks)
    if gauge.seconds and worth_a_query and not comparison.rules.for_column(str(gauge.column)).sensitive:
        amounts, own = count_amounts(comparison, gauge), round(gauge.target * 100, 6)
        for check in checks:
            check.percentiles = percentiles(amounts, check.variant, [*PERCENTILES, own])
            told = [f"{p} {spelt_seconds(s)}" for p, s in check.percentiles.items() if p in ("p50", "p99", f"p{own:g}")]
            check.summary += f" Over the whole log: {', '.join(told)}." if told else ""
    return checks


def unanswered(gauge: Gauge, problem: str) -> HealthCheck:
    """A rule that cannot be checked fails, so that a renamed column does not switch it off."""
    check = _new_check(gauge, None)
    check.status, check.summary = "fail", f"{check.title} could not be checked: {problem}"
    return check


def _variants(comparison: Comparison, gauge: Gauge, counts: pl.DataFrame) -> Sequence[str]:
    variants, rules = largest_variants(counts.filter(pl.col("known") > 0)), comparison.rules
    if gauge.kind == "fallback":
        # A log may file its fallback rows under a variant of their own, which is not a model that failed.
        by_name = str(rules.variant).casefold() in str(rules.fallback).casefold()
        scoring = set(counts.filter(pl.col("bad") < pl.col("known"))["variant"])
        variants = [name for name in variants if name in scoring or not (by_name or name == NO_VARIANT)]
    return variants if len(variants) > 1 else []


def _new_check(gauge: Gauge, variant: str | None) -> HealthCheck:
    check = HealthCheck(
        id=gauge.id,
        kind=gauge.kind,
        title=gauge.title,
        column=gauge.column,
        measure=f"share of requests that {gauge.good}",
        threshold=gauge.target,
        for_seconds=gauge.lasting.total_seconds(),
    )
    return check.of_variant(variant)


def _judge(gauge: Gauge, variant: str | None, counts: pl.DataFrame) -> HealthCheck:
    check, allowed = _new_check(gauge, variant), 1 - gauge.target
    all_known, all_bad = float(counts["known"].sum()), float(counts["bad"].sum())
    check.value = round(1 - all_bad / all_known, 9)
    check.summary = f"{check.title}: {percent(check.value)} of requests {gauge.good}."

    def told(good: float, span: str = "") -> str:
        bad = percent(round(1 - good, 9))
        return f"{check.title}: {bad} of requests {gauge.fault}{span}; the limit is {allowed * 100:.6g}%."

    timed = counts.drop_nulls("minute").filter(pl.col("known") > 0)
    if not timed.is_empty():
        minutes, known, bad = (timed[name].to_numpy() for name in ("minute", "known", "bad"))
        check.series = series_of(minutes, known - bad, known)
        if stretches := bad_stretches(minutes, known, bad, allowed, check.for_seconds / 60):
            low, high = bulk_of(minutes, known)
            note_breaches(check, stretches, high - low + 1)
            longest = max(stretches, key=lambda stretch: stretch.minutes)
            span = "throughout" if longest.start <= low and longest.end > high else when(longest)
            check.status, check.summary = "fail", told(longest.value, f" {span}") + and_others(stretches)
        elif is_beyond(all_known, all_bad, allowed) and minutes[-1] - minutes[0] + 1 >= check.for_seconds / 60:
            check.status = "warn"
            check.summary = f"{told(check.value)} It never lasted {duration(check.for_seconds)}."
        if timed["known"].sum() >= all_known / 2:
            return check
    if check.status != "fail" and is_beyond(all_known, all_bad, allowed):
        check.status, check.summary = "fail", told(check.value)
        check.breaches, check.breached_share = [Breach(value=check.value)], 1.0
    return check
