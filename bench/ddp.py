"""Trains distilgpt2 under torchrun with our DDP hook and with Gloo, on hosts in network namespaces.

The two take turns. The exit status is 1 if our hook is slower, or the losses differ by more than
rounding.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download

from support.targets import conclude, expect
from support.testbed import Testbed

RANK = Path(__file__).with_name("ddp_rank.py")
LOSS_PPM = 10
"""Sums in another order round differently, so the losses may differ by this many millionths."""
WARMUP = 2
"""DDP sends one bucket in the first step, and makes the real ones in the second."""


class Step(NamedTuple):
    gloo_loss: float
    gloo_seconds: float
    our_loss: float
    our_seconds: float


def train(testbed: Testbed, flags: list[str]) -> list[Step]:
    variables = ["GLOO_SOCKET_IFNAME=mgbe0_0", "OMP_NUM_THREADS=1", "CUDA_VISIBLE_DEVICES="]
    variables += ["HF_HUB_OFFLINE=1"]
    torchrun = ["timeout", "3600", sys.executable, "-m", "torch.distributed.run"]
    torchrun += [f"--nnodes={len(testbed.names)}", f"--master-addr={testbed.management_address(0)}"]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        hosts = []
        for host in range(len(testbed.names)):
            argv = [*variables, *torchrun, f"--node-rank={host}", RANK, "--lanes=mgbe0_0", *flags]
            process = subprocess.Popen(
                testbed.command(host, argv), stdout=subprocess.PIPE, stderr=log, text=True
            )
            hosts.append(stack.enter_context(process))
            stack.callback(process.terminate)
        printed = hosts[0].communicate()[0]
        if any(process.wait() for process in hosts):
            log.seek(0)
            raise SystemExit(f"training failed:\n{printed}{log.read()}")
    rows = [line.split() for line in printed.splitlines() if line.startswith("step ")]
    return [Step(*map(float, row[1:])) for row in rows]


def report(steps: list[Step]) -> None:
    print(f"step{'Gloo':>22}{'thorring':>22}")
    for number, step in enumerate(steps, 1):
        print("{:4}{:12.7f}{:8.3f} s{:12.7f}{:8.3f} s".format(number, *step))
    errors = [abs(step.our_loss / step.gloo_loss - 1) for step in steps]
    expect("largest relative difference in loss, in millionths", max(errors) * 1e6, most=LOSS_PPM)
    timed = steps[WARMUP:]
    gloo = statistics.median(step.gloo_seconds for step in timed)
    ours = statistics.median(step.our_seconds for step in timed)
    low, ratio, high = statistics.quantiles(step.gloo_seconds / step.our_seconds for step in timed)
    print(f"median step: Gloo {gloo:.3f} s, thorring {ours:.3f} s")
    expect(f"Gloo's time over ours (quartiles {low:.3f}, {high:.3f})", ratio, least=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/ddp", description=__doc__)
    parser.add_argument("--hosts", type=int, default=3, help="each takes about 4 GB")
    parser.add_argument("--rate", default="1gbit", help="of each host's link")
    parser.add_argument("--steps", type=int, default=22)
    parser.add_argument("--tokens", type=int, default=64, help="for each rank in each step")
    parser.add_argument("--compress", default="off", choices=["off", "on", "auto"])
    arguments = parser.parse_args()
    if arguments.hosts < 2 or arguments.steps < WARMUP + 2:
        parser.error(f"it takes two hosts and {WARMUP + 2} steps, or more")

    # The hosts have no route to the hub.
    model = snapshot_download(
        "distilbert/distilgpt2",
        allow_patterns=["config.json", "tokenizer*", "vocab.json", "merges.txt", "*.safetensors"],
    )
    flags = [f"--{name}={getattr(arguments, name)}" for name in ("steps", "tokens", "compress")]
    with (
        tempfile.TemporaryDirectory() as folder,
        Testbed(Path(folder), hosts=arguments.hosts, lanes=1) as testbed,
    ):
        testbed.shape(arguments.rate)
        steps = train(testbed, [f"--model={model}", *flags])
    report(steps)
    conclude()


if __name__ == "__main__":
    main()
