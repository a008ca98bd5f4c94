"""Both sides from real Feast, with its file and SQLite stores."""

import datetime as dt
from pathlib import Path

import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("feast")]
HOUR = dt.timedelta(hours=1)
NOW = dt.datetime.now(dt.UTC).replace(microsecond=0) - HOUR / 2
USERS, SHOPS = 30, 3


def user_values(user, hours_ago):
    return {"clicks": 1000 * user + 7 * (48 - hours_ago), "spend": user + 1.5 * (48 - hours_ago) ** 2}


def values(user, shop, amount, hours_ago, users_behind=0):
    found = user_values(user, hours_ago + users_behind)
    return found | {"rating": shop + hours_ago / 64, "taxed": amount * 1.25 + shop + hours_ago / 64}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """The view `users` was last materialised six hours ago."""
    import feast
    import pandas as pd
    from feast.on_demand_feature_view import on_demand_feature_view
    from feast.types import Float64, Int64

    folder = tmp_path_factory.mktemp("repo")
    Path(folder, "feature_store.yaml").write_text(
        "{project: shop, provider: local, registry: registry.db, online_store: {type: sqlite, path: online.db}, "
        "offline_store: {type: file}, entity_key_serialization_version: 3}"
    )
    tables = {
        "users": [{"user": u, "at": NOW - h * HOUR, **user_values(u, h)} for u in range(USERS) for h in range(48)],
        "shops": [{"shop": s, "at": NOW - h * HOUR, "rating": s + h / 64} for s in range(SHOPS) for h in range(48)],
    }
    defined, views = [], {}
    for name, rows in tables.items():
        pl.DataFrame(rows).write_parquet(folder / f"{name}.parquet")
        defined.append(entity := feast.Entity(name=name[:-1], value_type=feast.ValueType.INT64))
        fields = [feast.Field(name=n, dtype=Int64 if n == "clicks" else Float64) for n in list(rows[0])[2:]]
        source = feast.FileSource(name=name, path=f"{name}.parquet", timestamp_field="at")
        views[name] = feast.FeatureView(name=name, entities=[entity], schema=fields, source=source, ttl=12 * HOUR)
    order = feast.RequestSource(name="order", schema=[feast.Field(name="amount", dtype=Float64)])

    @on_demand_feature_view(sources=[order, views["shops"]], schema=[feast.Field(name="taxed", dtype=Float64)])
    def tax(inputs: pd.DataFrame) -> pd.DataFrame:
        return (inputs["amount"] * 1.25 + inputs["rating"]).to_frame("taxed")

    rival = views["shops"].with_name("rival").with_join_key_map({"shop": "rival_shop"})
    services = {"risk": [views["shops"], views["users"], tax], "shops": [views["shops"], rival]}
    services = [feast.FeatureService(name=name, features=features) for name, features in services.items()]
    store = feast.FeatureStore(repo_path=str(folder))
    store.apply([*defined, *views.values(), tax, *services])
    store.materialize(NOW - 48 * HOUR, NOW + HOUR / 4, ["shops"])
    store.materialize(NOW - 48 * HOUR, NOW - 5.5 * HOUR, ["users"])
    return str(folder)


def log(users_behind=0):
    """Many requests share a shop and a moment, which Feast's file store would merge."""
    asked = [(n % USERS, n % SHOPS, float(n), n // USERS) for n in range(4 * USERS)]
    return pl.DataFrame(
        {"id": n, "ts": NOW - ago * HOUR, "user": user, "shop": shop, "amount": amount, **values(user, shop, amount, ago, users_behind)}
        for n, (user, shop, amount, ago) in enumerate(asked)
    )  # fmt: skip


def check(repo, served, service="risk", **rules):
    return skewcheck.check(served, {"feast": repo, "service": service}, key="id", time="ts", **rules)


def counts(result):
    return {feature.name: (feature.compared, feature.mismatches) for feature in result.features}


def test_stored_and_on_demand_features_match_with_no_entities_named(repo):
    unknown = log().head(2).with_columns(id=pl.Series([-1, -2]), user=pl.Series([None, 999]), clicks=None, spend=None)
    result = check(repo, pl.concat([log(), unknown], how="vertical_relaxed").rename({"rating": "shops__rating"}))
    assert counts(result) == dict.fromkeys(["clicks", "spend", "shops__rating", "taxed"], (122, 0))


def test_a_view_under_two_names(repo):
    served = log().select("id", "ts", "shop", rival_shop=pl.lit(0), shops__rating="rating", rival__rating=pl.col("rating") - pl.col("shop"))  # fmt: skip
    assert counts(check(repo, served, "shops")) == {"shops__rating": (120, 0), "rival__rating": (120, 0)}


def test_a_stalled_view_in_the_online_store_is_one_fault_with_its_lag(repo):
    requests = log().head(USERS).select("id", "user", "shop", "amount")
    side = {"feast": repo, "service": "risk"}
    result = skewcheck.check(side | {"requests": requests}, side, key="id")
    assert counts(result) == {"clicks": (30, 30), "spend": (30, 30), "rating": (30, 0), "taxed": (30, 0)}
    assert [(sorted(fault.features), fault.table) for fault in result.faults] == [(["clicks", "spend"], "users")]
    assert 5.5 * 3600 <= result.feature("spend").causes[0].lag_seconds <= 6.5 * 3600


def test_an_unknown_or_missing_id_fails_no_other_request(repo):
    requests = pl.DataFrame({"id": [1, 2, 3], "user": [1, 999, None], "shop": [1, 1, 1], "amount": [1.0, 2.0, 3.0]})
    side = {"feast": repo, "service": "risk"}
    result = skewcheck.check(side | {"requests": requests}, side, key="id")
    assert (result.replay.failed, result.feature("rating").compared) == (1, 2)


def test_max_lag_excuses_a_view_that_is_an_hour_behind(repo):
    result = check(repo, log(users_behind=1), features={"*": {"max_lag": "90m"}})
    assert (result.status, result.feature("spend").within_lag) == ("pass", 120)


def test_mistakes_are_named(repo):
    with pytest.raises(SkewcheckError, match="Did you mean risk"):
        check(repo, log(), "risks")
    with pytest.raises(SkewcheckError, match="needs amount, which the serving side lacks"):
        check(repo, log().drop("amount"))
    with pytest.raises(SkewcheckError, match=r"view shops .* time to live of 12 hours"):
        check(repo, log().with_columns(pl.col("ts") + 100 * HOUR))
    with pytest.raises(SkewcheckError, match=r"no feature_store\.yaml"):
        check(".", log())
