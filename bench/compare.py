"""Measures thorring beside Gloo, Open MPI and iperf3, on five hosts in network namespaces.

The programs take turns, on the same real gradients. The exit status is 1 if a target is missed.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from support.program import output_of
from support.targets import PROGRAM, WORK, conclude, expect
from support.testbed import LAPTOP, Testbed

BENCH = Path(__file__).resolve().parent
WORLD = 5
MIB = 1 << 20


@dataclass(frozen=True)
class Gradient:
    dtype: str
    size: int
    random: bool = False

    def steps(self) -> int:
        return 3 if self.size > MIB else 1000

    def prefix(self) -> str:
        """Writes distilgpt2's gradient at this size, one file a rank, and returns their prefix."""
        prefix = WORK / f"{self.dtype}-{self.size}-{'random' * self.random}"
        dumped = WORK / "distilgpt2"
        if not (dumped / f"rank{WORLD - 1}.safetensors").exists():
            output_of(sys.executable, BENCH / "dump_gradients.py", dumped, "--dtype=f32")
        for rank in range(WORLD):
            if not Path(f"{prefix}{rank}").exists():
                tensors = load_file(dumped / f"rank{rank}.safetensors").values()
                values = torch.cat([tensor.flatten() for tensor in tensors])
                values = values.to(torch.bfloat16 if self.dtype == "bf16" else torch.float32)
                values = values.repeat(self.size // values.nbytes + 1)
                if self.random:
                    values.view(torch.uint8).random_(generator=torch.Generator().manual_seed(rank))
                save_file({"gradient": values[: self.size // values.itemsize]}, f"{prefix}{rank}")
        return str(prefix)


Contender = Callable[[Testbed, Gradient], list[float]]


def run_ours(testbed: Testbed, gradient: Gradient, *flags: str) -> Any:
    command: list[object] = [PROGRAM, "run", "--device=cpu", "--engine=ring", "--json=-"]
    command += testbed.placement()
    command += ["--input", gradient.prefix() + "{rank}", f"--steps={gradient.steps()}", *flags]
    return json.loads(output_of(*testbed.command(LAPTOP, command)))["results"][0]


def ours(*flags: str) -> Contender:
    return lambda testbed, gradient: list(run_ours(testbed, gradient, *flags)["step_s"])


def at_rate(bits_per_second: float) -> Contender:
    return lambda _, gradient: [2 * (WORLD - 1) / WORLD * gradient.size * 8 / bits_per_second]


def gloo(testbed: Testbed, gradient: Gradient) -> list[float]:
    ranks = []
    for rank in range(WORLD):
        variables = [f"RANK={rank}", f"WORLD_SIZE={WORLD}", "GLOO_SOCKET_IFNAME=mgbe0_0"]
        variables += [f"MASTER_ADDR={testbed.management_address(0)}", "MASTER_PORT=29500"]
        variables += ["TORCH_CPP_LOG_LEVEL=ERROR"]
        program = [
            sys.executable,
            BENCH / "peer_gloo.py",
            f"{gradient.prefix()}{rank}",
            gradient.steps(),
        ]
        command = testbed.command(rank, [*variables, "OMP_NUM_THREADS=1", "timeout", 900, *program])
        ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    printed = [rank.communicate()[0] for rank in ranks]
    return [float(line) for line in printed[0].split()]


def open_mpi(testbed: Testbed, gradient: Gradient) -> list[float]:
    output_of("mpicc", "-O2", BENCH / "peer_mpi.c", "-o", WORK / "peer_mpi")
    settings = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "mgbe0_0"}
    settings |= {"oob_tcp_if_include": "rj45", "plm_rsh_agent": str(testbed.remote_shell())}
    settings |= {"plm_rsh_no_tree_spawn": "1", "mpi_yield_when_idle": "1", "rtc": "^hwloc"}
    command: list[object] = ["mpirun", "--allow-run-as-root", "--bind-to", "none"]
    command += [word for pair in settings.items() for word in ("--mca", *pair)]
    command += ["--host", ",".join(testbed.names), WORK / "peer_mpi"]
    command += [gradient.prefix(), gradient.size, gradient.steps()]
    return [float(line) for line in output_of(*testbed.command(LAPTOP, command)).split()]


def iperf3(testbed: Testbed, gradient: Gradient) -> list[float]:
    """Returns how long one stream over one link would take to carry a rank's share of a step."""
    server = testbed.command(1, ["timeout", 60, "iperf3", "--server", "--one-off"])
    with subprocess.Popen(server, stdout=subprocess.DEVNULL):
        testbed.await_listener(1, 5201)
        client = ["iperf3", "--json", "--time=3", "--omit=1", "-c", testbed.lane_address(1, 0)]
        rate = json.loads(output_of(*testbed.command(0, client)))["end"]["sum_received"]
    return [2 * (WORLD - 1) / WORLD * gradient.size * 8 / rate["bits_per_second"]]


def slow_one_host(testbed: Testbed) -> None:
    testbed.shape_lane(2, 0, "250mbit", both_ways=True)


def cap_receiving(testbed: Testbed) -> None:
    for host in range(WORLD):
        testbed.shape_lane(host, 0, "1gbit", both_ways=True)


def vary_lanes(testbed: Testbed) -> None:
    for host in range(WORLD):
        for lane, rate in enumerate(["500mbit", "250mbit", "100mbit"]):
            testbed.shape_lane(host, lane, rate)


@dataclass(frozen=True)
class Case:
    rate: str | None
    gradient: Gradient
    contenders: dict[str, Contender]
    target: float
    """The least ratio of the best rival's time to the first contender's."""
    most: float = math.inf
    rivals: int = 1
    """How many of the contenders after the first count as rivals. The rest are only shown."""
    adjust: Sequence[Callable[[Testbed], None]] = ()
    mesh: bool = False


def one_lane(*flags: str) -> Contender:
    return ours("--lanes=mgbe0_0", *flags)


RING, PACKED, DIRECT = one_lane(), one_lane("--compress=on"), one_lane("--engine=direct")
BF16, F32 = Gradient("bf16", 64 * MIB), Gradient("f32", 64 * MIB)
CHOICE = {"auto": one_lane("--compress=auto", "--warmup=2"), "off": RING, "on": PACKED}
CASES = {
    "wire": Case(
        "1gbit", F32, {"thorring": RING, "iperf3": iperf3, "Gloo": gloo, "Open MPI": open_mpi}, 0.97
    ),
    "lanes": Case("250mbit", BF16, {"four lanes": ours("--lanes=mgbe*"), "one": RING}, 3.8),
    "gloo": Case(None, Gradient("bf16", 256 * MIB), {"thorring": RING, "Gloo": gloo}, 1.4),
    "mpi": Case(None, Gradient("f32", 256 * MIB), {"thorring": RING, "Open MPI": open_mpi}, 2),
    "compressed": Case("1gbit", BF16, {"compressed": PACKED, "Gloo": gloo}, 1.35),
    "choice": Case(None, BF16, CHOICE, 0.9, rivals=2),
    "slow-choice": Case("1gbit", BF16, CHOICE, 0.9, rivals=2),
    "direct": Case("1gbit", BF16, {"direct": DIRECT, "ring": RING}, 0.9, adjust=[cap_receiving]),
    "slow-host": Case(
        "1gbit", BF16, {"direct": DIRECT, "ring": RING}, 1.5, adjust=[cap_receiving, slow_one_host]
    ),
    "uneven": Case(
        None,
        BF16,
        {"thorring": ours("--lanes=mgbe[012]_0"), "their sum": at_rate(850e6)},
        0.9,
        adjust=[vary_lanes],
    ),
    "mesh": Case(
        "250mbit", BF16, {"direct": ours("--engine=direct"), "ring": ours()}, 3.6, mesh=True
    ),
    "star": Case(
        "1gbit",
        BF16,
        {"ring": RING, "star": one_lane("--engine=star")},
        2.25,
        most=2.75,
        adjust=[cap_receiving],
    ),
    "small": Case(
        None, Gradient("f32", 4096), {"auto": one_lane("--engine=auto"), "Open MPI": open_mpi}, 1
    ),
}
SAVINGS = {
    "bytes": (Gradient("bf16", 156 * MIB), 1.4),
    "f32-bytes": (Gradient("f32", 312 * MIB), 1),
    "noise": (Gradient("bf16", 64 * MIB, random=True), 1 / 1.01),
}


def count_bytes(testbed: Testbed, name: str) -> None:
    gradient, target = SAVINGS[name]
    print(f"{name}: {gradient.size // MIB} MiB of {gradient.dtype}, plain bytes over compressed")
    plain, packed = (
        run_ours(testbed, gradient, "--steps=1", "--warmup=0", f"--compress={how}")["ranks"]
        for how in ("off", "on")
    )
    if plain[0]["hash"] != packed[0]["hash"]:
        raise SystemExit("compression has changed the result, which is a bug in thorring")
    sent = [sum(rank["sent_bytes"] for rank in ranks) for ranks in (plain, packed)]
    expect("  ratio", sent[0] / sent[1], target)


def time_case(testbed: Testbed, name: str, rounds: int) -> None:
    case = CASES[name]
    if case.mesh:
        testbed.cable_mesh()
    testbed.shape(case.rate)
    for adjust in case.adjust:
        adjust(testbed)
    size = case.gradient.size
    print(f"{name}: {size / MIB:g} MiB of {case.gradient.dtype}, lanes {case.rate or 'unshaped'}")
    seconds: dict[str, list[float]] = {contender: [] for contender in case.contenders}
    for _ in range(rounds):
        for contender, measure in case.contenders.items():
            seconds[contender] += measure(testbed, case.gradient)
    medians = [statistics.median(times) for times in seconds.values()]
    for (contender, times), median in zip(seconds.items(), medians, strict=True):
        busbw = 2 * (WORLD - 1) / WORLD * size * 8 / median / 1e9
        spread = f"{min(times):.4g} to {max(times):.4g}"
        print(f"  {contender:<11}{median:9.4g} s ({spread})  busbw {busbw:.3f} Gbit/s")
    expect("  ratio", min(medians[1 : 1 + case.rivals]) / medians[0], case.target, case.most)


def run_case(name: str, rounds: int) -> None:
    lanes = 0 if name in CASES and CASES[name].mesh else 4
    with tempfile.TemporaryDirectory() as folder, Testbed(Path(folder), lanes=lanes) as testbed:
        if name in CASES:
            time_case(testbed, name, rounds)
        else:
            count_bytes(testbed, name)


def main() -> None:
    names = [*CASES, *SAVINGS]
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    arguments = parser.parse_args()
    if set(arguments.cases) - set(names) or arguments.rounds < 1:
        parser.error("unknown case, or no rounds")
    for name in arguments.cases or names:
        run_case(name, arguments.rounds)
    conclude()


if __name__ == "__main__":
    main()
