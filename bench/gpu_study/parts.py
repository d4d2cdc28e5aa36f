"""The parts, most important first: which jobs each runs, and how long it may take."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from study.markup import size

# No part runs longer than this, whatever time those before it have left over.
LONGEST_PART_S = 570
LONGEST_TEST_S = 100
FIRST_NCCL_BYTES = 10**9
NCCL_ENGINES = ["nccl", "nccl-tuned"]
TESTS = Path("tests/system")
NCCL_TESTS = TESTS / "test_nccl.py"
PYTHON_TESTS = TESTS / "test_python.py"


@dataclass(frozen=True)
class Settings:
    build: Path
    scratch: Path
    folder: Path
    commit: str
    size_bytes: int
    simulated: bool
    match: str | None
    time_limit_s: float | None


@dataclass(frozen=True)
class Job:
    subject: str
    program: str
    """ "thorring", "kernels" or "pytest"."""
    words: list[str]
    needs: str = ""
    """The subject of an earlier job, without whose success this one is not worth its time."""


@dataclass(frozen=True)
class Part:
    limit_s: float
    plan: Callable[[Settings], list[Job]]


def pytest_job(settings: Settings, subject: str, words: list[str], *matches: str) -> Job:
    expression = " and ".join(f"({each})" for each in (*matches, settings.match) if each)
    flags = ["-vv", "--color=no", "--tb=short", "--all", f"--basetemp={settings.scratch / 'tests'}"]
    flags += ["-p", "pytest_timeout", f"--timeout={LONGEST_TEST_S}", "-k", expression]
    return Job(subject, "pytest", flags + words)


def plan_tests(settings: Settings) -> list[Job]:
    # If the kernels or the device are broken, these say so most plainly.
    first = [TESTS / "test_programs.py", TESTS / "test_gpu.py"]
    rest = sorted(set(TESTS.glob("test_*.py")) - {*first, NCCL_TESTS, PYTHON_TESTS})
    # A simulated kernel leaves no trace in a profile.
    match = "not holds_our_kernels" if settings.simulated else ""
    return [pytest_job(settings, "The GPU tests", ["--gpu", *map(str, first + rest)], match)]


def step_subject(way: str, size_bytes: int) -> str:
    return f"Five ranks of {size(size_bytes)}, {way}"


def plan_ring(settings: Settings) -> list[Job]:
    words = ["run", "--device=cuda", "--engine=ring", f"--size={settings.size_bytes}", "--steps=2"]
    return [
        Job(
            step_subject(f"`ring` on `{path}`", settings.size_bytes),
            "thorring",
            [*words, f"--path={path}"],
        )
        for path in ("coherent", "staged", "peer")
    ]


def plan_nccl(settings: Settings) -> list[Job]:
    """NCCL's kernels spin, so ranks that take turns on one GPU may be very slow."""
    first_bytes = min(FIRST_NCCL_BYTES, settings.size_bytes // 2)
    first, whole = [], []
    for engine in NCCL_ENGINES:
        words = ["run", "--device=cuda", f"--engine={engine}", "--steps=1"]
        subject = step_subject(f"`{engine}`", first_bytes)
        first.append(Job(subject, "thorring", [*words, f"--size={first_bytes}"]))
        words += ["--warmup=0", f"--size={settings.size_bytes}"]
        way = f"`{engine}` with no warm-up"
        whole.append(Job(step_subject(way, settings.size_bytes), "thorring", words, subject))
    return first + whole


def plan_drill(settings: Settings) -> list[Job]:
    words = [
        "drill",
        "--device=cuda",
        "--victims=2",
        f"--size={min(settings.size_bytes, 32 << 20)}",
    ]
    words.append("--timeout=1s" if settings.simulated else "--timeout=2s")
    return [
        Job(f"The drill on `{engine}`", "thorring", [*words, f"--engine={engine}"])
        for engine in ["ring", *NCCL_ENGINES]
    ]


def plan_faults(settings: Settings) -> list[Job]:
    return [pytest_job(settings, "NCCL on network namespaces", ["--gpu", str(NCCL_TESTS)])]


def plan_kernels(_settings: Settings) -> list[Job]:
    return [Job("`bench/kernels`", "kernels", [])]


def plan_python(settings: Settings) -> list[Job]:
    """PyTorch cannot use the simulated runtime, so a rehearsal runs the tests on CPU tensors."""
    if settings.simulated:
        return [pytest_job(settings, "Python package, CPU tensors", [str(PYTHON_TESTS)], "[cpu")]
    return [pytest_job(settings, "Python package, CUDA tensors", ["--gpu", str(PYTHON_TESTS)])]


# The limits add up to 25 minutes.
PARTS = {
    "tests": Part(330, plan_tests),
    "ring": Part(210, plan_ring),
    "nccl": Part(290, plan_nccl),
    "drill": Part(250, plan_drill),
    "faults": Part(220, plan_faults),
    "kernels": Part(30, plan_kernels),
    "python": Part(170, plan_python),
}
