"""Runs the jobs in turn within their time limits, and saves the results after every job."""

import dataclasses
import json
import sys
import time
from pathlib import Path

from . import markdown
from .bundle import UnavailableError
from .parts import LONGEST_PART_S, PARTS, Job, Settings
from .process import GRACE_S, Processes, say
from .results import FAILED, LEFT_OUT, OK, Report, Result, check, worst_status

LOG = "gpu.log"
# For the job that looks for a GPU. Starting CUDA takes a few seconds.
LONGEST_PROBE_S = 20


@dataclasses.dataclass
class Study:
    settings: Settings
    processes: Processes
    gpu: str = "GPU"
    results: list[Result] = dataclasses.field(default_factory=list)


def replace_file(path: Path, text: str) -> None:
    """A reader sees the old text or the new text, and never a part."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def take_report(path: Path) -> Report:
    """Reads a job's report and removes the file. The result is empty if the job wrote none."""
    try:
        return dict(json.loads(path.read_text(errors="replace")))
    except (OSError, ValueError):
        return {}
    finally:
        path.unlink(missing_ok=True)


def save(study: Study) -> str:
    """Writes gpu.json and rows.md, and returns the text of rows.md."""
    settings = study.settings
    summary = {
        "schema": 1,
        "simulated": settings.simulated,
        "gpu": study.gpu,
        "commit": settings.commit,
        "jobs": [{"outcome": each.outcome} | dataclasses.asdict(each) for each in study.results],
    }
    text = markdown.render(study.results, study.gpu, settings.commit, settings.simulated)
    replace_file(settings.folder / "gpu.json", json.dumps(summary, indent=1) + "\n")
    replace_file(settings.folder / "rows.md", text)
    return text


def run_job(study: Study, part: str, job: Job, limit_s: float) -> Result:
    """`limit_s` includes the time that a job is given to stop after it is interrupted."""
    settings = study.settings
    report_path = settings.scratch / "report.json"
    argv = {
        "thorring": [str(settings.build / "thorring"), *job.arguments, f"--json={report_path}"],
        "kernels": [str(settings.build / "kernels")],
        "pytest": [sys.executable, "-m", "pytest", *job.arguments],
    }[job.program]
    start = time.monotonic()
    deadline = start + max(limit_s - GRACE_S, limit_s / 2)
    finished = study.processes.run(argv, settings.folder / LOG, deadline)
    result = Result(part, job.subject, round(time.monotonic() - start, 1))
    result.report = take_report(report_path)
    if finished.status is None:
        overran = f"it ran out of its share of the time limit, {limit_s:.0f} s"
        result.add_problem(FAILED, "it was interrupted" if study.processes.signal else overran)
    check(job, finished, result)
    return result


def find_gpu(study: Study) -> None:
    """Learns the GPU's name. If a GPU is present but this job fails, the tests will say why."""
    job = Job("", "thorring", ["run", "-n1", "--example", "--engine=ring", "--device=cuda"])
    result = run_job(study, "", job, LONGEST_PROBE_S)
    if result.status == LEFT_OUT:
        reason = result.problems[0].reason
        raise UnavailableError(f"there is no usable GPU ({reason}); --rehearse needs none")
    for step in result.report.get("results", []):
        study.gpu = step["ranks"][0]["gpu"]


def run_part(study: Study, name: str, deadline: float) -> None:
    jobs = PARTS[name].list_jobs(study.settings)
    for index, job in enumerate(jobs):
        if study.processes.signal:
            return
        say(f"{name}: {job.subject}")
        if any(each.subject == job.needs and each.status != OK for each in study.results):
            result = Result(name, job.subject)
            result.add_problem(LEFT_OUT, "the smaller job before it did not pass")
        else:
            # A job may take more than an equal share of the time that is left, but not all
            # of it, so that a job that hangs leaves time for the others.
            share = 2 / (len(jobs) - index + 1)
            result = run_job(study, name, job, share * max(deadline - time.monotonic(), 0))
        say(f"  {result.outcome}, after {result.elapsed_s:.0f} s")
        study.results.append(result)
        save(study)


def run_parts(settings: Settings, names: list[str], processes: Processes) -> int:
    """Returns the exit status."""
    study = Study(settings, processes)
    settings.folder.mkdir(parents=True, exist_ok=True)
    allowed_until = time.monotonic()
    find_gpu(study)
    say(f"On the {study.gpu}. The jobs' output goes to {settings.folder / LOG}.")
    for name in names:
        # A part also gets the time that the earlier parts did not use.
        allowed_until += PARTS[name].limit_s
        deadline = min(allowed_until, time.monotonic() + LONGEST_PART_S)
        if settings.time_limit_s:
            deadline = time.monotonic() + settings.time_limit_s
        run_part(study, name, deadline)
    print(save(study), end="", flush=True)
    return worst_status([problem for result in study.results for problem in result.problems])
