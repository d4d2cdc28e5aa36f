"""`thorring deploy`, to hosts that have their own home folders and cannot see this checkout."""

import shutil
from dataclasses import replace

import pytest

from builds import tool
from support.testbed import LAPTOP

HOSTS = "--hosts=thor0,thor1,thor2"


@pytest.fixture
def fresh(make_testbed, tmp_path):
    """Gives the testbed, the ssh flags, a folder that only the laptop sees, and the homes."""
    tool("sshd")
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    homes = [tmp_path / f"home {host}" for host in range(3)]
    with make_testbed(hosts=3, lanes=1) as testbed:
        for host, home in enumerate(homes):
            home.mkdir()
            testbed.shell(host, f"mount -t tmpfs none {checkout}")
        ssh = tmp_path / "ssh"
        ssh.write_text(
            f"#!/bin/sh\nhost=$1; shift\nexec {testbed.start_sshd()} $host "
            f"\"export HOME='{tmp_path}/home ${{host#thor}}'; $*\"\n"
        )
        ssh.chmod(0o755)
        yield testbed, [HOSTS, "--ssh", ssh], checkout, homes


@pytest.fixture
def cpu(cpu):
    """The program without the real NCCL, which is too large to copy in every test."""
    return cpu.given(THORRING_NCCL_LIBRARY="none.so")


def builds_in(home):
    return sorted(path.name for path in home.glob(".local/share/thorring/[0-9]*"))


def test_run_finds_what_was_deployed_and_nccl_with_it(thor, fresh):
    testbed, where, checkout, homes = fresh
    nccl = shutil.copy(thor.variables["THORRING_NCCL_LIBRARY"], checkout)
    program = replace(thor, path=shutil.copy(thor.path, checkout))
    program = program.given(THORRING_NCCL_LIBRARY=nccl).on(testbed, LAPTOP)
    program.run(*where, "--example").assert_refused(4, "thorring deploy")
    first = program.spawn("deploy", *where).finish()
    assert first.status == 0, first.err
    assert len(builds_in(homes[0])) == 1 and builds_in(homes[0]) == builds_in(homes[2])
    results = program.run(*where, "--size=1MB", "--steps=1", "--engine=ring,nccl").results
    assert [result["engine"] for result in results][:2] == ["ring", "nccl"]
    assert program.spawn("deploy", *where).finish().out.count(" 0 B sent") == 3


def test_old_builds_go_and_a_damaged_file_is_sent_again(cpu, fresh):
    testbed, where, checkout, homes = fresh
    program = replace(cpu, path=shutil.copy(cpu.path, checkout)).on(testbed, LAPTOP)
    for _ in range(4):
        with open(program.path, "ab") as file:
            file.write(b"another build")
        assert program.spawn("deploy", *where).finish().status == 0
    assert len(builds_in(homes[1])) == 3
    next(homes[1].glob(".local/share/thorring/*/lib/libsodium*")).write_text("damaged")
    assert program.spawn("deploy", *where).finish().out.count(" 0 B sent") == 2
    assert program.run(*where, "--example").results


def test_a_host_that_fails_is_named_and_the_others_are_served(cpu, fresh):
    testbed, where, _, homes = fresh
    testbed.shell(1, f"mount -t tmpfs -o size=64k none '{homes[1]}'")
    outcome = cpu.on(testbed, LAPTOP).spawn("deploy", *where).finish()
    outcome.assert_refused(4, "thor1", "No space left")
    assert builds_in(homes[0]) and builds_in(homes[2])


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish", "tcsh", "bsd-csh"])
def test_remote_scripts_pass_through_any_login_shell(cpu, tmp_path, shell):
    tool(shell)
    folder = tmp_path / 'it\'s !a \\\\ "$HOME" `x` \\'
    folder.mkdir()
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\nexec {shell} -c "$2"\n')
    ssh.chmod(0o755)
    home = tmp_path / "home"
    home.mkdir()
    program = replace(cpu, path=shutil.copy(cpu.path, folder)).given(HOME=home)
    where = ["--hosts=127.0.0.1,127.0.0.1", "--ssh", ssh]

    assert program.run(*where, "--lanes=lo", "--example").results
    deployment = program.spawn("deploy", *where).finish()
    assert deployment.status == 0, deployment.err
    assert len(builds_in(home)) == 1
