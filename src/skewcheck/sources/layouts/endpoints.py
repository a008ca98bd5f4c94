"""What hosted endpoints log: a request's payload, which may hold many instances, and its response."""

from collections.abc import Callable

from skewcheck.engine.types import INTEGER, JSON, TEXT, list_of, map_of, struct_of
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.instances import INSTANCE, IS_CSV, NAMES, TEXTS, no_names, spread_instances
from skewcheck.sources.layouts.reshape import BAD, POSITION, Column, as_json, column_named
from skewcheck.sources.raw import FILE, Load, RawTable
from skewcheck.sources.types.json_objects import as_json_text, is_array, is_object

_CAPTURED = struct_of(dict.fromkeys(("observedContentType", "data", "encoding"), TEXT))
_CAPTURE = struct_of(dict.fromkeys(("endpointInput", "endpointOutput"), _CAPTURED))
_EVENT = {"inference_id": "inferenceId", "inference_time": "inferenceTime", "event_id": "eventId"}
_TABLE = struct_of({"columns": TEXTS, "data": TEXTS})
_REQUEST = struct_of({"instances": TEXTS, "dataframe_records": TEXTS, "dataframe_split": _TABLE, "inputs": TEXT})
_RESPONSE = struct_of({"predictions": list_of(JSON), "outputs": list_of(JSON)})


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

    def holds(part: str, *words: str) -> str:
        said = f"lower(concat_ws(' ', _sc_capture.{part}.encoding, _sc_capture.{part}.observedContentType))"
        return dialect.matches(said, "|".join(words))

    def split(rows: str) -> str:
        in_lines = ("csv", "jsonl", "ndjson")
        rows = f"(select *, {capture} as _sc_capture, {event} as _sc_event from {rows} t)"
        rows = (
            f"(select *, {payload('endpointInput')} as _sc_request, {payload('endpointOutput')} as _sc_response, "
            f"{holds('endpointInput', 'csv')} as {IS_CSV}, {holds('endpointInput', *in_lines)} as _sc_request_lines, "
            f"{holds('endpointOutput', *in_lines)} as _sc_response_lines from {rows} t)"
        )
        return _one_row_each(load, _parsed(load, rows))

    facts = {name: Column(f"_sc_event.{field}", untyped="string") for name, field in _EVENT.items()}
    if FILE in raw.types:
        folder = dialect.string(r"([^/]+)/\d{4}/\d\d/\d\d/\d\d/[^/]+$")
        facts["variant"] = Column(f"nullif(regexp_extract({FILE}, {folder}, 1), '')")
    return _spread(load, raw, split, used, layout, facts)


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
            f"(select *, {as_json(load, raw, request)} as _sc_request, {answer} as _sc_response, false as {IS_CSV}, "
            f"false as _sc_request_lines, false as _sc_response_lines from {rows} t "
            f"where coalesce(try_cast({status} as integer), 200) between 200 and 299)"
        )
        return _one_row_each(load, _parsed(load, rows))

    return _spread(load, raw, split, [request, *filter(None, [response])], layout, {})


def _spread(
    load: Load, raw: RawTable, split: Callable[[str], str], used: list[str], layout: Layout, facts: dict[str, Column]
) -> RawTable:
    # A prediction that is not JSON, such as a class in a line of CSV, is a string.
    spelt = load.engine.dialect.from_json("_sc_prediction", JSON)
    prediction = f"coalesce({load.engine.dialect.json_text(spelt)}, {as_json_text('cast(_sc_prediction as variant)')})"
    facts |= {POSITION: Column("_sc_position", INTEGER), "prediction": Column(prediction, untyped="json")}
    return spread_instances(load, raw.with_incidental(raw.types), split, used, layout.inputs, facts)


def _lines(load: Load, text: str) -> str:
    # DuckDB's rtrim decodes the whole text, and takes ten times as long.
    crlf, lf, last = map(load.engine.dialect.string, ("\r\n", "\n", r"\n+\z"))
    return f"split(regexp_replace(replace({text}, {crlf}, {lf}), {last}, ''), {lf})"


def _batch(load: Load, text: str) -> str:
    """An array of instances, or the array of one instance's values."""
    dialect = load.engine.dialect
    has_instances = dialect.matches(text, r"^\s*\[\s*[\[{\]]")
    return f"case when {has_instances} then {dialect.from_json(text, TEXTS)} else {dialect.make_list([text])} end"


def _parsed(load: Load, rows: str) -> str:
    """Adds `NAMES` and the lists `_sc_instances`, null where the request is in no known form, and `_sc_predictions`."""
    dialect = load.engine.dialect
    is_json = f"not _sc_request_lines and {is_object(load, '_sc_request')}"
    body = f"case when {is_json} then {dialect.from_json('_sc_request', _REQUEST)} end"
    inputs, table = "_sc_body.inputs", "_sc_body.dataframe_split"
    by_name = f"case when {is_object(load, inputs)} then {dialect.from_json(inputs, map_of(TEXT))} end"
    lists = dialect.transform("map_values(_sc_by_name)", lambda text: dialect.from_json(text, list_of(JSON)))
    for name, sql in {"_sc_body": body, "_sc_by_name": by_name, "_sc_lists": lists}.items():
        rows = f"(select *, {sql} as {name} from {rows} t)"
    count = dialect.length(dialect.item("_sc_lists", "0"))

    def has_no_list(like_this: Callable[[str], str]) -> str:
        return f"{dialect.length(dialect.keep('_sc_lists', like_this))} = 0"

    def across(place: str) -> str:
        return as_json_text(dialect.transform("_sc_lists", lambda items: dialect.item(items, place)))

    is_by_column = has_no_list(lambda items: f"{items} is null")
    instances = f"""case
        when _sc_request_lines then {_lines(load, "_sc_request")}
        when {is_array(load, "_sc_request")} then {_batch(load, "_sc_request")}
        when _sc_body.instances is not null then _sc_body.instances
        when _sc_body.dataframe_records is not null then _sc_body.dataframe_records
        when {table}.data is not null then {table}.data
        when {is_array(load, inputs)} then {_batch(load, inputs)}
        when {is_by_column} then
            case when {count} is not null and {has_no_list(lambda items: f"{dialect.length(items)} <> {count}")}
            then {dialect.transform(dialect.places(count), across)} end
        when {is_object(load, inputs)} then {dialect.make_list([inputs])}
        when _sc_body is not null then {dialect.make_list(["_sc_request"])} end"""
    names = f"case when {is_by_column} then map_keys(_sc_by_name) else {table}.columns end"
    rows = f"(select *, {instances} as _sc_instances, {names} as {NAMES} from {rows} t)"
    lines, answers = _lines(load, "_sc_response"), dialect.from_json("_sc_response", _RESPONSE)
    listed = f"""case when {is_array(load, "_sc_response")} then {dialect.from_json("_sc_response", list_of(JSON))}
        else coalesce({dialect.field(answers, "predictions")}, {dialect.field(answers, "outputs")}) end"""
    predictions = f"""case
        when not _sc_response_lines then {dialect.transform(listed, dialect.json_text)}
        when {dialect.length(lines)} = {dialect.length("_sc_instances")} then {lines}
        when {dialect.length(lines)} = 1 then split({dialect.item(lines, "0")}, ',') end"""
    return f"(select *, {predictions} as _sc_predictions from {rows} t)"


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
