"""The bodies of requests and responses, as lists of instances and of predictions."""

from collections.abc import Callable, Mapping, Sequence

from skewcheck.engine.types import JSON, TEXT, list_of, map_of, struct_of
from skewcheck.sources.layouts.instances import IS_CSV, NAMES, TEXTS
from skewcheck.sources.raw import Load, folded
from skewcheck.sources.types.json_objects import as_json_text, is_array, is_nested, is_object

_TABLE = struct_of({"columns": TEXTS, "data": TEXTS})
_REQUEST = struct_of({"instances": TEXTS, "dataframe_records": TEXTS, "dataframe_split": _TABLE, "inputs": TEXT})
_RESPONSE = struct_of({"predictions": list_of(JSON), "outputs": TEXT})
_TENSORS = list_of(struct_of({"name": TEXT, "datatype": TEXT, "shape": TEXTS, "data": TEXT}))
_TENSOR_SIGN = r'(?s)^\s*\[\s*\{.*"datatype"\s*:\s*"(BOOL|BYTES|U?INT\d+|[BF][FP]\d+)"'
_JSON_SCALAR = r'"(?:[^"\\]|\\.)*"|[^\s,\[\]]+'
# The label that comes first in training data may be left out.
_LIBSVM_LINE = r"^\s*([^\s:]+(\s+|$))?(\d+:[^\s:,]+(\s+|$))*$"
# Every cell starts as a name does.
_MAY_BE_HEADER = r'^\s*"?[\pL_][^,]*(,\s*"?[\pL_][^,]*)*$'
_NUMBERS = r"^[-+.\deE\s]+(,[-+.\deE\s]+)+$"


def with_instances(load: Load, rows: str, inputs: Sequence[str]) -> str:
    """Adds `NAMES`, `IS_CSV` and the list `_sc_instances`, which is null where the request is in no known form.

    The rows have the text `_sc_request`, and `_sc_request_form`, which is json, jsonl, csv or libsvm.
    """
    dialect = load.engine.dialect
    is_json, given, table = "_sc_request_form = 'json'", "_sc_body.inputs", "_sc_body.dataframe_split"
    rows = _adding(
        rows,
        {
            "_sc_body": _when(
                f"{is_json} and {is_object(load, '_sc_request')}", dialect.from_json("_sc_request", _REQUEST)
            ),
            "_sc_lines": _when(f"not {is_json}", _lines(load, "_sc_request")),
        },
    )
    rows = _adding(
        _with_tensors(load, rows, given, "_sc_tensors"),
        {
            "_sc_by_name": _when(is_object(load, given), dialect.from_json(given, map_of(TEXT))),
            "_sc_header": _when("_sc_request_form = 'csv'", _header(load, inputs)),
        },
    )
    lists = dialect.transform("map_values(_sc_by_name)", lambda text: dialect.from_json(text, list_of(JSON)))
    rows = _adding(rows, {"_sc_lists": lists})
    count = dialect.length(dialect.item("_sc_lists", "0"))

    def across(place: str) -> str:
        return as_json_text(dialect.transform("_sc_lists", lambda items: dialect.item(items, place)))

    is_by_column = _has_none(load, "_sc_lists", lambda items: f"{items} is null")
    are_even = _has_none(load, "_sc_lists", lambda items: f"{dialect.length(items)} <> {count}")
    has_scalars = f"not {is_nested(load, dialect.item('_sc_body.instances', '0'))}"
    as_written = dialect.field(dialect.from_json("_sc_request", struct_of({"instances": TEXT})), "instances")
    below_header = dialect.transform(
        dialect.places(f"{dialect.length('_sc_lines')} - 1"), lambda n: dialect.item("_sc_lines", f"{n} + 1")
    )
    tensor_instances, tensor_names = _from_tensors(load, inputs)
    instances = f"""case
        when _sc_header is not null then {below_header}
        when _sc_request_form = 'libsvm' then {dialect.transform("_sc_lines", lambda x: _from_libsvm(load, x, inputs))}
        when not {is_json} then _sc_lines
        when {is_array(load, "_sc_request")} then {_batch(load, "_sc_request", inputs)}
        when {has_scalars} then {_batch(load, as_written, inputs)}
        when _sc_body.instances is not null then _sc_body.instances
        when _sc_body.dataframe_records is not null then _sc_body.dataframe_records
        when {table}.data is not null then {table}.data
        when _sc_tensors is not null then {tensor_instances}
        when {is_array(load, given)} then {_batch(load, given, inputs)}
        when {is_by_column} then
            {_when(f"{count} is not null and {are_even}", dialect.transform(dialect.places(count), across))}
        when {is_object(load, given)} then {dialect.make_list([given])}
        when _sc_body is not null then {dialect.make_list(["_sc_request"])} end"""
    by_column = _when(is_by_column, "map_keys(_sc_by_name)")
    names = f"coalesce(_sc_header, {tensor_names}, {by_column}, {table}.columns)"
    return _adding(rows, {"_sc_instances": instances, NAMES: names, IS_CSV: "_sc_request_form in ('csv', 'libsvm')"})


