"""The build keeps the program to the library's public interface, and .ci/layers checks includes."""

import shutil
import subprocess

import pytest

from support import ROOT

TINY_LIBRARY = """
#include "thorring.h"
const char *thorring_version(void) { return "1"; }
const char *private_version(void) { return "1"; }
"""


def run(*argv, folder):
    return subprocess.run(
        argv, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=200
    )


@pytest.fixture(scope="module")
def tiny_project(tmp_path_factory):
    """The real build files and headers with almost no sources, so that it builds in seconds."""
    folder = tmp_path_factory.mktemp("project")
    for name in ["bench", "cmake", "cuda", "host"]:
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "CMakeLists.txt", folder)
    for source in list(folder.glob("host/**/*.c")):
        source.unlink()
    for source in [*folder.glob("cuda/**/*.c"), "host/base/empty.c", "host/app/main.c"]:
        (folder / source).write_text("")
    (folder / "host/lib/tiny.c").write_text(TINY_LIBRARY)
    options = ["-DTHORRING_CUDA=OFF", "-DTHORRING_INSTALL=OFF", "-DCMAKE_BUILD_TYPE=Debug"]
    configured = run("cmake", "-B", "build", *options, folder=folder)
    assert configured.returncode == 0, configured.stdout
    return folder


def build_program(folder, declaration, function):
    program = f"{declaration}\nint main(void) {{ return !{function}(); }}\n"
    (folder / "host/app/main.c").write_text(program)
    return run("cmake", "--build", "build", "--target", "thorring", folder=folder)


def test_a_public_symbol_builds(tiny_project):
    built = build_program(tiny_project, '#include "thorring_tools.h"', "thorring_version")
    assert built.returncode == 0, built.stdout


def test_a_private_symbol_fails_the_build(tiny_project):
    built = build_program(tiny_project, "const char *private_version(void);", "private_version")
    assert built.returncode != 0
    assert "undefined" in built.stdout and "private_version" in built.stdout


@pytest.mark.parametrize("header", ["lib/schedule/schedule.h", "gpu.h"])
def test_a_private_header_fails_the_build(tiny_project, header):
    includes = f'#include "thorring.h"\n#include "{header}"'
    built = build_program(tiny_project, includes, "thorring_version")
    assert built.returncode != 0
    assert f"{header} is private to the library" in built.stdout


def check_layers(folder, includes):
    """`includes` maps each file of a made-up host/ folder to the header it includes, or None."""
    for name, header in includes.items():
        path = folder / "host" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#include "{header}"\n' if header else "")
    return run(ROOT / ".ci/layers", folder=folder)


def test_includes_that_follow_the_layers_pass(tmp_path):
    checked = check_layers(tmp_path, {"app/render/a.c": "app/records/b.h", "app/records/b.h": None})
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.parametrize(
    ("source", "spelling", "header"),
    [
        ("app/records/a.c", "app/render/b.h", "app/render/b.h"),
        ("app/jobs/a.c", "lib/comm/b.h", "lib/comm/b.h"),
        ("app/jobs/a.c", "../../lib/comm/b.h", "lib/comm/b.h"),
        ("lib/comm/a.c", "app/io/b.h", "app/io/b.h"),
    ],
)
def test_an_include_against_the_layers_fails(tmp_path, source, spelling, header):
    checked = check_layers(tmp_path, {source: spelling, header: None})
    assert checked.returncode == 1
    assert checked.stdout == f"host/{source} may not include host/{header}\n"


def test_modules_that_include_each_other_fail(tmp_path):
    includes = {"base/a.c": "base/b.h", "base/b.c": "base/a.h", "base/a.h": None, "base/b.h": None}
    checked = check_layers(tmp_path, includes)
    assert checked.returncode == 1
    assert "include each other" in checked.stdout and "host/base/b" in checked.stdout
