"""The builds of the program that the tests run, and the tools that a test may have to skip for."""

import os
import shutil
from pathlib import Path

import pytest

from support import ROOT
from support.program import Program
from support.testbed import SEARCH_PATH

BUILD = Path(os.environ.get("THORRING_TEST_BUILD", ROOT / "build-test"))


def long(*values):
    """Marks one case of a parametrized test as slow, so that only `tests/run --all` runs it."""
    return pytest.param(*values, marks=pytest.mark.long)


def tool(name):
    """Returns the path of a program, or skips the test if the program is not installed."""
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"{name} is not installed")


def built(name, build=BUILD):
    path = build / name
    if not path.exists():
        pytest.skip(f"{build.name}/{name} was not built: it needs the CUDA toolkit and NCCL")
    return path


def simulated(pose, build=BUILD, program="thorring-sim"):
    """`pose` is the GPU that the simulated runtime imitates: "thor", "discrete" or "none"."""
    variables = {"SIM_CUDA_POSE": pose, "SIM_CUDA_DEVICES": "2" if pose == "discrete" else "1"}
    variables["TSAN_OPTIONS"] = f"suppressions='{ROOT}/tests/sim/tsan.supp'"
    # Up to gcc 13, the leak check can misread the thread-local storage of a library that dlopen
    # loaded, such as the simulated NCCL, and then crashes with "Tracer caught signal 11".
    variables["ASAN_OPTIONS"] = "intercept_tls_get_addr=0"
    if pose != "none":
        variables["THORRING_NCCL_LIBRARY"] = str(built("tests/libsimnccl.so", build))
    flags = ("--device", "cpu") if pose == "none" else ()
    return Program(built(f"tests/{program}", build), variables, flags)
