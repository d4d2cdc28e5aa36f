import functools
import signal
import socket
import subprocess

import pytest

from builds import BUILD, long, simulated, tool
from support import testbed as testbeds
from support.program import Program


@functools.cache
def gpu_trouble():
    command = [BUILD / "thorring", "run", "-n1", "--example", "--engine=ring", "--device=cuda"]
    probe = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return probe.stderr.strip() if probe.returncode == 4 else None


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="the tests that need a GPU, and no others")
    parser.addoption("--all", action="store_true", help="also the long tests")


def pytest_configure(config):
    # In a shell's background job SIGINT is ignored, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not config.pluginmanager.hasplugin("xdist"):
        config.addinivalue_line("markers", "xdist_group: matters only with pytest-xdist")


def pytest_collection_modifyitems(config, items):
    if config.getoption("gpu"):
        if gpu_trouble():
            pytest.exit(f"--gpu needs a GPU: {gpu_trouble()}", returncode=4)
        items[:] = [item for item in items if item.get_closest_marker("gpu")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_trouble():
        pytest.skip("there is no usable GPU")
    with_long = item.config.getoption("all") or item.config.getoption("gpu")
    if item.get_closest_marker("long") and not with_long:
        pytest.skip("it is long: tests/run --all runs it")


@pytest.fixture
def cpu():
    return Program(BUILD / "thorring", flags=("--device", "cpu"))


@pytest.fixture(params=["thor", long("discrete"), pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    return Program(BUILD / "thorring") if request.param == "real" else simulated(request.param)


@pytest.fixture
def thor():
    return simulated("thor")


@pytest.fixture
def rendezvous():
    """A port that is bound but not listening is kept from other programs, and not from rank 0."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def make_testbed(tmp_path):
    if not testbeds.available():
        pytest.skip("network namespaces need root or unprivileged user namespaces")
    tool("nft")
    return functools.partial(testbeds.Testbed, tmp_path)


@pytest.fixture
def testbed(make_testbed):
    with make_testbed() as made:
        yield made


@pytest.fixture
def ssh(testbed):
    tool("sshd")
    return testbed.start_sshd()
