"""Ranks that mpirun, torchrun, srun or Kubernetes starts form one job."""

import json
import os
from dataclasses import replace

import pytest

from builds import tool

EXAMPLE_SUMS = [15, 65, 115, 165, 215]


def under(program, launcher, *flags):
    tool(launcher)
    return replace(program, prefix=(launcher, *flags)).given(THORRING_SECRET="s")


def mpirun(program):
    return under(program, "mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "5")


def torchrun(program):
    flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=5", "--no-python"]
    return under(program, "torchrun", *flags)


def assert_one_job(report):
    assert report["world"] == 5
    assert [rank["after"] for rank in report["results"][0]["ranks"]] == [EXAMPLE_SUMS] * 5


@pytest.mark.parametrize("launcher", [mpirun, torchrun])
def test_a_real_launcher(cpu, launcher, tmp_path):
    outcome = launcher(cpu).start("--example", "--json", tmp_path / "report.json").finish()
    assert outcome.status == 0, outcome.err
    assert outcome.out.count("busbw") == 1
    assert_one_job(json.loads((tmp_path / "report.json").read_text()))


@pytest.mark.parametrize(
    "flags", [["run", "-n5"], ["drill"], ["run", "--hosts=a,b", "--ssh=false"]]
)
def test_five_copies_never_run_as_five_jobs(cpu, flags):
    mpirun(cpu).spawn(*flags).finish().assert_refused(2, "mpirun")


def test_srun(cpu):
    step = cpu.given(SLURM_STEP_NUM_TASKS=5, SLURM_STEP_NUM_NODES=5, SLURM_JOB_ID=os.getpid())
    step = step.given(SLURM_STEP_NODELIST="127.0.0.[1-4,9]", THORRING_SECRET="s")
    jobs = [step.given(SLURM_PROCID=rank).start("--example", "--json=-") for rank in range(5)]
    first, *others = [job.finish() for job in jobs]
    assert_one_job(first.report)
    assert [outcome.status for outcome in others] == [0] * 4


def test_a_batch_script_is_not_a_rank(cpu):
    assert_one_job(cpu.given(SLURM_PROCID=0, SLURM_NTASKS=3).run("--example").report)


def test_kubernetes(cpu, rendezvous):
    pod = cpu.given(THORRING_WORLD=5, THORRING_RENDEZVOUS=rendezvous, THORRING_SECRET="s")
    jobs = [pod.given(JOB_COMPLETION_INDEX=i).start("--example", "--json=-") for i in range(5)]
    for job in jobs:
        assert_one_job(job.finish().report)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"JOB_COMPLETION_INDEX": 2}, ["THORRING_WORLD"]),
        ({"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 5}, ["--rendezvous"]),
        ({"RANK": "one", "WORLD_SIZE": 5}, ["RANK is 'one'"]),
        ({"RANK": 1, "WORLD_SIZE": 5, "MASTER_ADDR": "127.0.0.1"}, ["THORRING_SECRET"]),
    ],
)
def test_what_a_scheduler_leaves_unsaid_is_asked_for(cpu, variables, words):
    cpu.given(**variables).run("--example").assert_refused(2, *words)