def with_predictions(load: Load, rows: str) -> str:
    """Adds the list `_sc_predictions` to rows with `_sc_instances`, `_sc_response` and `_sc_response_form`."""
    dialect, lines = load.engine.dialect, _lines(load, "_sc_response")
    is_json = "_sc_response_form = 'json'"
    answer = _when(f"{is_json} and {is_object(load, '_sc_response')}", dialect.from_json("_sc_response", _RESPONSE))
    rows = _with_tensors(load, _adding(rows, {"_sc_answer": answer}), "_sc_answer.outputs", "_sc_outputs")
    # A classifier answers with its labels and then with their probabilities.
    floats = dialect.keep("_sc_outputs", lambda tensor: f"{tensor}.datatype like 'FP%'")
    scores = dialect.field(f"coalesce({dialect.item(floats, '0')}, {dialect.item('_sc_outputs', '0')})", "items")
    listed = f"""case when {is_array(load, "_sc_response")} then {dialect.from_json("_sc_response", list_of(JSON))}
        else coalesce(_sc_answer.predictions, {dialect.from_json("_sc_answer.outputs", list_of(JSON))}) end"""
    each_line = dialect.transform(lines, lambda x: f"if({dialect.matches(x, _NUMBERS)}, '[' || {x} || ']', {x})")
    predictions = f"""case
        when _sc_outputs is not null then {dialect.transform(scores, lambda row: _as_value(load, row))}
        when {is_json} then {dialect.transform(listed, dialect.json_text)}
        when {dialect.length(lines)} = {dialect.length("_sc_instances")} then {each_line}
        when {dialect.length(lines)} = 1 then split({dialect.item(lines, "0")}, ',') end"""
    return _adding(rows, {"_sc_predictions": predictions})


def _when(condition: str, value: str) -> str:
    return f"case when {condition} then {value} end"


def _adding(rows: str, columns: Mapping[str, str]) -> str:
    return f"(select *, {', '.join(f'{sql} as {name}' for name, sql in columns.items())} from {rows} t)"


def _has_none(load: Load, items: str, like_this: Callable[[str], str]) -> str:
    return f"{load.engine.dialect.length(load.engine.dialect.keep(items, like_this))} = 0"


def _lines(load: Load, text: str) -> str:
    # DuckDB's rtrim decodes the whole text, and takes ten times as long.
    crlf, lf, last = map(load.engine.dialect.string, ("\r\n", "\n", r"\n+\z"))
    return f"split(regexp_replace(replace({text}, {crlf}, {lf}), {last}, ''), {lf})"


def _batch(load: Load, text: str, inputs: Sequence[str]) -> str:
    """Returns SQL for the instances of an array. One of bare values is one instance, unless there is only one input."""
    dialect = load.engine.dialect
    has_instances = "true" if len(inputs) == 1 else dialect.matches(text, r"^\s*\[\s*[\[{\]]")
    return f"case when {has_instances} then {dialect.from_json(text, TEXTS)} else {dialect.make_list([text])} end"


def _header(load: Load, inputs: Sequence[str]) -> str:
    """Returns SQL for the names in the first of `_sc_lines`, or null if it is an instance.

    A header holds nothing but `inputs` or, where there are none, a column that the rules or the other side name.
    """
    dialect, first = load.engine.dialect, load.engine.dialect.item("_sc_lines", "0")
    cells = dialect.transform(f"""split(replace({first}, '"', ''), ',')""", lambda cell: f"trim({cell})")
    known = dialect.make_list(
        map(dialect.string, [folded(name) for name in inputs or [*load.known, *load.renames, ""]])
    )
    found = dialect.length(dialect.keep(cells, lambda cell: f"array_contains({known}, lower({cell}))"))
    is_named = f"{found} = {dialect.length(cells)}" if inputs else f"{found} > 0"
    return _when(dialect.matches(first, _MAY_BE_HEADER), _when(is_named, cells))


