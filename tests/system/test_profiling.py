"""--nsys with the real nsys, read back from its SQLite export."""

import collections
import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from builds import BUILD, built, tool
from support.processes import command_line, eventually
from support.program import Program
from support.testbed import LAPTOP

Event = collections.namedtuple("Event", "name start end payload")
SMALL = ["-n3", "--size=600kB", "--steps=2"]


@pytest.fixture(autouse=True)
def needs_nsys():
    built("tests/libsimcuda.so")
    tool("nsys")


def query(report, statement):
    database = report.with_suffix(".sqlite")
    if not database.exists():
        subprocess.run(
            ["nsys", "export", "-t", "sqlite", "-o", database, report],
            check=True,
            capture_output=True,
        )
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(statement).fetchall()


def events_of(report):
    """Only registered strings have an entry in StringIds."""
    statement = (
        "select value, start, end, uint64Value from NVTX_EVENTS join StringIds on textId = id"
    )
    events = collections.defaultdict(list)
    for event in map(Event._make, query(report, statement + " order by start")):
        events[event.name].append(event)
    return events


def payloads(events):
    return [event.payload for event in events]


def within(inner, outer):
    return all(any(o.start <= i.start and i.end <= o.end for o in outer) for i in inner)


def test_the_timed_steps_of_every_rank_come_back_over_ssh(cpu, testbed, tmp_path):
    folder = tmp_path / "my 'captures'"
    hosts = ["--hosts=thor0,thor1,thor2", "--ssh", testbed.remote_shell()]
    assert cpu.on(testbed, LAPTOP).run(*hosts, *SMALL, "--nsys", folder).results
    assert sorted(os.listdir(folder)) == [f"ring-rank{rank}.nsys-rep" for rank in range(3)]

    report = folder / "ring-rank1.nsys-rep"
    events = events_of(report)
    assert payloads(events["step"]) == [1, 2]
    assert payloads(events["exchange"]) == [0, 2, 1, 0] * 2
    assert sum(payloads(events["send"])) == sum(payloads(events["receive"])) == 2 * 800000
    assert sum(payloads(events["reduce"])) == 2 * 400000
    assert len(events["reduce-scatter"]) == len(events["all-gather"]) == 2 and events["clock"]
    assert within(events["exchange"], events["reduce-scatter"] + events["all-gather"])
    assert within(events["send"] + events["reduce"] + events["all-gather"], events["step"])
    texts = {text for (text,) in query(report, "select text from NVTX_EVENTS")}
    assert {"thorring", "thorring control", "thorring main"} <= texts


@pytest.mark.parametrize("fault", ["hang", "kill", "stop"])
def test_survivors_reports_are_readable_after_a_fault(cpu, tmp_path, fault):
    outcome = cpu.run(*SMALL, "--nsys", tmp_path, f"--fault=2:{fault}@2.1", "--timeout=3s")
    assert outcome.failure["culprit"] == 2
    for rank in range(3 if fault == "hang" else 2):
        events = events_of(tmp_path / f"ring-rank{rank}.nsys-rep")
        marks = [len(events[name]) for name in ["fault", "timeout", "verdict"]]
        assert marks == [rank == 2, fault != "kill", 1]
        assert payloads(events["step"]) == [1, 2]
        assert within(events["exchange"] + events["send"] + events["receive"], events["step"])


def test_nccls_ranges(thor, tmp_path):
    assert thor.run(*SMALL, "--nsys", tmp_path, "--engine=nccl", "--fault=2:abort@2").failure
    events = events_of(tmp_path / "nccl-rank0.nsys-rep")
    assert (payloads(events["nccl step"]), len(events["nccl abort"])) == ([600000] * 2, 1)


def test_a_cuda_capture_with_no_kernels_is_an_error(thor, tmp_path):
    """The simulated GPU runs no kernel that nsys could see."""
    outcome = thor.run(*SMALL, "--nsys", tmp_path, "--engine=ring", "--path=staged")
    outcome.assert_refused(4, "holds no CUDA kernels", "--sudo")
    assert events_of(tmp_path / "ring-rank0.nsys-rep")["copy"]


@pytest.mark.gpu
def test_a_capture_on_a_gpu_holds_our_kernels(tmp_path):
    assert (
        Program(BUILD / "thorring")
        .run(*SMALL, "--nsys", tmp_path, "--engine=ring", "--sudo")
        .results
    )
    names = query(tmp_path / "ring-rank0.nsys-rep", "select value from StringIds")
    assert any("reduce_kernel" in name for (name,) in names)


def test_a_long_capture_is_cut_short(cpu, tmp_path):
    flags = ["-n2", "--size=1MB", "--steps=6", "--late=0=500ms", "--nsys", tmp_path]
    outcome = cpu.given(THORRING_NSYS_SECONDS=1).run(*flags)
    assert outcome.results and "the capture is cut short" in outcome.err
    assert 1 <= len(events_of(tmp_path / "ring-rank1.nsys-rep")["step"]) < 6


def test_no_profiled_rank_outlives_the_launcher(cpu, tmp_path):
    program = Program(shutil.copy(cpu.path, tmp_path), flags=cpu.flags)

    def ranks():
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        return [pid for pid in pids if command_line(pid)[:3] == [program.path, "rank", "--rank"]]

    job = program.start("-n2", "--size=1MB", "--steps=100000", "--late=0=100ms", "--nsys", tmp_path)
    assert "lanes" in job.stderr.readline()
    os.kill(ranks()[0], signal.SIGSTOP)
    job.kill()
    job.finish()
    eventually(lambda: not ranks())
