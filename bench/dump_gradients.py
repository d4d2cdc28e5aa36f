#!/usr/bin/env python3
"""Runs a backward pass of a Hugging Face language model for each rank, and saves the gradients.

Each rank gets different text. A gradient above --shard-size is saved as shards with an index.
"""

import argparse
import json
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--world", type=int, default=5, help="how many ranks there are")
    parser.add_argument("--rank", type=int, help="make this rank's gradient alone")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16", help="of the saved values")
    parser.add_argument("--tokens", type=int, default=512, help="in each rank's batch")
    parser.add_argument("--text", type=Path, help="a UTF-8 file, in place of Python's manual")
    parser.add_argument("--shard-size", type=float, default=5, help="in GB")
    return parser.parse_args()


def save(gradients: dict[str, torch.Tensor], stem: Path, shard_bytes: float) -> Path:
    """Saves a gradient, and returns the path to give to `thorring run --input`."""
    shards: list[dict[str, torch.Tensor]] = [{}]
    used = 0
    for name, gradient in gradients.items():
        if shards[-1] and used + gradient.nbytes > shard_bytes:
            shards.append({})
            used = 0
        shards[-1][name] = gradient
        used += gradient.nbytes
    if len(shards) == 1:
        path = stem.with_suffix(".safetensors")
        save_file(gradients, path, {"format": "pt"})
        return path

    files = {}
    for number, shard in enumerate(shards, 1):
        file = f"{stem.name}-{number:05}-of-{len(shards):05}.safetensors"
        save_file(shard, stem.with_name(file), {"format": "pt"})
        files.update(dict.fromkeys(shard, file))
    total = sum(gradient.nbytes for gradient in gradients.values())
    path = stem.with_suffix(".safetensors.index.json")
    path.write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": files}, indent=2))
    return path


def main() -> None:
    arguments = parse_arguments()
    ranks = range(arguments.world) if arguments.rank is None else [arguments.rank]
    if not ranks or min(ranks) < 0 or arguments.tokens < 2:
        raise SystemExit("--world must be 1 or more, --rank 0 or more, and --tokens 2 or more")
    text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(arguments.model)(text, verbose=False).input_ids
    if len(tokens) < (max(ranks) + 1) * arguments.tokens:
        raise SystemExit(
            f"the text has {len(tokens)} tokens, too few for {arguments.tokens} a rank"
        )

    # Half types halve the memory, but most CPUs compute them very slowly.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = DTYPES[arguments.dtype]
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=dtype if device == "cuda" else torch.float32
    ).to(device)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for rank in ranks:
        first = rank * arguments.tokens
        batch = torch.tensor([tokens[first : first + arguments.tokens]], device=device)
        model.zero_grad()
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        gradients = {
            name: parameter.grad.to("cpu", dtype).contiguous()
            for name, parameter in model.named_parameters()
            if parameter.grad is not None
        }
        path = save(gradients, arguments.folder / f"rank{rank}", arguments.shard_size * 1e9)
        print(f"{path}: {len(gradients)} tensors, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
