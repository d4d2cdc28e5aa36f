"""thorring study and bench/cluster, on hosts in network namespaces."""

import json
import os
import pwd
import shlex
import shutil
import signal
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest

from builds import BUILD, simulated
from support import ROOT
from support.processes import command_line, descendants, eventually
from support.testbed import LAPTOP

PARTS = ["deploy", "doctor", "selftest", "tune", "step", "sweep", "drill", "capture"]
TOTAL_RATES = [1e9, 5e9, 10e9, 25e9, 100e9]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.top, self.tags, self.links = "", "", set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [unquote(value) for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data
        self.top += "" if "table" in self.tags else data


@dataclass
class Study:
    hostfile: Path
    folder: Path

    def start(self, program, hosts, *flags, only=PARTS, quick=True):
        self.hostfile.write_text("\n".join(hosts))
        skipped = [f"--skip={name}" for name in PARTS if name not in only]
        common = ["--output", self.folder, "--size=200kB", *["--quick"] * quick]
        return program.spawn("study", self.hostfile, *common, *skipped, *flags)

    def render(self, program, *flags):
        return program.spawn("render", self.folder / "study.json", *flags).finish()

    def rewrite(self, name, report):
        (self.folder / f"{name}.json").write_text(json.dumps(report))

    def report(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def engines(self, name):
        return [result["engine"] for result in self.report(name)["results"]]

    @property
    def outcomes(self):
        return {part["name"]: part["outcome"] for part in self.report("study")["parts"]}

    @property
    def page(self):
        return Page(self.folder / "index.html")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "hosts", tmp_path / "new" / "it's <u> a $study")


@pytest.fixture
def laptop(make_testbed):
    """A machine with no hosts, for studies of ranks on localhost."""
    with make_testbed(hosts=0, lanes=0) as testbed:
        yield lambda program: program.on(testbed, LAPTOP)


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def make_fresh(testbed, folder):
    """Hosts lose the build and get an empty home. Their nsys is the real one, if there is one,
    except that it claims to have seen kernels, of which the simulated GPU runs none."""
    home = Path(pwd.getpwuid(os.getuid()).pw_dir).resolve()
    old_home, tools = folder / "old-home", folder / "tools"
    old_home.mkdir()
    tools.mkdir()
    if found := shutil.which("nsys"):
        nsys = Path(found).resolve()
        nsys = old_home / nsys.relative_to(home) if nsys.is_relative_to(home) else nsys
        write_script(
            tools / "nsys", f'[ "$1" != stats ] || exec echo 1\nexec {shlex.quote(str(nsys))} "$@"'
        )
    mounts = [["-t", "tmpfs", "none", BUILD], ["--rbind", home, old_home]]
    mounts += [["-t", "tmpfs", "none", home], ["--bind", tools, "/usr/local/bin"]]
    for host in range(len(testbed.names)):
        testbed.shell(host, "\n".join(shlex.join(map(str, ["mount", *each])) for each in mounts))
    return bool(found)


@pytest.mark.long
def test_the_whole_study_over_ssh(thor, make_testbed, study, tmp_path):
    if not os.path.exists("/usr/sbin/sshd"):
        pytest.skip("sshd is not installed")
    label = "<script>alert(1)</script> & co"
    is_root = os.geteuid() == 0
    with make_testbed(lanes=2) as testbed:
        flags = ["--ssh", testbed.start_sshd(), "--label", label, *["--sudo"] * is_root]
        has_nsys = make_fresh(testbed, tmp_path)
        outcome = study.start(thor.on(testbed, LAPTOP), testbed.names, *flags).finish()

    drills = study.report("drill")["drills"]
    assert [(row["engine"], row["given"], row["outcome"]) for row in drills] == [
        ("ring", "stalled", "ok"),
        ("nccl", "stalled", "ok"),
    ]
    # A busy machine may make a link look slow to the doctor.
    assert study.outcomes == dict.fromkeys(PARTS, "ok") | {
        "doctor": "warned" if study.report("doctor")["warnings"] else "ok",
        "sweep": "ok" if is_root else "partial",
        "capture": "ok" if has_nsys else "left out",
    }, outcome.err
    assert outcome.status == (0 if is_root and has_nsys else 4)
    assert outcome.out == f"{study.folder}/index.html\n"

    cases = study.report("selftest")["results"]
    assert {case["dtype"] for case in cases} == {"bf16", "f16", "f32", "i32"}
    assert {case["op"] for case in cases} == {"sum", "avg", "min", "max"}
    ring_ranks = [rank for case in cases if case["engine"] == "ring" for rank in case["ranks"]]
    assert {(rank["host"], rank["path"]) for rank in ring_ranks} == {
        (host, path) for host in testbed.names for path in ["coherent", "staged"]
    }
    assert study.engines("step") == ["ring", "nccl"]
    capped = [row for row in study.report("sweep")["results"] if row["link_rate_bps"]]
    assert [row["total_rate_bps"] for row in capped] == TOTAL_RATES * (2 if is_root else 1)

    page = study.page
    assert label in page.top and not page.tags & {"script", "u"}
    assert "These are not a GPU's figures. Measured on: simulated Thor" in page.top
    assert ("Every part ran" in page.top) == (outcome.status == 0)
    assert "Everything that ran has passed" not in page.top or outcome.status == 4
    has_gnuplot = bool(shutil.which("gnuplot"))
    assert ("svg" in page.tags) == (study.folder / "sweep.svg").exists() == has_gnuplot
    assert {f"{name}.{form}" for name in PARTS for form in ["json", "log"]} < set(page.links)
    assert all((study.folder / link).stat().st_size > 0 for link in page.links)
    assert sum(link.endswith(".nsys-rep") for link in page.links) == 10 * has_nsys

    assert study.render(thor, "--html=-").out == (study.folder / "index.html").read_text()
    assert study.render(thor, "--csv=-").out == (study.folder / "sweep.csv").read_text()
    text = study.render(thor).out
    for words in ["== Failure drill: ok", "stalled", "cabling: ", "The study keeps nccl-tuned"]:
        assert words in text


def test_a_mesh_without_sudo_has_one_lane_a_link_and_nccl_uncapped(thor, make_testbed, study):
    with make_testbed(hosts=3, lanes=0) as testbed:
        testbed.cable_mesh()
        flags = ["--ssh", testbed.remote_shell()]
        program = thor.on(testbed, LAPTOP)
        outcome = study.start(program, testbed.names, *flags, only=["doctor", "sweep"]).finish()
    assert outcome.status == 4, outcome.err
    rows = [row for row in study.report("sweep")["results"] if row["engine"] == "ring"]
    assert [row["link_rate_bps"] for row in rows] == TOTAL_RATES
    assert "sweep (nccl at capped rates): limiting the link speed for NCCL" in study.page.top
    assert "--sudo" in study.page.top
    assert "sudo ip route replace" in study.page.text


def test_a_missing_nccl_is_said_first(thor, laptop, study):
    program = laptop(thor.given(THORRING_NCCL_LIBRARY="/<b>absent</b>.so"))
    outcome = study.start(program, ["localhost slots=2"], only=["step"]).finish()
    outcome.assert_refused(4, "Left out: step (nccl)")
    assert (study.engines("step"), study.outcomes["step"]) == (["ring"], "partial")
    assert "NCCL has no result in: step" in study.page.top
    assert "Everything that ran has passed" in study.page.top
    assert "/<b>absent</b>.so" in study.page.top


def test_a_wrong_sum_fails_the_self_test_on_every_path(laptop, study):
    program = laptop(simulated("discrete").given(FLIP_AFTER=1))
    outcome = study.start(program, ["localhost slots=2"], only=["doctor", "selftest"]).finish()
    assert (outcome.status, study.outcomes["selftest"]) == (1, "wrong"), outcome.err
    for case in ["coherent bf16 avg", "staged i32 sum", "peer f32 max"]:
        assert case in study.page.top


def test_the_best_nccl_settings_are_kept_and_printed(thor, laptop, study, tmp_path):
    """Two settings are not slowed down: the large buffer, and one that gives a wrong result."""
    script = (
        'case "$*" in *--nccl-sockets=4*) export FLIP_AFTER=1;; *--nccl-buffer*) ;;\n'
        'run*nccl-tuned*) set -- "$@" --late=0=300ms;; esac\n'
        f'exec {shlex.quote(str(thor.path))} "$@"'
    )
    flag = f"--program={write_script(tmp_path / 'uneven', script)}"
    only = ["tune", "step"]
    outcome = study.start(
        laptop(thor), ["localhost slots=2"], flag, only=only, quick=False
    ).finish()
    outcome.assert_refused(1, "Wrong: tune (--nccl-threads=1 --nccl-sockets=4)")

    def variables(result):
        return result["ranks"][0]["nccl_variables"]

    names = ["SOCKET_NTHREADS", "NSOCKS_PERTHREAD", "BUFFSIZE", "MAX_NCHANNELS"]
    tried = study.report("tune")["results"]
    assert len({tuple(variables(each).get(f"NCCL_{n}") for n in names) for each in tried}) == 5
    _, plain, tuned = study.report("step")["results"]
    assert (plain["nccl_flags"], tuned["nccl_flags"]) == ([], ["--nccl-buffer=16MiB"])
    assert "NCCL_BUFFSIZE" not in variables(plain)
    assert variables(tuned)["NCCL_BUFFSIZE"] == str(16 << 20)
    for text in [outcome.err, study.page.text]:
        assert "keeps nccl-tuned with --nccl-buffer=16MiB" in text
        assert f"export NCCL_BUFFSIZE={16 << 20}\n" in text
        assert "Copy nccl-topology.xml" in text and "NCCL_HOSTID" not in text
    assert (study.folder / "nccl-topology.xml").read_text() == tuned["nccl_topology"]


@pytest.fixture
def saved(cpu, study):
    """A study in which every part was skipped, for a test to add reports to."""
    assert study.start(cpu, ["a"], only=[]).finish().status == 4
    return study


def tuning_report(*results):
    common = {"engine": "nccl-tuned", "bytes": 8, "median_s": 1, "wrong": 0, "nccl_flags": []}
    return {"schema": 1, "command": "run", "results": [common | result for result in results]}


def test_a_variable_that_differs_names_its_hosts(cpu, saved):
    ranks = [
        {"host": host, "nccl_variables": {"NCCL_X": "it's", "NCCL_SOCKET_IFNAME": lanes}}
        for host, lanes in [("a", "=in"), ("b", "=out"), ("c", "=in")]
    ]
    saved.rewrite("tune", tuning_report({"ranks": ranks}))
    assert [line for line in saved.render(cpu).out.splitlines() if "export" in line] == [
        "export NCCL_X='it'\\''s'",
        "# On a, c: export NCCL_SOCKET_IFNAME==in",
        "# On b: export NCCL_SOCKET_IFNAME==out",
    ]


@pytest.mark.parametrize(("median_s", "kept"), [(0.98, "its own settings"), (0.96, "--nccl-x")])
def test_a_setting_must_gain_three_percent(cpu, saved, median_s, kept):
    saved.rewrite("tune", tuning_report({}, {"median_s": median_s, "nccl_flags": ["--nccl-x"]}))
    assert f"keeps nccl-tuned with {kept}." in saved.render(cpu).out


def test_render_reads_a_study_that_names_no_command(cpu, saved):
    summary = saved.report("study")
    del summary["command"], summary["version"]
    saved.rewrite("study", summary)
    assert f"Left out: {', '.join(PARTS)}: --skip was given" in saved.render(cpu).out


def test_render_refuses_a_damaged_study(cpu, saved):
    saved.rewrite("tune", tuning_report({"median_s": "fast"}))
    saved.render(cpu).assert_refused(2, "tune.json: results[0].median_s must be a number")
    summary = saved.report("study")
    saved.rewrite("study", summary | {"parts": summary["parts"][1:]})
    saved.render(cpu).assert_refused(2, "8 parts in order")


def hanging_on(words, program, folder):
    """Returns a flag that makes matching jobs hang, and write their process id to `folder`/pid."""
    script = (
        f'case "$*" in {words}) echo $$ >{folder}/pid.new; mv {folder}/pid.new {folder}/pid; '
        f'exec sleep 300;; esac\nexec {shlex.quote(str(program.path))} "$@"'
    )
    return f"--program={write_script(folder / 'hanging', script)}"


def test_an_engine_that_hangs_costs_no_other(thor, laptop, study, tmp_path):
    flags = [hanging_on("run*--engine=ring", thor, tmp_path), "--time-limit=6"]
    outcome = study.start(laptop(thor), ["localhost slots=2"], *flags, only=["step"]).finish()
    outcome.assert_refused(3, "Failed: step (ring): it ran out of its share of the time limit")
    assert study.engines("step") == ["nccl"] and not study.report("step")["ok"]
    assert not command_line(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_study_keeps_what_it_has(thor, laptop, study, tmp_path, how):
    flag = hanging_on("drill*", thor, tmp_path)
    job = study.start(laptop(thor), ["localhost slots=2"], flag, only=["step", "drill", "capture"])
    eventually((tmp_path / "pid").exists)
    started = descendants(job.pid)
    job.send_signal(how)
    assert job.finish().status == -how
    eventually(lambda: not any(map(command_line, started)))
    state = "interrupted" if how == signal.SIGINT else "running"
    assert f"not finished: drill ({state}), capture (not run)" in study.page.top
    assert study.engines("step") == ["ring", "nccl"] and "step.html" in study.page.links


def test_hosts_out_of_reach_fail_every_part_and_the_page_says_so(cpu, study):
    outcome = study.start(cpu, ["a", "b"], "--ssh=sh -c 'exit 255'").finish()
    outcome.assert_refused(3, "ssh-copy-id")
    assert set(study.outcomes.values()) - {"left out"} == {"failed"}
    assert "NCCL has no result in: step, sweep, drill, capture" in study.page.top


def test_an_earlier_study_is_left_alone(cpu, study):
    study.folder.mkdir(parents=True)
    (study.folder / "index.html").write_text("earlier")
    study.start(cpu, ["a"], "--ssh=false").finish().assert_refused(2, "never overwrites")
    assert [path.read_text() for path in study.folder.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("line", "flag", "words"),
    [
        ("a slots=two", "--quick", "line 1"),
        ("a", "--size=plenty", "plenty"),
        ("a", "--skip=swep", "swep"),
        ("a", "--time-limit=nan", "nan"),
        ("a", "--program=/absent", "cannot run /absent"),
    ],
)
def test_bad_input_makes_no_folder(cpu, study, line, flag, words):
    study.start(cpu, [line], "--ssh=false", flag).finish().assert_refused(2, words)
    assert not study.folder.exists()


def test_bench_cluster_runs_the_study_of_a_given_program(cpu, study):
    study.hostfile.write_text("a\n")
    cluster = replace(cpu, path=ROOT / "bench/cluster")
    flags = [study.hostfile, "--output", study.folder, "--skip", ",".join(PARTS)]
    for program in ["/absent", "/bin/true"]:
        outcome = cluster.spawn(*flags, f"--program={program}").finish()
        outcome.assert_refused(2, f"cannot run {program}")
    outcome = cluster.spawn(*flags, "--program", cpu.path).finish()
    assert (outcome.status, outcome.out) == (4, f"{study.folder}/index.html\n")
    assert (study.folder / "hostfile").read_text() == "a\n"
