"""A Feast feature service: what its registry says, its point-in-time join, and its online store."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra, suggestion
from skewcheck.common.text import duration, listed
from skewcheck.sources.computed.functions import calling

EVENT_TIME = "event_timestamp"
# The join key of a view with no entity.
_NO_ENTITY = "__dummy_id"


@dataclass(frozen=True)
class Feature:
    # As Feast gives it: view__feature.
    full_name: str
    name: str
    # The stored views that it is read or computed from.
    views: frozenset[str]
    is_stored: bool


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
        self._features, keys, fields = list[Feature](), list[str](), list[str]()
        for projection in self._service.feature_view_projections:
            computed = on_demand.get(projection.name)
            read = list(computed.source_feature_view_projections.values()) if computed else [projection]
            read = [source for source in read if source.name in views]
            keys += [p.join_key_map.get(key.name, key.name) for p in read for key in views[p.name].entity_columns]
            fields += computed.get_request_data_schema() if computed else []
            sources = frozenset(source.name for source in read)
            self._features += [
                Feature(f"{projection.name_to_use()}__{field.name}", field.name, sources, not computed)
                for field in projection.features
            ]
        self.join_keys = [key for key in dict.fromkeys(keys) if key != _NO_ENTITY]
        # The columns that each request must have: the join keys, and the request data of on-demand views.
        self.inputs = list(dict.fromkeys([*self.join_keys, *fields]))
        used = sorted({view for feature in self._features for view in feature.views})
        self.times_to_live: dict[str, dt.timedelta | None] = {view: views[view].ttl or None for view in used}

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

    def historical(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Returns these distinct rows of `inputs` and `EVENT_TIME`, with each feature under its full name."""
        import_extra("pandas", "feast")
        # Feast's file store keeps one row for each entity and moment, so rows that share them go in separate calls.
        turn = pl.int_range(pl.len()).over(*self.join_keys, EVENT_TIME).alias("_sc_turn")
        found = []
        for rows in entities.with_columns(turn).partition_by("_sc_turn", include_key=False):
            with calling(self._label):
                job = self._store.get_historical_features(rows.to_pandas(), self._service, full_feature_names=True)
                found.append(pl.DataFrame(job.to_arrow()))
        wanted = [*entities.columns, *(feature.full_name for feature in self._features)]
        joined = pl.concat([frame.select(wanted) for frame in found], how="vertical_relaxed")
        return joined.cast(entities.schema)

    def check_found(self, found: pl.DataFrame) -> None:
        """Raises if a view gave no request a value. Its features would pass as missing on both sides."""
        for view, ttl in self.times_to_live.items():
            names = [f.full_name for f in self._features if f.is_stored and view in f.views]
            if names and found.height and not any(found[name].count() for name in names):
                within = f", and within its time to live of {duration(ttl.total_seconds())}" if ttl else ""
                raise SkewcheckError(
                    f"No request has a row in Feast's view {view} at or before its time{within}, so nothing was "
                    f"compared with it. Check that its source covers the log's dates, and spells "
                    f"{listed(self.join_keys) or 'its keys'} as the log does."
                )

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
