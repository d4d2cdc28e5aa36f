"""Running the parts in turn, with the folder up to date after every job."""

import contextlib
import dataclasses
import json
import subprocess
import time
from pathlib import Path

from . import outcome, page, tuning
from .model import FAILED, LEFT_OUT, WRONG, Part, Problem, Settings, Study, gravest
from .parts import PARTS, Job, Plan
from .process import Runner, say


def replace_file(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def save(study: Study) -> None:
    settings = study.settings
    summary = {
        "schema": 1,
        "ok": not study.problems and not study.unfinished,
        "label": settings.label,
        "started": study.started,
        "bytes": settings.size_bytes,
        "quick": settings.quick,
        "parts": [summarise(part) for part in study.parts.values()],
    }
    replace_file(settings.folder / "study.json", json.dumps(summary, indent=1) + "\n")
    if topology := tuning.best(study.parts["tune"]).get("nccl_topology"):
        replace_file(settings.folder / tuning.TOPOLOGY_FILE, topology)
    replace_file(settings.folder / "index.html", page.render(study))


def summarise(part: Part) -> dict[str, object]:
    return {
        "name": part.name,
        "outcome": part.outcome,
        "elapsed_s": round(part.elapsed_s, 1),
        "limit_s": round(part.limit_s, 1),
        "problems": [dataclasses.asdict(problem) for problem in part.problems],
    }


def save_report(settings: Settings, part: Part) -> None:
    """A part whose jobs made no report has its summary instead."""
    report = part.report | {"ok": False} if part.problems else part.report
    text = json.dumps(report if part.report else summarise(part), indent=1)
    replace_file(settings.folder / f"{part.name}.json", text + "\n")


def render_report(settings: Settings, part: Part) -> None:
    """Each form is asked for alone, so that a plot that cannot be drawn costs nothing else."""
    forms = ["html"] if any(map(part.report.get, ("results", "drills", "failure"))) else []
    if part.name == "sweep" and part.rows("results"):
        forms += ["csv", "svg"]
    stem = settings.folder / part.name
    for form in forms:
        argv = [str(settings.program), "render", f"{stem}.json", f"--{form}={stem}.{form}"]
        with open(f"{stem}.log", "ab") as log, contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(argv, stdout=log, stderr=log, timeout=60, start_new_session=True)


def command_line(settings: Settings, job: Job, report_path: Path) -> list[str]:
    command, *flags = job.words
    argv = [str(settings.program), command, f"--hostfile={settings.hostfile}"]
    if settings.ssh:
        argv.append(f"--ssh={settings.ssh}")
    if command != "deploy":
        argv.append(f"--json={report_path}")
    if command not in ("deploy", "doctor"):
        argv += ["--sudo"] if settings.sudo else []
        argv += [f"--label={settings.label}"] if settings.label else []
    return argv + flags


def run_job(study: Study, part: Part, job: Job, runner: Runner, deadline: float) -> list[Problem]:
    folder = study.settings.folder
    report_path = folder / f"{part.name}-running.json"
    argv = command_line(study.settings, job, report_path)
    ending = runner.run(argv, folder / f"{part.name}.log", deadline)
    report = outcome.take_report(report_path)
    for result in report.get("results") or []:
        result["nccl_flags"] = [word for word in job.words if word.startswith("--nccl-")]
    outcome.merge(part.report, report)
    if ending.status is not None:
        return outcome.judge(job, ending, report)
    problems = outcome.failed_checks(job, report)
    if not runner.signal:
        reason = f"it ran out of its share of the time limit, {part.limit_s:g} s"
        problems.append(Problem(FAILED, job.subject, reason))
    return problems


def run_series(study: Study, part: Part, jobs: list[Job], runner: Runner, deadline: float) -> None:
    for done, job in enumerate(jobs, 1):
        if runner.signal:
            return
        problems = run_job(study, part, job, runner, deadline)
        stops = any(problem.status != WRONG for problem in problems)
        if stops and done < len(jobs):
            subject = f"{job.subject} and {len(jobs) - done} more"
            problems[-1] = dataclasses.replace(problems[-1], subject=subject)
        part.problems += problems
        save_report(study.settings, part)
        save(study)
        if stops:
            return


def run_part(study: Study, part: Part, plan: Plan, runner: Runner) -> None:
    part.state = "running"
    part.limit_s = study.settings.time_limit_s or round(plan.limit_s)
    part.problems += plan.left_out
    save(study)
    start = time.monotonic()
    for index, jobs in enumerate(plan.series):
        # A series that hangs must leave time for those after it.
        share_s = (start + part.limit_s - time.monotonic()) / (len(plan.series) - index)
        run_series(study, part, jobs, runner, time.monotonic() + share_s)
    part.elapsed_s = time.monotonic() - start
    part.state = "interrupted" if runner.signal else "ended"
    save_report(study.settings, part)
    render_report(study.settings, part)


def conduct(settings: Settings, runner: Runner) -> int:
    """Returns the exit status."""
    parts = {name: Part(name, title) for name, title, _ in PARTS}
    study = Study(settings, time.strftime("%Y-%m-%d %H:%M %Z"), parts)
    say(f"The study goes to {settings.folder}; each part's log is there as it runs.")
    for number, (name, title, plan) in enumerate(PARTS, 1):
        part = parts[name]
        if runner.signal:
            break
        say(f"{number} of {len(PARTS)}: {title}")
        if name in settings.skip:
            part.state = "ended"
            part.problems.append(Problem(LEFT_OUT, "", "--skip was given"))
        else:
            run_part(study, part, plan(study), runner)
        say(f"  {part.outcome}, after {part.elapsed_s:.0f} s")
        save(study)
    save(study)
    if kept := tuning.best(parts["tune"]):
        say(f"{tuning.conclusion(kept)}\n{tuning.variables(kept)}")
    for _, headline in study.headlines():
        say(headline)
    print(settings.folder / "index.html", flush=True)
    return gravest(study.problems)
