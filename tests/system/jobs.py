"""Starting the program in its various builds, and reading what it says."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from testbed import SEARCH_PATH

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("THORRING_TEST_BUILD", ROOT / "build-test"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def results(self):
        assert self.status == 0, self.err
        assert self.report["ok"]
        assert all(result["wrong"] == 0 for result in self.report["results"])
        return self.report["results"]

    @property
    def trained(self):
        assert self.status == 0, self.err
        report = self.report
        assert report["ok"] and report["failure"] is None
        assert {rank["params_hash"] for rank in report["ranks"]} == {report["params_hash"]}
        return report

    @property
    def failure(self):
        assert self.status == 3, self.err
        assert not self.report["ok"]
        return self.report["failure"]

    def right_rows(self):
        """A busy machine may make a drill late, but never wrong."""
        rows = self.report["drills"]
        assert {row["outcome"] for row in rows} <= {"ok", "LATE"}, self.err
        assert self.status == (0 if all(row["ok"] for row in rows) else 1), self.err
        return rows

    def assert_refused(self, status, *words):
        assert self.status == status, self.err
        for word in words:
            assert word in self.err


class Job(subprocess.Popen):
    def finish(self, timeout=200):
        try:
            out, err = self.communicate(timeout=timeout)
        finally:
            self.kill()
        assert "Sanitizer" not in err and "runtime error" not in err, err
        assert "simulator: " not in err.replace("simulator: failing", ""), err
        return Outcome(self.returncode, out, err)


@dataclass(frozen=True)
class Program:
    path: Path
    variables: dict = field(default_factory=dict)
    flags: tuple = ()
    prefix: tuple = ()

    def given(self, **variables):
        return replace(self, variables=self.variables | {k: str(v) for k, v in variables.items()})

    def on(self, testbed, host):
        return replace(self, prefix=tuple(testbed.command(host, [])))

    def spawn(self, *argv):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NCCL_")}
        return Job(
            [*self.prefix, self.path, *map(str, argv)],
            env=inherited | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def start(self, *argv):
        return self.spawn("run", *self.flags, *argv)

    def run(self, *argv):
        """With the report on standard output."""
        return self.start("--json", "-", *argv).finish()

    def drill(self, *argv):
        return self.spawn("drill", *self.flags, "--json", "-", *argv).finish()

    def doctor(self, *argv):
        return self.spawn("doctor", *self.flags, "--json", "-", "--size=2MB", *argv).finish()

    def start_training(self, *argv):
        return self.spawn("train", *self.flags, "--json", "-", *argv)

    def train(self, *argv):
        return self.start_training(*argv).finish()

    def rank(self, rendezvous, rank, world, *argv, command="run"):
        program = self if "THORRING_SECRET" in self.variables else self.given(THORRING_SECRET="s")
        where = ["--rendezvous", rendezvous, "--rank", rank, "--world", world]
        return program.spawn(command, *self.flags, "--json", "-", *where, *argv)


def built(name, build=BUILD):
    path = build / name
    if not path.exists():
        pytest.skip(f"{build.name}/{name} was not built: it needs the CUDA toolkit and NCCL")
    return path


def simulated(pose, build=BUILD, program="thorring-sim"):
    variables = {"SIM_CUDA_POSE": pose, "SIM_CUDA_DEVICES": "2" if pose == "discrete" else "1"}
    variables["TSAN_OPTIONS"] = f"suppressions='{ROOT}/tests/sim/tsan.supp'"
    if pose != "none":
        variables["THORRING_NCCL_LIBRARY"] = str(built("tests/libsimnccl.so", build))
    flags = ("--device", "cpu") if pose == "none" else ()
    return Program(built(f"tests/{program}", build), variables, flags)


@contextlib.contextmanager
def reserved_port():
    """Bound but not listening, it keeps the port from other programs and not from rank 0."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def command_line(pid):
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def descendants(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def has_communicator(pid):
    with contextlib.suppress(OSError):
        return any(
            n.read_text() == "thorring-queue\n" for n in Path(f"/proc/{pid}/task").glob("*/comm")
        )
    return False


def running_ranks(*ancestors):
    """Process ids by rank, for the ranks that have made their communicator."""
    ranks = {}
    for pid in (pid for ancestor in ancestors for pid in descendants(ancestor)):
        words = command_line(pid)
        if words[1:3] == ["rank", "--rank"] and has_communicator(pid):
            ranks[int(words[3])] = pid
    return ranks


def await_ranks(world, *ancestors):
    return eventually(lambda: len(ranks := running_ranks(*ancestors)) == world and ranks)


def await_communicators(jobs):
    eventually(lambda: all(has_communicator(job.pid) for job in jobs))
    time.sleep(0.3)


def firewall(testbed, host, hook, *rules):
    if not shutil.which("nft", path=SEARCH_PATH):
        pytest.skip("nft is not installed")
    lines = ["add table ip t", f"add chain ip t {hook} {{ type filter hook {hook} priority 0; }}"]
    lines += [f"add rule ip t {hook} {rule}" for rule in rules]
    subprocess.run(
        testbed.command(host, ["nft", "-f", "-"]), input="\n".join(lines), text=True, check=True
    )
