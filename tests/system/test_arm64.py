"""The program that cmake/build-arm64 makes, under qemu."""

import subprocess
from dataclasses import replace

import pytest

from support import ROOT

CROSS = ROOT / "build-arm64"
LIBRARIES = CROSS / "root/usr/lib/aarch64-linux-gnu"

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not (CROSS / "thorring").exists(), reason="cmake/build-arm64 has not run"),
]


@pytest.fixture
def arm64(cpu):
    qemu = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={LIBRARIES}")
    return replace(cpu, path=CROSS / "thorring", prefix=qemu)


def hashes(outcome):
    return [rank["hash"] for rank in outcome.results[0]["ranks"]]


def run_one_by_one(programs, rendezvous, flags):
    """A program under qemu cannot start another unless the kernel is set up for that."""
    jobs = [each.rank(rendezvous, rank, 5, *flags) for rank, each in enumerate(programs)]
    first, *others = (hashes(job.finish()) for job in jobs)
    assert others == [first] * 4
    return first


@pytest.mark.parametrize(
    ("dtype", "op"), [("bf16", "sum"), ("f16", "avg"), ("f32", "avg"), ("i32", "max")]
)
def test_five_ranks_give_the_hashes_of_x86(cpu, arm64, rendezvous, dtype, op):
    flags = ["--size=1000004", "--dtype", dtype, "--op", op, "--warmup=0", "--steps=1"]
    assert run_one_by_one([arm64] * 5, rendezvous, flags) == hashes(cpu.run(*flags))


def test_both_processors_in_one_job(cpu, arm64, rendezvous):
    flags = ["--size=1000002", "--op=avg", "--steps=1"]
    programs = [cpu, arm64, arm64, cpu, arm64]
    assert run_one_by_one(programs, rendezvous, flags) == hashes(cpu.run(*flags))


def test_the_cuda_program_holds_code_for_thor_and_asks_for_a_driver(arm64, rendezvous):
    if not (CROSS / "root/nvidia").exists():
        pytest.skip("the arm64 program was built without CUDA 13")
    symbols = subprocess.run(["nm", arm64.path], capture_output=True, text=True).stdout
    assert " cudaLaunchKernel\n" in symbols
    assert b"-arch sm_110" in arm64.path.read_bytes()
    job = arm64.rank(rendezvous, 0, 1, "--example", "--device=cuda")
    job.finish().assert_refused(4, "driver")
