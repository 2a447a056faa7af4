"""Write models with the signatures of the examples' models, so that CI can compile the examples offline.

The one for MiniLM also runs, and has a tokenizer, for the service's tests.

Usage: python stand_ins.py FOLDER
"""

import json
import string
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

INTEGERS = {"input_ids", "attention_mask", "token_type_ids", "sr"}
CACHE = [f"{layer}.{part}" for part in ("key", "value") for layer in range(30)]
SIGNATURES = {
    "minilm": (["input_ids", "attention_mask", "token_type_ids"], ["last_hidden_state"]),
    "resnet50": (["pixel_values"], ["logits"]),
    "silero_vad": (["input", "state", "sr"], ["output", "stateN"]),
    "llama_int4": (
        ["input_ids", "attention_mask", *(f"past_key_values.{name}" for name in CACHE)],
        ["logits", *(f"present.{name}" for name in CACHE)],
    ),
}
TOKENS = ["[PAD]", "[UNK]", *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]


def ports(names: list[str]) -> list[onnx.ValueInfoProto]:
    kinds = (TensorProto.INT64 if name in INTEGERS else TensorProto.FLOAT for name in names)
    return [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, kinds, strict=True)]


def make_embedder(graph: onnx.GraphProto, folder: Path) -> None:
    """Has the graph look up a random vector for each letter."""
    table = np.random.default_rng(0).standard_normal((len(TOKENS), 16), np.float32)
    graph.initializer.append(numpy_helper.from_array(table, "table"))
    graph.node[0].CopyFrom(helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"]))
    pieces: dict[str, object] = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    pieces |= {"max_input_chars_per_word": 100, "vocab": {token: number for number, token in enumerate(TOKENS)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}, "model": pieces}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def main() -> None:
    for model, (inputs, outputs) in SIGNATURES.items():
        nodes = [helper.make_node("Cast", inputs[:1], [output], to=TensorProto.FLOAT) for output in outputs]
        graph = helper.make_graph(nodes, model, ports(inputs), ports(outputs))
        folder = Path(sys.argv[1]) / model
        folder.mkdir(parents=True, exist_ok=True)
        if model == "minilm":
            make_embedder(graph, folder)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "model.onnx")


if __name__ == "__main__":
    main()
