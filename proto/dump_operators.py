"""Print the operator table: the signatures that `onnx` and `onnxruntime` know, without their prose.

Usage: python proto/dump_operators.py > proto/operators.tsv

Columns: domain, name, first opset, origin (`onnx` or `ort`), inputs, outputs, attributes, type parameters.
A formal is `name:type`, then `?` if optional, `*` if variadic, `~` if variadic with mixed types.
An attribute is `name:form`, then `!` if required or `=default`. Lists are separated by `;`.
"""

import os
import re
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when the library loads.

import numpy as np
from onnx import AttributeProto, defs, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

DOMAINS = ("", "ai.onnx.ml", "com.microsoft")


def formal(parameter: Any, origin: str) -> str:
    """One input or output; the two packages spell the same fields differently."""
    if origin == "onnx":
        kind, homogeneous = parameter.type_str, parameter.is_homogeneous
    else:
        kind, homogeneous = parameter.typeStr, parameter.isHomogeneous
    marks = {"Single": "", "Optional": "?", "Variadic": "*" if homogeneous else "~"}
    return f"{parameter.name}:{compact(kind)}{marks[parameter.option.name]}"


def compact(kind: str) -> str:
    return kind.replace(" ", "")


def scalar(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(np.float32(value)) if isinstance(value, float) else str(value)


def attribute(declared: Any) -> str:
    text = f"{declared.name}:{declared.type.name.lower()}"
    default = AttributeProto.FromString(declared._default_value)
    if declared.required:
        return text + "!"
    if default.type == AttributeProto.UNDEFINED:
        return text
    value = helper.get_attribute_value(default)
    return text + "=" + ",".join(scalar(item) for item in (value if isinstance(value, list) else [value]))


def row(schema: Any, origin: str) -> str:
    constraints = (
        f"{constraint.type_param_str}=" + "|".join(sorted({compact(kind) for kind in constraint.allowed_type_strs}))
        for constraint in schema.type_constraints
    )
    columns = [
        schema.domain or "ai.onnx",
        schema.name,
        str(schema.since_version),
        origin,
        ";".join(formal(parameter, origin) for parameter in schema.inputs),
        ";".join(formal(parameter, origin) for parameter in schema.outputs),
        ";".join(attribute(declared) for _, declared in sorted(schema.attributes.items())),
        ";".join(constraints),
    ]
    # Element types stand for their tensors, which halves the table.
    return "\t".join(columns[:4] + [untensor(column) for column in columns[4:]])


def untensor(text: str) -> str:
    return re.sub(r"\btensor\((\w+)\)", r"\1", text)


def main() -> None:
    rows = {}
    for origin, schemas in (("ort", get_all_operator_schema()), ("onnx", defs.get_all_schemas_with_history())):
        for schema in schemas:
            if schema.domain in DOMAINS:
                rows[schema.domain, schema.name, schema.since_version] = row(schema, origin)
    for _, text in sorted(rows.items()):
        print(text)


if __name__ == "__main__":
    main()
