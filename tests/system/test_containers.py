"""The jobs that docker/ describes, on hosts in namespaces. No container engine takes part."""

import json
import os
import re
import subprocess
import time
from dataclasses import replace

import pytest
import yaml

from builds import BUILD
from model import SIZE, params_hash
from support import ROOT
from support.program import Program
from support.testbed import LAPTOP, SEARCH_PATH

DOCKER = ROOT / "docker"
SMALL = ["--size=1MB", "--device=cpu", "--json=-"]

# Notes each `docker run`, and runs its command here. Like the real one, it gives the command
# standard input only with --interactive.
FAKE_DOCKER = """#!/usr/bin/python3
import json, os, sys

words = sys.argv[1:]
if words[:2] == ["image", "inspect"]:
    is_missing = os.uname().nodename == os.environ.get("HOST_WITHOUT_IMAGE")
    sys.exit(f"No such image: {words[2]}" if is_missing else 0)
assert words.pop(0) == "run"
flags = []
while words[0].startswith("-"):
    name = words.pop(0)
    flags.append([name, None if name in ["--rm", "--init", "--interactive"] else words.pop(0)])
with open(f"{sys.argv[0]}.{os.uname().nodename}", "w") as note:
    json.dump({"flags": flags, "image": words.pop(0)}, note)
os.chdir(dict(flags)["--workdir"])
if "--interactive" not in dict(flags):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
program = dict(flags).get("--entrypoint", "thorring")
os.execvp(program, [program, *words])
"""


def manifest(name):
    return yaml.safe_load((DOCKER / name).read_text())


def give_name(testbed, name, host):
    for hosts_file in testbed.folder.glob("hosts-thor*"):
        with hosts_file.open("a") as lines:
            lines.write(f"{testbed.management_address(host)} {name}\n")


def assert_one_job_of_five(jobs):
    for job in jobs:
        (result,) = job.finish().results
        assert [rank["host"] for rank in result["ranks"]] == [f"thor{host}" for host in range(5)]


def test_the_compose_file_makes_one_job(make_testbed):
    def filled(text):
        return re.sub(r"\$\{\w+:[-?](.*?)\}", r"\1", text)

    services = manifest("compose.yaml")["services"]
    with make_testbed(lanes=0) as testbed:
        for host, name in enumerate(services):
            give_name(testbed, name, host)
        jobs = []
        for host, service in enumerate(services.values()):
            variables = {name: filled(value) for name, value in service["environment"].items()}
            program = Program(BUILD / "thorring", variables).on(testbed, host)
            jobs.append(program.spawn(*map(filled, service["command"]), *SMALL))
        assert_one_job_of_five(jobs)


