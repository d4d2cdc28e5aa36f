"""Finds the processes of a running job, and waits for them to reach a state."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")


def eventually(condition: Callable[[], Value | None], seconds: float = 20) -> Value:
    """Calls `condition` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
    return value


def command_line(pid: int) -> list[str]:
    """Returns an empty list for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def descendants(pid: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def has_thread(pid: int, name: str) -> bool:
    """May miss the thread while another thread of the process is ending, so call it in a loop."""
    with contextlib.suppress(OSError):
        names = Path(f"/proc/{pid}/task").glob("*/comm")
        return any(found.read_text() == f"{name}\n" for found in names)
    return False


def has_communicator(pid: int) -> bool:
    """A communicator starts its queue's thread once it has connected."""
    return has_thread(pid, "thorring-queue")


def running_ranks(*ancestors: int) -> dict[int, int]:
    """Returns process ids by rank, for the ranks that have made their communicator."""
    ranks = {}
    for pid in (pid for ancestor in ancestors for pid in descendants(ancestor)):
        words = command_line(pid)
        if words[1:3] == ["rank", "--rank"] and has_communicator(pid):
            ranks[int(words[3])] = pid
    return ranks


def await_ranks(world: int, *ancestors: int) -> dict[int, int]:
    return eventually(lambda: ranks if len(ranks := running_ranks(*ancestors)) == world else None)


def await_communicators(jobs: Sequence[subprocess.Popen[str]]) -> None:
    """Waits until the ranks have connected, and then long enough for a step to begin."""
    eventually(lambda: all(has_communicator(job.pid) for job in jobs))
    time.sleep(0.3)
