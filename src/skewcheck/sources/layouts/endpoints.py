"""What hosted endpoints log: a request's payload, which may hold many instances, and its response."""

from dataclasses import replace

from skewcheck.engine.types import INTEGER
from skewcheck.rules.source import Layout
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.json_objects import is_array, is_object, transformed
from skewcheck.sources.layouts.instances import INSTANCE, IS_CSV, json_items, spread_instances
from skewcheck.sources.layouts.reshape import BAD, POSITION, Column, as_json, column_named

_CAPTURED = {"observedContentType": "VARCHAR", "data": "VARCHAR", "encoding": "VARCHAR"}
_REQUEST = {
    "instances": ["JSON"],
    "dataframe_records": ["JSON"],
    "dataframe_split": {"columns": ["VARCHAR"], "data": [["JSON"]]},
    "inputs": "JSON",
}
_PER_INSTANCE = {
    POSITION: Column("_sc_position", INTEGER),
    "prediction": Column("coalesce(try(_sc_prediction::json), to_json(_sc_prediction))", untyped="json"),
}


def is_sagemaker(load: Load, draft: Draft) -> bool:
    return bool(draft.find("captureData") and draft.find("eventMetadata"))


def is_vertex(load: Load, draft: Draft) -> bool:
    return bool(draft.find("request_payload") and draft.find("logging_time"))


def is_databricks(load: Load, draft: Draft) -> bool:
    return all(map(draft.find, ("request", "response", "status_code")))


def sagemaker(load: Load, draft: Draft, layout: Layout) -> Draft:
    used = [column_named(load, draft, name, layout.kind) for name in ("captureData", "eventMetadata")]
    capture = transformed(
        load, as_json(load, draft, used[0]), dict.fromkeys(("endpointInput", "endpointOutput"), _CAPTURED)
    )
    names = {"inference_id": "inferenceId", "inference_time": "inferenceTime", "event_id": "eventId"}
    event = transformed(load, as_json(load, draft, used[1]), dict.fromkeys(names.values(), "VARCHAR"))

    def payload(part: str) -> str:
        data = f"_sc_capture.{part}.data"
        is_encoded = f"upper(_sc_capture.{part}.encoding) = 'BASE64'"
        return f"case when {is_encoded} then try(decode(from_base64({data}))) else {data} end"

    def holds(part: str, *words: str) -> str:
        said = f"lower(concat(_sc_capture.{part}.encoding, _sc_capture.{part}.observedContentType))"
        return f"regexp_matches({said}, '{'|'.join(words)}')"

    def split(rows: str) -> str:
        in_lines = ("csv", "jsonl", "ndjson")
        rows = f"(select *, try({capture}) as _sc_capture, try({event}) as _sc_event from {rows} t)"
        rows = (
            f"(select *, {payload('endpointInput')} as _sc_request, {payload('endpointOutput')} as _sc_response, "
            f"{holds('endpointInput', 'csv')} as {IS_CSV}, {holds('endpointInput', *in_lines)} as _sc_request_lines, "
            f"{holds('endpointOutput', *in_lines)} as _sc_response_lines from {rows})"
        )
        return _one_row_each(_parsed(load, rows))

    facts = {name: Column(f"_sc_event.{field}", untyped="string") for name, field in names.items()}
    if FILE in draft.types:
        folder = rf"nullif(regexp_extract({FILE}, '([^/]+)/\d{{4}}/\d\d/\d\d/\d\d/[^/]+$', 1), '')"
        facts["variant"] = Column(folder)
    return spread_instances(load, _all_incidental(draft), split, used, layout.inputs, facts | _PER_INSTANCE)


def vertex(load: Load, draft: Draft, layout: Layout) -> Draft:
    request, response = column_named(load, draft, "request_payload", layout.kind), draft.find("response_payload")

    def texts(name: str | None) -> str:
        if name is None:
            return "null::varchar[]"
        if draft.types[name].kind == "list":
            return f"{load.engine.dialect.quote(name)}::varchar[]"
        return f"try({transformed(load, as_json(load, draft, name), ['VARCHAR'])})"

    def split(rows: str) -> str:
        return _one_row_each(
            f"(select *, {texts(request)} as _sc_instances, {texts(response)} as _sc_predictions, "
            f"null::varchar as _sc_response, false as {IS_CSV} from {rows} t)"
        )

    used = [request, *filter(None, [response])]
    return spread_instances(load, _all_incidental(draft), split, used, layout.inputs, _PER_INSTANCE)


