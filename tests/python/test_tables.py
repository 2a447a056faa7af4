"""What the crate holds of ONNX's definitions agrees with the `onnx` and `onnxruntime` packages."""

import re
import subprocess
import sys

import onnx
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from conftest import ROOT


def test_the_operator_table_is_fresh():
    dumped = subprocess.run(
        [sys.executable, ROOT / "proto/dump_operators.py"], capture_output=True, check=True, timeout=3600
    )
    assert dumped.stdout.decode().splitlines() == (ROOT / "proto/operators.tsv").read_text().splitlines()


def test_every_field_has_the_number_type_and_label_of_the_official_one():
    scopes, checked = [], 0
    for line in (ROOT / "proto/onnx.proto").read_text().splitlines():
        line = line.split("//")[0].strip()
        if opened := re.fullmatch(r"(message|enum|oneof) (\w+) \{", line):
            kind, name = opened.groups()
            if not scopes:
                scopes.append(getattr(onnx, name).DESCRIPTOR)
            else:
                inner = {"message": scopes[-1].nested_types_by_name, "enum": scopes[-1].enum_types_by_name}
                scopes.append(scopes[-1] if kind == "oneof" else inner[kind][name])
        elif line == "}":
            scopes.pop()
        elif value := re.fullmatch(r"(\w+) = (\d+);", line):
            assert scopes[-1].values_by_name[value[1]].number == int(value[2]), line
        elif scopes and line:
            label, kind, name, number = re.match(r"(optional |repeated )?([\w.]+) (\w+) = (\d+)", line).groups()
            official = scopes[-1].fields_by_name[name]
            named = official.message_type or official.enum_type
            scalar = FieldDescriptorProto.Type.Name(official.type).removeprefix("TYPE_").lower()
            expected = (official.number, official.is_repeated, named.name if named else scalar)
            assert (int(number), label == "repeated ", kind.split(".")[-1]) == expected, line
            checked += 1
    assert checked > 100


def test_every_element_type_has_its_official_id():
    ours = re.findall(r'= (\d+), "(\w+)", "', (ROOT / "src/types.rs").read_text())
    official = {name.lower(): number for name, number in onnx.TensorProto.DataType.items() if number}
    assert {name: int(number) for number, name in ours} == official


def test_graphs_leave_out_only_what_is_a_default():
    omitted = [line.split("\t") for line in (ROOT / "proto/omitted-defaults.tsv").read_text().splitlines()[2:]]
    omitted = {(*row[:3], pair) for row in omitted for pair in row[3].split(";")}
    defaults, standard = set(), set()
    for row in (line.split("\t") for line in (ROOT / "proto/operators.tsv").read_text().splitlines()):
        own = {(*row[:3], re.sub(r":\w+", "", entry, count=1)) for entry in row[6].split(";") if "=" in entry}
        defaults |= own
        standard |= own if row[3] == "onnx" else set()
    assert standard <= omitted <= defaults
