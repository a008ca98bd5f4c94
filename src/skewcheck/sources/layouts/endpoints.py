"""What hosted endpoints log: a request's payload, which may hold many instances, and its response."""

import re
from collections.abc import Callable

from skewcheck.engine.types import INTEGER, JSON, TEXT, struct_of
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.instances import INSTANCE, IS_CSV, NAMES, TEXTS, no_names, spread_instances
from skewcheck.sources.layouts.payloads import with_instances, with_predictions
from skewcheck.sources.layouts.reshape import BAD, POSITION, Column, as_json, column_named
from skewcheck.sources.raw import FILE, Load, RawTable
from skewcheck.sources.types.json_objects import as_json_text

_CAPTURED = struct_of(dict.fromkeys(("observedContentType", "data", "encoding"), TEXT))
_CAPTURE = struct_of(dict.fromkeys(("endpointInput", "endpointOutput"), _CAPTURED))
_EVENT = {"inference_id": "inferenceId", "inference_time": "inferenceTime", "event_id": "eventId"}
_MEDIA_TYPE = r"^[\w.+-]{1,30}/[\w.+-]{1,60}"


def is_sagemaker(load: Load, raw: RawTable) -> bool:
    return bool(raw.find("captureData") and raw.find("eventMetadata"))


def is_vertex(load: Load, raw: RawTable) -> bool:
    return bool(raw.find("request_payload") and raw.find("logging_time"))


def is_databricks(load: Load, raw: RawTable) -> bool:
    return all(map(raw.find, ("request", "response", "status_code")))


def sagemaker(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    dialect = load.engine.dialect
    used = [column_named(load, raw, name, layout.kind) for name in ("captureData", "eventMetadata")]
    capture = dialect.from_json(as_json(load, raw, used[0]), _CAPTURE)
    event = dialect.from_json(as_json(load, raw, used[1]), struct_of(dict.fromkeys(_EVENT.values(), TEXT)))

    def payload(part: str) -> str:
        data = f"_sc_capture.{part}.data"
        return f"if(upper(_sc_capture.{part}.encoding) = 'BASE64', {dialect.from_base64(data)}, {data})"

    def holds(part: str, signs: str) -> str:
        said = f"lower(concat_ws(' ', _sc_capture.{part}.encoding, _sc_capture.{part}.observedContentType))"
        return dialect.matches(said, signs)

    def form(part: str) -> str:
        forms = {"csv": "csv", "libsvm": "libsvm", "jsonl": "jsonl|ndjson"}
        cases = (f"when {holds(part, signs)} then '{name}'" for name, signs in forms.items())
        return f"case {' '.join(cases)} else 'json' end"

    def split(rows: str) -> str:
        rows = f"(select *, {capture} as _sc_capture, {event} as _sc_event from {rows} t)"
        rows = (
            f"(select *, {payload('endpointInput')} as _sc_request, {payload('endpointOutput')} as _sc_response, "
            f"{form('endpointInput')} as _sc_request_form, {form('endpointOutput')} as _sc_response_form from {rows} t)"
        )
        return _one_row_each(load, with_predictions(load, with_instances(load, rows, layout.inputs)))

    def explain(bad_rows: str) -> str | None:
        content_type = (
            f"regexp_extract(_sc_capture.endpointInput.observedContentType, {dialect.string(_MEDIA_TYPE)}, 0)"
        )
        found = load.engine.fetch(f"select distinct lower({content_type}) as name from {bad_rows} t order by 1")
        for name in filter(None, found["name"]):
            if "libsvm" in name:
                return "has a libsvm payload that is malformed, or has an index that `inputs` does not name from 0"
            if not re.search("csv|json", name):
                return f"has a payload of the type {name}, which is not read. CSV, JSON, JSON Lines and libsvm are"
        return None

    facts = {name: Column(f"_sc_event.{field}", untyped="string") for name, field in _EVENT.items()}
    if FILE in raw.types:
        folder = dialect.string(r"([^/]+)/\d{4}/\d\d/\d\d/\d\d/[^/]+$")
        facts["variant"] = Column(f"nullif(regexp_extract({FILE}, {folder}, 1), '')")
    return _spread(load, raw, split, used, layout, facts, explain)


def vertex(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    dialect = load.engine.dialect
    request, response = column_named(load, raw, "request_payload", layout.kind), raw.find("response_payload")

    def texts(name: str | None) -> str:
        if name and raw.types[name] == TEXTS:
            return dialect.quote(name)
        return dialect.from_json(as_json(load, raw, name) if name else "null::string", TEXTS)

    def split(rows: str) -> str:
        return _one_row_each(
            load,
            f"(select *, {texts(request)} as _sc_instances, {texts(response)} as _sc_predictions, "
            f"null::string as _sc_response, false as {IS_CSV}, {no_names(load)} as {NAMES} from {rows} t)",
        )

    return _spread(load, raw, split, [request, *filter(None, [response])], layout, {})


def databricks(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    request, response = column_named(load, raw, "request", layout.kind), raw.find("response")
    answer = as_json(load, raw, response) if response else "null::string"
    status = load.engine.dialect.quote(name) if (name := raw.find("status_code")) else "200"

    def split(rows: str) -> str:
        # A request that failed was never scored.
        rows = (
            f"(select *, {as_json(load, raw, request)} as _sc_request, {answer} as _sc_response, "
            f"'json' as _sc_request_form, 'json' as _sc_response_form from {rows} t "
            f"where coalesce(try_cast({status} as integer), 200) between 200 and 299)"
        )
        return _one_row_each(load, with_predictions(load, with_instances(load, rows, layout.inputs)))

    return _spread(load, raw, split, [request, *filter(None, [response])], layout, {})


def _spread(
    load: Load,
    raw: RawTable,
    split: Callable[[str], str],
    used: list[str],
    layout: Layout,
    facts: dict[str, Column],
    explain: Callable[[str], str | None] | None = None,
) -> RawTable:
    # A prediction that is not JSON, such as a class in a line of CSV, is a string.
    spelt = load.engine.dialect.from_json("_sc_prediction", JSON)
    prediction = f"coalesce({load.engine.dialect.json_text(spelt)}, {as_json_text('cast(_sc_prediction as variant)')})"
    facts |= {POSITION: Column("_sc_position", INTEGER), "prediction": Column(prediction, untyped="json")}
    return spread_instances(load, raw.with_incidental(raw.types), split, used, layout.inputs, facts, explain)


def _one_row_each(load: Load, rows: str) -> str:
    """A prediction is paired by position, and so only where there is one for each instance."""
    dialect = load.engine.dialect
    count = dialect.length("_sc_instances")
    paired = (
        f"case when {dialect.length('_sc_predictions')} = {count} then _sc_predictions "
        f"when {count} = 1 then {dialect.make_list(['_sc_response'])} end"
    )
    # A request that could not be read keeps one row, to be counted.
    lists = {INSTANCE: "_sc_instances", "_sc_position": dialect.places(f"coalesce({count}, 1)")}
    each = dialect.unnest(lists | {"_sc_prediction": paired})
    return f"(select *, {INSTANCE} is null as {BAD} from (select *, {each} from {rows} t) t)"
