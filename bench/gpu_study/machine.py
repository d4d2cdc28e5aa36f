"""Sets up the environment in which a bundle uses the machine's Python, PyTorch and NCCL."""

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
    """The library in PyTorch's NCCL package, or an empty string, which selects the system's."""
    try:
        package = importlib.metadata.distribution("nvidia-nccl-cu13")
    except importlib.metadata.PackageNotFoundError:
        return ""
    return str(package.locate_file("nvidia/nccl/lib/libnccl.so.2"))


def link_simulated_build(build: Path, view: Path) -> None:
    """Fills `view` with links that give the simulated programs the names of the real ones."""
    (view / "tests").mkdir(parents=True)
    for name in ("thorring", "kernels"):
        (view / name).symlink_to(build / f"tests/{name}-sim")
    for path in build.glob("tests/*"):
        (view / "tests" / path.name).symlink_to(path.with_name(path.name.replace("-gpu", "-sim")))
    os.environ["THORRING_NCCL_LIBRARY"] = str(build / "tests/libsimnccl.so")
    os.environ["SIM_CUDA_POSE"] = "discrete"


def set_up(bundle: Path, scratch: Path, simulated: bool) -> Path:
    """Sets the working directory and the variables for every job. Returns the build to run."""
    if (built_for := read_manifest(bundle)["machine"]) != platform.machine():
        raise UnavailableError(f"the bundle is for {built_for}, and this is {platform.machine()}")
    os.chdir(bundle)
    build = bundle / "build-test"
    if simulated:
        link_simulated_build(build, scratch / "build")
        build = scratch / "build"
    elif not os.environ.get("THORRING_NCCL_LIBRARY"):
        os.environ["THORRING_NCCL_LIBRARY"] = packaged_nccl()
    # torchrun is in the same folder as this Python, and that folder may not be on the PATH.
    add_to_variable("PATH", [bundle / "tools"], (Path(sys.executable).parent,))
    add_to_variable("LD_LIBRARY_PATH", [bundle / "lib"])
    missing = [path for path in bundle.glob("modules/*") if not importlib.util.find_spec(path.name)]
    add_to_variable("PYTHONPATH", missing)
    os.environ.update(
        THORRING_TEST_BUILD=str(build),
        THORRING_TEST_PACKAGE=str(bundle / "package"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONUNBUFFERED="1",
    )
    return build