def test_the_kubernetes_manifests_make_one_job(testbed, tmp_path):
    job, service = manifest("kubernetes/job.yaml"), manifest("kubernetes/service.yaml")
    (secret,) = manifest("kubernetes/kustomization.yaml")["secretGenerator"]
    template = job["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    (mount,) = container["volumeMounts"]
    (apart,) = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert job["spec"]["completionMode"] == "Indexed"
    assert job["spec"]["completions"] == job["spec"]["parallelism"]
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == apart["labelSelector"]["matchLabels"] == labels
    assert pod["subdomain"] == service["metadata"]["name"]
    assert (volume["name"], volume["secret"]["secretName"]) == (mount["name"], secret["name"])

    (tmp_path / secret["files"][0]).write_text("s\n")
    variables = {
        each["name"]: each["value"].replace(mount["mountPath"], str(tmp_path))
        for each in container["env"]
    }
    program = Program(BUILD / "thorring", variables)
    jobs = [
        program.given(JOB_COMPLETION_INDEX=index)
        .on(testbed, index)
        .spawn(*container["args"], *SMALL)
        for index in range(job["spec"]["completions"])
    ]
    # A pod's name appears only after it has started.
    time.sleep(1)
    give_name(testbed, f"{job['metadata']['name']}-0.{pod['subdomain']}", 0)
    assert_one_job_of_five(jobs)


def test_the_training_job_fails_as_a_group_and_resumes(cpu, rendezvous, tmp_path):
    spec = manifest("kubernetes-train/job.yaml")["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    (mount,) = container["volumeMounts"]
    assert spec["backoffLimitPerIndex"] > 0
    program = cpu.given(THORRING_WORLD=3, THORRING_RENDEZVOUS=rendezvous, THORRING_SECRET="s")

    def pod(index, flags):
        args = [arg.replace(mount["mountPath"], f"{tmp_path}/{index}") for arg in container["args"]]
        return program.given(JOB_COMPLETION_INDEX=index).spawn(*args, *SMALL, SIZE, *flags)

    def pods(*flags):
        return [job.finish() for job in [pod(index, flags) for index in range(3)]]

    assert [each.status for each in pods("--steps=5", "--fault=1:kill@3")] == [3, -9, 3]
    for report in [each.trained for each in pods("--steps=5")]:
        assert (report["resumed_step"], report["params_hash"]) == (1, params_hash([3] * 5))


@pytest.fixture
def launch(testbed, tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(FAKE_DOCKER)
    (tmp_path / "docker").chmod(0o755)
    folder = tmp_path / 'it\'s "my" $HOME *'
    folder.mkdir()
    (folder / "hosts").write_text("\n".join(testbed.names))
    monkeypatch.chdir(folder)
    program = Program(DOCKER / "launch").given(THORRING_SSH=testbed.remote_shell())
    program = program.on(testbed, LAPTOP)
    path = f"PATH={tmp_path}:{BUILD}:{DOCKER}:{SEARCH_PATH}"
    return replace(program, prefix=(*program.prefix, path))


def test_launch_starts_a_container_on_each_host(launch, testbed, tmp_path):
    launch = launch.given(THORRING_IMAGE="mine:1", THORRING_DOCKER_FLAGS="--volume /*:/data")
    assert_one_job_of_five([launch.given(NCCL_DEBUG="WARN").start("--hostfile=hosts", *SMALL)])
    assert ["--env", "NCCL_DEBUG"] in json.loads((tmp_path / "docker.laptop").read_text())["flags"]
    for name in testbed.names:
        note = json.loads((tmp_path / f"docker.{name}").read_text())
        assert note["image"] == "mine:1"
        assert set(map(tuple, note["flags"])) >= {
            ("--runtime", "nvidia"),
            ("--network", "host"),
            ("--ulimit", "memlock=-1"),
            ("--cap-add", "IPC_LOCK"),
            ("--cap-add", "SYS_NICE"),
            ("--volume", f"{os.getcwd()}:{os.getcwd()}"),
            ("--volume", "/*:/data"),
        }


def test_launch_names_a_host_without_the_image(launch):
    job = launch.given(HOST_WITHOUT_IMAGE="thor3").start("--hostfile=hosts", *SMALL)
    job.finish().assert_refused(4, "rank 3 (thor3)", "No such image: thorring")


def test_launch_needs_hosts(launch):
    launch.start(*SMALL).finish().assert_refused(2, "--hostfile")


def test_the_images_context_has_all_that_the_build_names(tmp_path):
    everything, *kept = (ROOT / ".dockerignore").read_text().split()
    assert everything == "*"
    paths = [path.relative_to(ROOT) for line in kept for path in ROOT.glob(line.lstrip("!"))]
    subprocess.run(["cp", "-a", "--parents", *paths, tmp_path], cwd=ROOT, check=True)
    for line in re.findall(r"^COPY ([^-].*) \S+$", (DOCKER / "Dockerfile").read_text(), re.M):
        assert all((tmp_path / name).exists() for name in line.split())
    configure = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DTHORRING_CUDA=OFF"]
    subprocess.run(configure, check=True)
