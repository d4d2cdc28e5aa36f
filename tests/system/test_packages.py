"""What a user gets outside the checkout: the installed files, the .deb and FetchContent."""

import os
import re
import shutil
import subprocess

import pytest

from builds import BUILD, tool
from support import ROOT
from support.program import Program, output_of

CONSUMER = """
cmake_minimum_required(VERSION 3.25)
project(consumer C)
{finding}
add_executable(sum sum.c)
target_link_libraries(sum PRIVATE thorring::thorring)
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, so nothing in it may depend on its location."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def source(tmp_path):
    """The example of docs/library.md."""
    page = (ROOT / "docs/library.md").read_text()
    (tmp_path / "sum.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    return tmp_path / "sum.c"


def build_consumer(folder, finding, *flags):
    (folder / "CMakeLists.txt").write_text(CONSUMER.format(finding=finding))
    output_of("cmake", "-S", folder, "-B", folder / "build", *flags)
    output_of("cmake", "--build", folder / "build", "-j2")
    return folder / "build/sum"


def assert_sums(path, rendezvous):
    program = Program(path).given(THORRING_SECRET="s", CUDA_VISIBLE_DEVICES="")
    for job in [program.spawn(rendezvous, rank, 3) for rank in range(3)]:
        outcome = job.finish()
        assert (outcome.status, outcome.out) == (0, "3 6 9\n"), outcome.err


def flags_by_command(program):
    """Reads the flags from the short usage, which is independent of man page and completion."""
    commands = re.findall(r"^  (\w+)", output_of(program, "--help"), re.MULTILINE)
    assert {"run", "doctor", "plan"} <= set(commands)
    return {
        command: set(re.findall(r"\[(--[\w-]+)", output_of(program, command, "--usage")))
        for command in commands
    }


def test_the_library_is_versioned_and_exports_only_its_own_names(prefix):
    (library,) = prefix.glob("lib*/**/libthorring.so")
    version = output_of(prefix / "bin/thorring", "--version").split()[1]
    assert library.resolve().name == f"libthorring.so.{version}"
    assert f"[libthorring.so.{version.split('.')[0]}]" in output_of("readelf", "-d", library)
    names = output_of("nm", "-D", "--defined-only", "--just-symbols", library).split()
    assert "thorring_all_reduce" in names
    assert [name for name in names if not name.startswith("thorring_")] == []


def test_pkg_config(prefix, source, tmp_path, rendezvous):
    (description,) = prefix.rglob("thorring.pc")
    variables = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
    flags = output_of("pkg-config", "--cflags", "--libs", "thorring", env=variables).split()
    flags += [f"-Wl,-rpath,{description.parents[1]}", "-std=c99", "-Wpedantic", "-Werror"]
    output_of("cc", source, *flags, "-o", tmp_path / "sum")
    assert_sums(tmp_path / "sum", rendezvous)


def test_find_package(prefix, source, tmp_path, rendezvous):
    finding = """
        find_package(thorring 99 QUIET)
        if(thorring_FOUND)
          message(FATAL_ERROR "any version is accepted")
        endif()
        find_package(thorring REQUIRED)
    """
    assert_sums(build_consumer(tmp_path, finding, f"-DCMAKE_PREFIX_PATH={prefix}"), rendezvous)


@pytest.mark.long
@pytest.mark.parametrize(
    "flags", ["-DTHORRING_CUDA=OFF -DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CUDA_ARCHITECTURES=90-real"]
)
def test_fetch_content(source, tmp_path, rendezvous, flags):
    tool("git")
    origin = tmp_path / "origin"
    for folder in ["cmake", "cuda", "host"]:
        shutil.copytree(ROOT / folder, origin / folder)
    shutil.copy(ROOT / "CMakeLists.txt", origin)
    git = ["git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    variables = {"PATH": os.environ["PATH"]}
    for command in ["init -b main", "add .", "commit -m all"]:
        output_of(*git, *command.split(), env=variables)
    finding = f"""
        include(FetchContent)
        FetchContent_Declare(thorring GIT_REPOSITORY file://{origin} GIT_TAG main)
        FetchContent_MakeAvailable(thorring)
    """
    assert_sums(build_consumer(tmp_path, finding, *flags.split()), rendezvous)
    assert "libjansson" not in (tmp_path / "build/CMakeCache.txt").read_text()
    output_of("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "theirs")
    assert not (tmp_path / "theirs").exists()


def test_the_man_page_has_every_flag_under_its_command(prefix):
    tool("groff")
    page = prefix / "share/man/man1/thorring.1"
    shown = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True
    )
    assert (shown.returncode, shown.stderr) == (0, "")
    _, *parts = re.split(r"^THORRING ([A-Z]+)$", shown.stdout, flags=re.MULTILINE)
    entry = re.compile(r"^ {7}(?:-., )?(--[\w-]+)", re.MULTILINE)
    assert flags_by_command(prefix / "bin/thorring") == {
        title.lower(): set(entry.findall(text))
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    }


def test_completion_offers_every_command_and_flag(prefix):
    def offers(*words):
        script = """
            source "$0"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            read -r _ _ _ _ function _ < <(complete -p thorring)
            "$function" "$1" "${@: -1}"
            echo "${COMPREPLY[@]}"
        """
        completion = prefix / "share/bash-completion/completions/thorring"
        return set(output_of("bash", "-ec", script, completion, program, *words).split())

    program = prefix / "bin/thorring"
    expected = flags_by_command(program)
    assert offers("") == {*expected, "--help", "--version"}
    assert {command: offers(command, "--") for command in expected} == expected
    assert offers("run", "--hostf") == {"--hostfile"}
    assert offers("run", "--hostfile", "") == set()


@pytest.mark.long
def test_the_deb_runs_the_main_job(tmp_path, monkeypatch):
    tool("dpkg-shlibdeps")
    tool("file")
    monkeypatch.chdir(tmp_path)
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("thorring_*.deb")
    needed = output_of("dpkg-deb", "--field", package, "Depends")
    assert all(name in needed for name in ["libc6", "libsodium", "libjansson", "libxxhash"])
    assert "cuda" not in needed and "nccl" not in needed
    output_of("dpkg-deb", "--raw-extract", package, "root")
    assert "ldconfig" in (tmp_path / "root/DEBIAN/postinst").read_text()
    assert sorted(os.listdir("root/usr/include")) == ["thorring.h", "thorring_tools.h"]
    assert [path.name for path in tmp_path.glob("root/usr/bin/*")] == ["thorring"]
    (result,) = Program(tmp_path / "root/usr/bin/thorring").run("--device=cpu").results
    assert (len(result["ranks"]), result["bytes"]) == (5, 256 << 20)