def _from_libsvm(load: Load, line: str, inputs: Sequence[str]) -> str:
    """Returns SQL for a line of `index:value` pairs as one of CSV, or null if it is malformed or has a later index."""
    dialect, string = load.engine.dialect, load.engine.dialect.string
    indexes = f"regexp_extract_all({line}, {string(r'([0-9]+):')}, 1)"
    fits = _has_none(load, indexes, lambda index: f"try_cast({index} as double) >= {len(inputs)}")
    patterns = (string(rf"(?:^|\s)0*{n}:(\S+)") for n in range(len(inputs) or 1))
    cells = dialect.make_list(f"regexp_extract({line}, {pattern}, 1)" for pattern in patterns)
    return _when(f"{dialect.matches(line, _LIBSVM_LINE)} and {fits}", dialect.join(cells, ","))


def _with_tensors(load: Load, rows: str, text: str, name: str) -> str:
    """Adds the Open Inference (V2) tensors in `text`, if it has any, as a list called `name`.

    Each has its `name`, `datatype`, and `items`: for each instance, the list of its values as JSON. `items` is null
    where the values do not fill the tensor's shape.
    """
    dialect = load.engine.dialect

    def flat(tensor: str) -> str:
        # The values may be nested as the shape is, or not.
        values = f"regexp_extract_all({tensor}.data, {dialect.string(_JSON_SCALAR)}, 0)"
        height, width = (f"try_cast({dialect.item(f'{tensor}.shape', n)} as bigint)" for n in "01")
        kept = {field: f"{tensor}.{field}" for field in ("name", "datatype")}
        is_flat = f"{dialect.length(f'{tensor}.shape')} <= 2"
        size = _when(is_flat, f"try_cast({height} as double) * coalesce({width}, 1)")
        return dialect.make_struct(kept | {"cells": values, "height": height, "size": size})

    def by_instance(tensor: str) -> str:
        count, height = dialect.length(f"{tensor}.cells"), f"{tensor}.height"
        width = f"cast({count} / {height} as bigint)"

        def row(n: str) -> str:
            return dialect.transform(
                dialect.places(width), lambda m: dialect.item(f"{tensor}.cells", f"{n} * {width} + {m}")
            )

        is_full = f"{count} % {height} = 0 and {count} = coalesce({tensor}.size, {count})"
        items = _when(f"{height} between 1 and {count}", _when(is_full, dialect.transform(dialect.places(height), row)))
        return dialect.make_struct({field: f"{tensor}.{field}" for field in ("name", "datatype")} | {"items": items})

    tensors = _when(dialect.matches(text, _TENSOR_SIGN), dialect.transform(dialect.from_json(text, _TENSORS), flat))
    return _adding(_adding(rows, {f"{name}_flat": tensors}), {name: dialect.transform(f"{name}_flat", by_instance)})


def _as_array(load: Load, values: str) -> str:
    return f"'[' || {load.engine.dialect.join(values, ',')} || ']'"


def _as_value(load: Load, values: str) -> str:
    dialect = load.engine.dialect
    return f"if({dialect.length(values)} = 1, {dialect.item(values, '0')}, {_as_array(load, values)})"


def _from_tensors(load: Load, inputs: Sequence[str]) -> tuple[str, str]:
    """Returns SQL for the instances of `_sc_tensors` and for their names.

    A lone tensor is a matrix whose columns `inputs` names. Otherwise each tensor is the feature of its name.
    """
    dialect = load.engine.dialect
    first = dialect.field(dialect.item("_sc_tensors", "0"), "items")
    count, width = dialect.length(first), dialect.length(dialect.item(first, "0"))
    is_matrix = f"{dialect.length('_sc_tensors')} = 1 and {'true' if inputs else f'{width} > 1'}"
    # With no batch around it, one instance's values stand in a column.
    is_one = f"{width} = 1 and {count} = {len(inputs)}"
    one = _as_array(load, dialect.transform(first, lambda row: dialect.item(row, "0")))

    def across(n: str) -> str:
        values = dialect.transform("_sc_tensors", lambda tensor: _as_value(load, dialect.item(f"{tensor}.items", n)))
        return _as_array(load, values)

    are_even = _has_none(load, "_sc_tensors", lambda t: f"coalesce({dialect.length(f'{t}.items')} <> {count}, true)")
    instances = f"""case
        when {is_matrix} and {is_one} then {dialect.make_list([one])}
        when {is_matrix} then {dialect.transform(first, lambda row: _as_array(load, row))}
        when {are_even} then {dialect.transform(dialect.places(count), across)} end"""
    return instances, _when(f"not ({is_matrix})", dialect.transform("_sc_tensors", lambda tensor: f"{tensor}.name"))
