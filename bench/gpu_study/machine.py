"""Joining the bundle to what the machine has: its Python, its PyTorch and its NCCL."""

import importlib.metadata
import importlib.util
import os
import platform
import sys
from pathlib import Path

from .bundle import UnavailableError, read_manifest


def add_to_variable(name: str, first: list[Path], last: tuple[Path, ...] = ()) -> None:
    entries = [*first, os.environ.get(name), *last]
    os.environ[name] = ":".join(str(entry) for entry in entries if entry)


def packaged_nccl() -> str:
    """The library in PyTorch's NCCL package. Empty leaves the program to find the system's."""
    try:
        package = importlib.metadata.distribution("nvidia-nccl-cu13")
    except importlib.metadata.PackageNotFoundError:
        return ""
    return str(package.locate_file("nvidia/nccl/lib/libnccl.so.2"))


def simulate(build: Path, view: Path) -> None:
    """Makes `view` a build in which each program for a GPU is its twin on the simulators."""
    (view / "tests").mkdir(parents=True)
    for name in ("thorring", "kernels"):
        (view / name).symlink_to(build / f"tests/{name}-sim")
    for path in build.glob("tests/*"):
        (view / "tests" / path.name).symlink_to(path.with_name(path.name.replace("-gpu", "-sim")))
    os.environ["THORRING_NCCL_LIBRARY"] = str(build / "tests/libsimnccl.so")
    os.environ["SIM_CUDA_POSE"] = "discrete"


def enter(bundle: Path, scratch: Path, simulated: bool) -> Path:
    """Sets the folder and the variables that every job inherits. Returns the build to run."""
    if (built_for := read_manifest(bundle)["machine"]) != platform.machine():
        raise UnavailableError(f"the bundle is for {built_for}, and this is {platform.machine()}")
    os.chdir(bundle)
    build = bundle / "build-test"
    if simulated:
        simulate(build, scratch / "build")
        build = scratch / "build"
    elif not os.environ.get("THORRING_NCCL_LIBRARY"):
        os.environ["THORRING_NCCL_LIBRARY"] = packaged_nccl()
    # torchrun lies beside the Python that has PyTorch, which need not be on the PATH.
    add_to_variable("PATH", [bundle / "tools"], (Path(sys.executable).parent,))
    add_to_variable("LD_LIBRARY_PATH", [bundle / "lib"])
    lacking = [path for path in bundle.glob("modules/*") if not importlib.util.find_spec(path.name)]
    add_to_variable("PYTHONPATH", lacking)
    os.environ.update(
        THORRING_TEST_BUILD=str(build),
        THORRING_TEST_PACKAGE=str(bundle / "package"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONUNBUFFERED="1",
    )
    return build
