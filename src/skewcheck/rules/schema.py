"""The JSON Schema of a rules file, for editors."""

import json

from skewcheck.rules.model import Rules

_SHORT_FORMS = ("Source", "ServingSource", "OfflinePart", "OfflineSource", "Period", "SparkRules")


def rules_schema() -> str:
    schema = Rules.model_json_schema()
    for name in _SHORT_FORMS:
        schema["$defs"][name] = {"anyOf": [{"type": "string"}, schema["$defs"][name]]}
    schema["$defs"]["OfflineSource"]["anyOf"].append({"type": "array", "items": {"$ref": "#/$defs/OfflinePart"}})
    schema["properties"]["extends"] = {"title": "Extends", "type": "string"}
    # Flags can give the two sides.
    del schema["required"]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"
