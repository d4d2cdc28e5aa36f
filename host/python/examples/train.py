"""Fine-tunes a language model with DistributedDataParallel, and thorring for its gradients.

    torchrun --standalone --nproc-per-node=2 train.py

Rank 0 prints each step's loss, and the time since the start.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import thorring


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Fine-tunes a language model under torchrun.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a model name or folder")
    parser.add_argument("--text", type=Path, help="UTF-8 text to train on, or else Python's manual")
    parser.add_argument("--steps", type=int, default=20, help="number of optimiser steps")
    parser.add_argument("--tokens", type=int, default=128, help="tokens per rank per step")
    parser.add_argument("--engine", default="ring", help="thorring's engine")
    parser.add_argument("--compress", default="off", help="off, on or auto")
    parser.add_argument("--lanes", default="auto", help="interface names, globs or addresses")
    parser.add_argument("--gloo", action="store_true", help="reduce the gradients with Gloo")
    return parser.parse_args()


def read_batches(arguments: argparse.Namespace) -> torch.Tensor:
    """Returns this rank's batches, one row of tokens for each."""
    text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(arguments.model)(text, verbose=False).input_ids
    world = distributed.get_world_size()
    if arguments.tokens < 2 or len(tokens) < world * arguments.tokens:
        raise SystemExit(f"--tokens must be from 2 to {len(tokens) // world} for this text")
    rows = torch.tensor(tokens).unfold(0, arguments.tokens, arguments.tokens)
    return rows[distributed.get_rank() :: world]


def train(
    arguments: argparse.Namespace, comm: thorring.Communicator, gloo: bool
) -> Iterator[float]:
    """Yields each step's loss, averaged over the ranks."""
    batches = read_batches(arguments).to(comm.device)
    network = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model = DistributedDataParallel(network.to(comm.device).train(), gradient_as_bucket_view=True)
    if not gloo:
        model.register_comm_hook(comm, thorring.ddp_hook)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for step in range(arguments.steps):
        torch.manual_seed(step * comm.world + comm.rank)  # for dropout
        batch = batches[step % len(batches)].unsqueeze(0)
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield comm.all_reduce(loss.detach().clone(), "avg").item()


def main() -> None:
    arguments = parse_arguments()
    distributed.init_process_group("gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(distributed.get_node_local_rank(0) % torch.cuda.device_count())
    try:
        with thorring.Communicator(
            engine=arguments.engine, compress=arguments.compress, lanes=arguments.lanes
        ) as comm:
            start = time.perf_counter()
            for step, loss in enumerate(train(arguments, comm, arguments.gloo), 1):
                if comm.rank == 0:
                    seconds = time.perf_counter() - start
                    print(f"step {step}  loss {loss:.7f}  at {seconds:.1f} s", flush=True)
    except thorring.Failure as failure:
        raise SystemExit(f"{failure.verdict.kind}: {failure}") from None
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
