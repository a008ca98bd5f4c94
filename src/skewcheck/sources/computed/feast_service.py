"""A Feast feature service: what its registry says, its point-in-time join, and its online store."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra, suggestion
from skewcheck.common.text import duration, listed
from skewcheck.sources.computed.functions import calling

EVENT_TIME = "event_timestamp"
# The join key of a view with no entity.
_NO_ENTITY = "__dummy_id"
# The file store joins each row asked for to all of its entity's history, so a look back asks for no more rows at once
# than this, or than the check did.
MOST_POOLED_ROWS = 5000


@dataclass(frozen=True)
class Feature:
    # As Feast gives it: view__feature.
    full_name: str
    name: str
    # The stored views that it is read or computed from.
    views: frozenset[str]
    is_stored: bool


@dataclass(frozen=True)
class _Lookup:
    """One use of a stored view. A service may use a view twice, under two names and with other columns as its keys."""

    view: str
    # As Feast names the view in a reference to a feature, with any version.
    reference: str
    # The request's column for each of the view's join keys.
    keys: Mapping[str, str]
    # The full name of each feature that is read.
    features: dict[str, str]
    ttl: dt.timedelta | None


class FeastService:
    def __init__(self, repository: str, name: str) -> None:
        if not (Path(repository) / "feature_store.yaml").is_file():
            raise SkewcheckError(f"`feast` names {repository}, which has no feature_store.yaml.")
        self._label = f"Feast's {name}"
        with calling(self._label):
            self._store = import_extra("feast", "feast").FeatureStore(repo_path=repository)
            services = {service.name: service for service in self._store.list_feature_services()}
            stored = [*self._store.list_feature_views(), *self._store.list_stream_feature_views()]
            on_demand = {view.name: view for view in self._store.list_on_demand_feature_views()}
        if name not in services:
            advice = suggestion(name, services) if services else "Run `feast apply` there."
            raise SkewcheckError(f"The registry of {repository} has no feature service {name}. {advice}")
        self._service, views = services[name], {view.name: view for view in stored}
        self._features, self._lookups = list[Feature](), dict[str, _Lookup]()
        self._most_rows = MOST_POOLED_ROWS
        self._on_demand = [on_demand[p.name] for p in self._service.feature_view_projections if p.name in on_demand]
        for projection in self._service.feature_view_projections:
            computed = on_demand.get(projection.name)
            read = list(computed.source_feature_view_projections.values()) if computed else [projection]
            read = [source for source in read if source.name in views]
            for source in read:
                self._add_lookup(source, views[source.name])
            sources = frozenset(source.name for source in read)
            self._features += [
                Feature(f"{projection.name_to_use()}__{field.name}", field.name, sources, not computed)
                for field in projection.features
            ]
        self.join_keys = [column for lookup in self._lookups.values() for column in lookup.keys.values()]
        fields = [name for view in self._on_demand for name in view.get_request_data_schema()]
        # The columns that each request must have: the join keys, and the request data of on-demand views.
        self.inputs = list(dict.fromkeys([*self.join_keys, *fields]))

    def _add_lookup(self, projection: Any, view: Any) -> None:
        name, version = projection.name_to_use(), projection.version_tag
        keys = {
            k.name: projection.join_key_map.get(k.name, k.name) for k in view.entity_columns if k.name != _NO_ENTITY
        }
        reference = view.name if version is None else f"{view.name}@v{version}"
        lookup = self._lookups.setdefault(name, _Lookup(view.name, reference, keys, {}, view.ttl or None))
        lookup.features.update({field.name: f"{name}__{field.name}" for field in projection.features})

    def check_inputs(self, names: Collection[str], holder: str) -> None:
        for name in self.inputs:
            if name not in names:
                raise SkewcheckError(
                    f"{self._label} needs {name}, which {holder} lacks. {suggestion(name, names)} "
                    "If it has another name there, add `rename`."
                )

    def features(self, known: Collection[str] = ()) -> dict[str, Feature]:
        """Returns the features by their bare names, or by view__feature where that is `known` or two share a name."""
        uses = Counter([*self.inputs, *(feature.name for feature in self._features)])
        return {f.full_name if f.full_name in known or uses[f.name] > 1 else f.name: f for f in self._features}

    def historical(self, requests: pl.DataFrame, features: Collection[Feature], is_check: bool) -> pl.DataFrame:
        """Returns these features under their full names, row for row with these `inputs` and `EVENT_TIME`s.

        Feast is asked for one view at a time: its file store drops the requests that share one view's keys and time,
        though they differ in another's.
        """
        rows, names = requests, [feature.full_name for feature in features]
        # An on-demand view may read any stored feature.
        on_demand = [] if all(feature.is_stored for feature in features) else self._on_demand
        if is_check:
            self._most_rows = max(self._most_rows, requests.height)
        for whole in self._lookups.values():
            lookup = replace(
                whole, features={n: full for n, full in whole.features.items() if on_demand or full in names}
            )
            if not lookup.features:
                continue
            found = self._look_up(lookup, requests)
            if is_check and requests.height and not any(found[name].count() for name in lookup.features.values()):
                raise SkewcheckError(_describe_no_row(lookup))
            rows = rows.join(found, on=[*lookup.keys.values(), EVENT_TIME], how="left", maintain_order="left")
        for view in on_demand:
            with calling(f"Feast's {view.name}"):
                computed = pl.DataFrame(view.transform_arrow(rows.to_arrow(), full_feature_names=True))
            rows = rows.with_columns(computed)
        return rows.select(names)

    def _look_up(self, lookup: _Lookup, requests: pl.DataFrame) -> pl.DataFrame:
        """Returns a view's features by key and time."""
        # Feast cannot look up a missing id. Such a request gets no values, as from any left join.
        distinct = requests.select(EVENT_TIME, *lookup.keys.values()).drop_nulls().unique()
        found = [distinct.clear().with_columns(pl.lit(None).alias(name) for name in lookup.features.values())]
        asked = distinct.select(EVENT_TIME, **lookup.keys)
        references = [f"{lookup.reference}:{name}" for name in lookup.features]
        names = {EVENT_TIME: EVENT_TIME, **lookup.keys, **lookup.features}
        for rows in asked.iter_slices(self._most_rows):
            with calling(self._label):
                given = pl.DataFrame(self._store.get_historical_features(rows.to_pandas(), references).to_arrow())
            found.append(given.cast(rows.schema).select(pl.col(old).alias(new) for old, new in names.items()))
        return pl.concat(found, how="vertical_relaxed")

    def online(self, requests: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Returns what the online store holds for each request, with each stored value's time as Feast logs it."""
        rows = [{name: request[name] for name in self.inputs} for request in requests]
        response = self._store.get_online_features(self._service, rows, full_feature_names=True)
        found, columns = response.to_dict(include_event_timestamps=True), {}
        for name, feature in self.features().items():
            columns[name] = found[feature.full_name]
            if feature.is_stored:
                seconds = found[f"{feature.full_name}__ts"]
                columns[f"{name}__timestamp"] = [dt.datetime.fromtimestamp(s, dt.UTC) if s else None for s in seconds]
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _describe_no_row(lookup: _Lookup) -> str:
    within = f", and within its time to live of {duration(lookup.ttl.total_seconds())}" if lookup.ttl else ""
    spelling = f", and spells {listed(list(lookup.keys.values()))} as the log does" if lookup.keys else ""
    return (
        f"No request has a row in Feast's view {lookup.view} at or before its time{within}, so nothing was compared "
        f"with it. Check that its source covers the requests' dates{spelling}."
    )
