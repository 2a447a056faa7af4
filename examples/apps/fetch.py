"""Put the model of an example into `models/`. README.md says which Python packages each one needs."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path


def minilm(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for file in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder / Path(file).name)


def resnet50(folder: Path) -> None:
    import torch
    from transformers import ResNetForImageClassification

    network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, folder / "model.onnx", input_names=["pixel_values"], output_names=["logits"])
    (folder / "labels.txt").write_text("".join(f"{label}\n" for _, label in sorted(network.config.id2label.items())))


def silero_vad(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as wheels:
        subprocess.run(
            [sys.executable, "-m", "pip", "download", "--no-deps", "silero-vad==6.2.*"], cwd=wheels, check=True
        )
        with zipfile.ZipFile(next(Path(wheels).glob("*.whl"))) as wheel:
            (folder / "model.onnx").write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))


def llama_int4(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        settings = {
            "--model_name": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "--precision": "int4",
            "--execution_provider": "cpu",
            "--output": folder,
            "--cache_dir": downloads,
            "--extra_options": "hf_token=false",
        }
        flags = [str(word) for setting in settings.items() for word in setting]
        subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *flags], check=True)


def main() -> None:
    fetchers = {fetch.__name__: fetch for fetch in (minilm, resnet50, silero_vad, llama_int4)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=fetchers)
    name = parser.parse_args().model
    folder = Path(__file__).resolve().parent / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    fetchers[name](folder)


if __name__ == "__main__":
    main()
