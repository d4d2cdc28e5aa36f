"""NCCL's aborts, lanes and settings, on the simulators and on a real GPU where there is one."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support.processes import await_ranks, command_line, eventually
from support.testbed import LAPTOP

ON_A_THOR_AND_A_GPU = pytest.mark.parametrize(
    "gpu", ["thor", pytest.param("real", marks=pytest.mark.gpu)], indirect=True
)
BOTH_ENGINES = pytest.mark.parametrize("engine", ["nccl", "nccl-tuned"])
VICTIM = 2
BLACK_HOLE = """
import socket, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("", 53))
print(flush=True)
time.sleep(200)
"""


def start_on_hosts(program, testbed, command, *flags):
    where = testbed.placement()
    return program.on(testbed, LAPTOP).spawn(command, "--json=-", *where, *flags)


def run_on_hosts(program, testbed, *flags):
    return start_on_hosts(program, testbed, "run", "--size=8MB", "--steps=1", *flags).finish()


def await_mid_step(testbed, job):
    """Returns the ranks once the victim has sent 2 MB of a step on slow lanes."""
    ranks = await_ranks(5, job.pid)
    testbed.shape("20mbit")

    def sent():
        return sum(testbed.sent_bytes(VICTIM)[lane] for lane in testbed.lanes)

    before = sent()
    eventually(lambda: sent() > before + 2e6, seconds=60)
    return ranks


def break_victim(testbed, ranks, how):
    """The first lane is the one that NCCL uses at any setting."""
    if how == "frozen":
        os.kill(ranks[VICTIM], signal.SIGSTOP)
    elif how == "unplugged":
        testbed.shell(LAPTOP, f"ip link set port{VICTIM}_0 down")
    else:
        testbed.shell(LAPTOP, f"ip link set port{VICTIM}_0 nomaster")


def shares(rank):
    return [lane["sent_bytes"] / rank["sent_bytes"] for lane in rank["lanes"]]


def rows_of(outcome):
    return [(row["fault"], row["abort_forced"], row["rebuilt"]) for row in outcome.right_rows()]


@ON_A_THOR_AND_A_GPU
@BOTH_ENGINES
@pytest.mark.parametrize("how", ["silent", "frozen"])
def test_every_abort_returns_after_a_fault_in_mid_step(gpu, testbed, engine, how):
    flags = ["--engine", engine, "--size=32MB", "--steps=1000", "--timeout=2s"]
    job = start_on_hosts(gpu, testbed, "run", *flags)
    break_victim(testbed, await_mid_step(testbed, job), how)
    failure = job.finish().failure
    expected = ("unresponsive", VICTIM, None) if how == "frozen" else ("link", None, [2, 3])
    assert (failure["kind"], failure["culprit"], failure["link"]) == expected, failure["message"]
    accounts = failure["accounts"]
    assert [account["abort_hung"] for account in accounts] == [False] * (5 - (how == "frozen"))
    assert engine == "nccl-tuned" or not any(account["abort_forced"] for account in accounts)


@ON_A_THOR_AND_A_GPU
def test_a_host_that_had_nothing_to_send_is_named_when_its_lane_goes_silent(gpu, testbed):
    """The victim's left neighbour is slow, so the victim's own sends have long been delivered."""
    flags = ["--engine=nccl", "--size=32MB", "--steps=1000", "--timeout=2s"]
    job = start_on_hosts(gpu, testbed, "run", *flags)
    ranks = await_mid_step(testbed, job)
    testbed.shape(None, [host for host in range(5) if host != VICTIM - 1])
    testbed.shape("1mbit", [VICTIM - 1])
    time.sleep(0.5)
    break_victim(testbed, ranks, "silent")
    failure = job.finish().failure
    assert failure["link"] == [2, 3], failure["message"]
    assert "lost on the way to rank 2 (thor2), so check its lanes first" in failure["message"]


@ON_A_THOR_AND_A_GPU
@pytest.mark.parametrize("how", ["unplugged", "silent"])
@pytest.mark.long
def test_training_shrinks_past_a_lost_lane(gpu, testbed, how):
    flags = ["--engine=nccl-tuned", "--size=8MB", "--steps=8", "--timeout=2s"]
    testbed.shape("100mbit")
    job = start_on_hosts(gpu, testbed, "train", "--on-failure=shrink", *flags)
    break_victim(testbed, await_mid_step(testbed, job), how)
    testbed.shape(None)
    report = job.finish().trained
    assert [rank["first_rank"] for rank in report["ranks"]] == [0, 1, 3, 4]


@ON_A_THOR_AND_A_GPU
def test_a_dead_name_server_holds_up_no_abort(gpu, testbed, tmp_path):
    settings = tmp_path / "resolv.conf"
    settings.write_text(f"nameserver {testbed.management_address(LAPTOP)}\noptions timeout:30\n")
    for host in range(5):
        testbed.shell(host, f"mount --bind '{settings}' /etc/resolv.conf")
    command = testbed.command(LAPTOP, [sys.executable, "-c", BLACK_HOLE])
    testbed.servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
    assert testbed.servers[-1].stdout.readline()
    flags = ["--engine=nccl-tuned", "--size=2MB", "--timeout=1s", "--victims=2"]
    job = start_on_hosts(gpu, testbed, "drill", *flags, "--faults=kill,stop")
    assert [row["rebuilt"] for row in job.finish().right_rows()] == [True, True]


@ON_A_THOR_AND_A_GPU
def test_the_drill_strikes_in_mid_chunk_and_leaves_nothing(gpu, tmp_path):
    flags = ["--size=2MB", "--timeout=1s", "--engine=nccl-tuned", "--html", tmp_path / "page"]
    faults = ["--fault=3:stop@1", "--fault=1:cut@1.0", "--fault=0:skip@1"]
    job = gpu.spawn("drill", "--json=-", *flags, *faults)
    ranks = await_ranks(5, job.pid)
    outcome = job.finish()
    assert rows_of(outcome) == [("stop", True, True), ("cut", True, True), ("skip", False, True)]
    for text in [outcome.err, (tmp_path / "page").read_text()]:
        assert "In 2 rows ncclCommAbort overran" in text
    assert not any(map(command_line, ranks.values()))


def test_the_smallest_gradient_is_struck_in_mid_chunk_too(thor):
    flags = ["--example", "-n3", "--timeout=1s", "--engine=nccl-tuned", "--fault=1:cut@1"]
    assert rows_of(thor.drill(*flags)) == [("cut", True, True)]


def test_a_hung_abort_fails_its_row_and_the_drill_goes_on(thor):
    flags = ["-n3", "--size=1MB", "--abort-timeout=700ms", "--engine=nccl,ring"]
    outcome = thor.given(SIM_NCCL_FAIL="abort").drill(*flags, "--fault=1:abort@1")
    hung, after = outcome.report["drills"]
    assert (hung["outcome"], hung["ok"], hung["rebuilt"]) == ("HUNG", False, None)
    assert (outcome.status, outcome.report["ok"], after["rebuilt"]) == (1, False, True)
    assert "In 1 row the abort did not return" in outcome.err


def test_faults_strike_where_nccls_sockets_are_unknown(thor):
    flags = ["-n3", "--size=1MB", "--timeout=1s", "--engine=nccl-tuned"]
    outcome = thor.given(SIM_NCCL_PLUGIN=1).drill(*flags, "--victims=1", "--faults=kill,hang")
    assert rows_of(outcome) == [("kill", False, True), ("hang", False, True)]


def test_a_killed_rank_is_judged_from_when_its_connections_can_close(cpu):
    (row,) = cpu.drill("-n3", "--size=300MB", "--warmup=0", "--fault=1:kill@1.0").right_rows()
    assert row["failure"]["teardown_s"] > 0
    assert row["limit_s"] == pytest.approx(row["failure"]["teardown_s"] + 0.1)


@pytest.mark.long
def test_nccl_is_left_alone_for_as_long_as_was_asked(thor, tmp_path):
    """The wait is longer than the launcher would normally allow rank 0 to be silent."""
    flags = ["-n3", "--size=1MB", "--timeout=500ms", "--join-timeout=2s", "--engine=nccl"]
    outcome = thor.drill(*flags, "--fault=1:abort@1", "--nccl-wait=6s", "--html", tmp_path / "page")
    row = outcome.right_rows()[-1]
    assert (row["watchdog"], row["nccl_noticed"], row["given"]) == (False, False, "unresponsive")
    assert row["detect_s"] > 5.5
    for text in [outcome.err, (tmp_path / "page").read_text()]:
        assert "shorter than the 60 s" in text and "NCCL reported no error" in text


@ON_A_THOR_AND_A_GPU
def test_two_cables_carry_half_each(gpu, make_testbed):
    with make_testbed(hosts=3, lanes=0) as testbed:
        testbed.cable_ring(cables=2)
        testbed.route_ring()
        (result,) = run_on_hosts(gpu, testbed, "--engine=nccl-tuned", "--size=32MB").results
    for rank in result["ranks"]:
        assert rank["nccl_variables"]["NCCL_SOCKET_IFNAME"] == "=in,in2"
        assert sorted(shares(rank))[-2:] == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("how", ["unplugged", "silent"])
def test_a_dead_lane_on_a_switch_is_left_out(thor, testbed, how):
    break_victim(testbed, None, how)
    outcome = run_on_hosts(thor, testbed, "--engine=nccl-tuned")
    assert "mgbe0_0 is left out, because rank 2 (thor2) cannot reach it" in outcome.err
    for rank in outcome.results[0]["ranks"]:
        assert [lane["name"] for lane in rank["lanes"]] == testbed.lanes[1:]
        assert shares(rank) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_a_dead_lane_that_the_user_listed_is_refused(thor, testbed):
    break_victim(testbed, None, "unplugged")
    outcome = run_on_hosts(thor.given(NCCL_SOCKET_IFNAME="mgbe"), testbed, "--engine=nccl")
    outcome.assert_refused(4, "rank 2 (thor2) cannot reach mgbe0_0", "in NCCL_SOCKET_IFNAME")


def test_lanes_in_one_subnet_get_a_warning(thor, make_testbed):
    with make_testbed(hosts=2, lanes=2, one_subnet=True) as testbed:
        outcome = run_on_hosts(thor, testbed, "--engine=nccl-tuned")
    assert "NCCL will send everything through one of them" in outcome.err
    assert shares(outcome.results[0]["ranks"][0]) == [1, 0]


def nccl_log(program, path, *flags):
    outcome = program.given(SIM_NCCL_LOG=path).run("-n2", "--steps=1", "--warmup=0", *flags)
    return outcome.results, [line.split(" ", 1)[1] for line in path.read_text().splitlines()]


def test_the_tuned_engine_takes_its_settings_and_reports_them(thor, tmp_path):
    flags = ["--nccl-threads=2", "--nccl-sockets=3", "--nccl-channels=8", "--nccl-buffer=16MiB"]
    program = thor.given(NCCL_NSOCKS_PERTHREAD=7)
    (_, plain, tuned), log = nccl_log(program, tmp_path / "log", "--size=1MB", *flags)
    lanes = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_SOCKET_FAMILY": "AF_INET"}
    assert plain["ranks"][1]["nccl_variables"] == lanes | {"NCCL_NSOCKS_PERTHREAD": "7"}
    settings = {"NCCL_SOCKET_NTHREADS": "2", "NCCL_NSOCKS_PERTHREAD": "3"}
    settings |= {"NCCL_MIN_NCHANNELS": "8", "NCCL_MAX_NCHANNELS": "8", "NCCL_BUFFSIZE": "16777216"}
    assert tuned["ranks"][1]["nccl_variables"] == lanes | settings
    assert all(log.count(f"{name}={value}") == 2 for name, value in settings.items())
    assert plain["nccl_topology"] is None and tuned["nccl_topology"].strip() in log


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--nccl-threads=17"], "from 1 to 16"),
        (["--nccl-threads=16", "--nccl-sockets=8"], "64 sockets"),
        (["--nccl-buffer=4MB"], "power of two"),
        (["--nccl-channels=4", "--engine=nccl"], "needs --engine nccl-tuned"),
    ],
)
def test_settings_that_nccl_would_not_follow(thor, flags, words):
    thor.run("--example", *flags).assert_refused(2, words)


@pytest.mark.parametrize(
    ("pose", "counts"), [("thor", [2**25, 2**18]), ("discrete", [2**25 + 2**18])]
)
def test_a_step_is_sliced_where_kernels_have_a_time_limit(thor, tmp_path, pose, counts):
    flags = ["--engine=nccl", "--size=129MiB", "--dtype=i32"]
    _, log = nccl_log(thor.given(SIM_CUDA_POSE=pose), tmp_path / "log", *flags)
    issued = [int(line.split()[1]) for line in log if line.startswith("ncclAllReduce")]
    probe = 2**20
    assert sorted(issued) == sorted([probe, *counts] * 2)
