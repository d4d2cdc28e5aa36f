"""docker/install-dependencies on a made-up machine, where apt and pip install nothing."""

import shutil

import pytest

from support import ROOT
from support.program import Program

TOOLS = {
    "sudo": '[ "$1" != -n ] || shift; exec "$@"',
    "dpkg-query": 'echo "${LACKING:-}" | grep -qw -- "$3" || echo installed',
    "apt-cache": 'cat "$THORRING_SYSTEM_ROOT/$1" 2>/dev/null; true',
    "apt-get": """
        [ "$1" = install ] || exit 0
        shift 3
        [ -z "${UNAVAILABLE:-}" ] || ! echo "$@" | grep -qw -- "$UNAVAILABLE" || exit 100
        cd "$THORRING_SYSTEM_ROOT"
        echo "$@" >>installed
        case $1 in
        cuda-minimal-build-*) install -D nvcc usr/local/cuda/bin/nvcc ;;
        libnccl2=*) touch libnccl.so.2 ;;
        esac
    """,
    "python3": """
        [ -z "${OFFLINE:-}" ] || exit 1
        while [ "$1" != --target ]; do shift; done
        install -D /dev/null "$2/nvidia/nccl/lib/libnccl.so.2"
    """,
    "ldconfig": '[ "${1:-}" != -p ] || find "$THORRING_SYSTEM_ROOT" -name libnccl.so.2',
}
BORROWED = "awk bash cat dirname env find grep install mktemp rm sed sort touch true uname"


class Machine:
    def __init__(self, root):
        self.root = root
        for name, script in TOOLS.items():
            self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        for name in BORROWED.split():
            (root / "bin" / name).symlink_to(shutil.which(name))
        self.write("nvcc", "#!/bin/sh\necho 'release 13.0, V13.0.48'\n")
        self.write("installed", "")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def install(self, purpose, **variables):
        variables |= {"PATH": self.root / "bin", "THORRING_SYSTEM_ROOT": self.root}
        only = ("env", "-i", *(f"{name}={value}" for name, value in variables.items()))
        return Program(ROOT / "docker/install-dependencies", prefix=only).spawn(purpose).finish()

    @property
    def installed(self):
        return (self.root / "installed").read_text().split()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def jetson(machine):
    machine.write("proc/device-tree/compatible", "nvidia,p4071\0nvidia,tegra264\0")
    return machine


def test_a_machine_with_no_gpu_gets_only_what_it_lacks(machine):
    assert machine.install("build", LACKING="cmake").status == 0
    assert machine.installed == ["cmake"]


def test_only_a_needed_package_stops_the_build(machine):
    lacking = "cmake gnuplot-nox"
    machine.install("build", LACKING=lacking, UNAVAILABLE="cmake").assert_refused(4, "As root")
    assert machine.install("build", LACKING=lacking, UNAVAILABLE="gnuplot-nox").status == 0
    assert machine.installed == ["cmake"]


def test_a_bare_thor_gets_the_oldest_cuda_13_and_its_newest_nccl_once(jetson):
    jetson.write("pkgnames", "cuda-minimal-build-13-2\ncuda-minimal-build-13-0\n")
    versions = ["2.30.4-1+cuda13.2", "2.28.3-1+cuda13.0", "2.28.10-1+cuda13.0", "2.30.4-1+cuda12.9"]
    jetson.write("madison", "".join(f"libnccl2 | {version} | source\n" for version in versions))
    for _ in range(2):
        assert jetson.install("build").status == 0
        toolkit = ["cuda-minimal-build-13-0", "cuda-nvtx-13-0"]
        assert jetson.installed == [*toolkit, "libnccl2=2.28.10-1+cuda13.0"]


def test_a_thor_whose_apt_has_no_cuda_is_told_how(jetson):
    jetson.install("build").assert_refused(4, "apt-get install nvidia-jetpack")


def test_a_discrete_gpu_with_no_toolkit_is_told_how(machine):
    machine.write("pkgnames", "cuda-minimal-build-13-0\n")
    machine.write("sys/bus/pci/devices/0/modalias", "pci:v000010DEd00002330sv0sd0bc03sc02i00\n")
    outcome = machine.install("build")
    assert (outcome.status, machine.installed) == (0, [])
    assert "cuda-downloads" in outcome.err


def test_nccl_comes_from_its_wheel_where_apt_has_none(jetson):
    assert jetson.install("nccl").status == 0
    assert (jetson.root / "usr/local/lib/libnccl.so.2").exists()


def test_nccl_that_cannot_be_had_stops_only_those_who_asked_for_it(jetson):
    jetson.install("nccl", OFFLINE=1).assert_refused(4, "pip install", "THORRING_NCCL_LIBRARY")
    outcome = jetson.install("build", OFFLINE=1, CUDACXX=jetson.root / "nvcc")
    assert outcome.status == 0
    assert "only the ring will run" in outcome.err


def test_the_users_own_nccl_is_enough(jetson, tmp_path_factory):
    library = tmp_path_factory.mktemp("own") / "libnccl.so.2"
    library.touch()
    assert jetson.install("nccl", OFFLINE=1, THORRING_NCCL_LIBRARY=library).status == 0
    assert jetson.install("nccl", OFFLINE=1, LD_LIBRARY_PATH=f"/none:{library.parent}").status == 0