def databricks(load: Load, draft: Draft, layout: Layout) -> Draft:
    request, response = column_named(load, draft, "request", layout.kind), draft.find("response")
    answer = as_json(load, draft, response) if response else "null::varchar"
    status = load.engine.dialect.quote(name) if (name := draft.find("status_code")) else "200"

    def split(rows: str) -> str:
        # A request that failed was never scored.
        rows = (
            f"(select *, {as_json(load, draft, request)} as _sc_request, {answer} as _sc_response, false as {IS_CSV}, "
            f"false as _sc_request_lines, false as _sc_response_lines from {rows} t "
            f"where coalesce(try_cast({status} as integer), 200) between 200 and 299)"
        )
        return _one_row_each(_parsed(load, rows))

    used = [request, *filter(None, [response])]
    return spread_instances(load, _all_incidental(draft), split, used, layout.inputs, _PER_INSTANCE)


def _all_incidental(draft: Draft) -> Draft:
    return replace(draft, incidental=frozenset(draft.types))


def _lines(text: str) -> str:
    # DuckDB's rtrim decodes the whole text, and takes ten times as long.
    return f"string_split(regexp_replace(replace({text}, e'\\r\\n', e'\\n'), '\\n+$', ''), e'\\n')"


def _batch(text: str) -> str:
    """An array of instances, or the array of one instance's values."""
    return rf"case when regexp_matches({text}, '^\s*\[\s*[\[{{\]]') then {json_items(text)} else [{text}::varchar] end"


def _parsed(load: Load, rows: str) -> str:
    """Adds the lists `_sc_instances`, null where the request is in no known form, and `_sc_predictions`."""
    is_json = f"not _sc_request_lines and {is_object('_sc_request')}"
    body = transformed(load, "_sc_request", _REQUEST)
    rows = f"(select *, case when {is_json} then try({body}) end as _sc_body from {rows})"
    by_column = transformed(load, "_sc_body.inputs", "MAP(VARCHAR, JSON[])")
    rows = f"(select *, case when {is_object('_sc_body.inputs')} then try({by_column}) end as _sc_lists from {rows})"
    table, lists = "_sc_body.dataframe_split", "map_values(_sc_lists)"
    lengths = f"[len(_sc_l) for _sc_l in {lists}]"
    across = f"to_json(map(map_keys(_sc_lists), [_sc_l[_sc_i] for _sc_l in {lists}]))::varchar"
    instances = f"""case
        when _sc_request_lines then {_lines("_sc_request")}
        when {is_array("_sc_request")} then {_batch("_sc_request")}
        when _sc_body.instances is not null then _sc_body.instances::varchar[]
        when _sc_body.dataframe_records is not null then _sc_body.dataframe_records::varchar[]
        when {table}.columns is not null then
            [try(to_json(map({table}.columns, _sc_r)))::varchar for _sc_r in {table}.data]
        when {table}.data is not null then [to_json(_sc_r)::varchar for _sc_r in {table}.data]
        when {is_array("_sc_body.inputs")} then {_batch("_sc_body.inputs")}
        when list_count({lengths}) = len({lists}) then
            case when list_min({lengths}) = list_max({lengths})
            then [{across} for _sc_i in range(1, len({lists}[1]) + 1)] end
        when {is_object("_sc_body.inputs")} then [_sc_body.inputs::varchar]
        when _sc_body is not null then [_sc_request] end"""
    answers = transformed(load, "_sc_response", {"predictions": ["JSON"], "outputs": ["JSON"]})
    predictions = f"""case
        when _sc_response_lines and len({_lines("_sc_response")}) = len(_sc_instances) then {_lines("_sc_response")}
        when _sc_response_lines then string_split(trim(_sc_response, e'\\r\\n'), ',')
        when {is_array("_sc_response")} then {json_items("_sc_response")}
        else coalesce(try({answers}).predictions, try({answers}).outputs)::varchar[] end"""
    return f"(select *, {predictions} as _sc_predictions from (select *, {instances} as _sc_instances from {rows}))"


def _one_row_each(rows: str) -> str:
    """A prediction is paired by position, and so only where there is one for each instance."""
    paired = (
        "case when len(_sc_predictions) = len(_sc_instances) then _sc_predictions "
        "when len(_sc_instances) = 1 then [_sc_response] end"
    )
    items = "coalesce(_sc_instances, [null])"
    each = (
        f"select *, unnest({items}) as {INSTANCE}, unnest(range(len({items}))) as _sc_position, "
        f"unnest({paired}) as _sc_prediction from {rows}"
    )
    return f"(select *, {INSTANCE} is null as {BAD} from ({each}))"
