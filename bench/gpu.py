"""Runs everything that needs a GPU, on a machine that needs no network and no compiler."""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from gpu_study import bundle, machine, parts, process, runner
from gpu_study.results import FAILED, LEFT_OUT, OK, USAGE

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_BUNDLE = ROOT / "build-bundle"
EXIT_STATUSES = """Exit status, the first that applies: 2 bad usage; 1 a wrong result, a failed test
or a missed target; 3 a job failed or ran out of time; 4 something was left out; 0 all passed."""


def refuse(status: int, message: str) -> NoReturn:
    process.say(f"bench/gpu: {message}")
    sys.exit(status)


def part_name(text: str) -> str:
    if text not in parts.PARTS:
        raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(parts.PARTS)}")
    return text


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/gpu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("prepare", help="build, and make the bundle").add_argument
    add("folder", metavar="FOLDER", nargs="?", type=Path, help="where it goes (build-bundle)")
    add("--no-build", action="store_true", help="take build-test as it is")

    add = commands.add_parser("run", help="run the bundle", epilog=EXIT_STATUSES).add_argument
    add("parts", metavar="PART", nargs="*", type=part_name, help=f"{', '.join(parts.PARTS)} (all)")
    add("--rehearse", action="store_true", help="run on the simulators, and give no timings")
    add("--output", metavar="FOLDER", type=Path, help="for the results (study-gpu-DATE-TIME)")
    add("--gigabytes", metavar="N", type=positive, help="the gradient on each rank (14)")
    add("--match", metavar="EXPRESSION", help="run only the tests that pytest's -k would")
    add("--time-limit", metavar="SECONDS", type=positive, help="for each part, in place of its own")
    return parser.parse_args()


def build() -> None:
    folder = ROOT / "build-test"
    commands: list[list[str | Path]] = [
        [ROOT / "docker/install-dependencies", "build", "test"],
        ["cmake", "-S", ROOT, "-B", folder, "-DTHORRING_TESTS=ON"],
        ["cmake", "--build", folder, "-j", str(os.cpu_count())],
    ]
    process.say("Building build-test")
    for command in commands:
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
            refuse(LEFT_OUT, "thorring and its tests could not be built")


def prepare(arguments: argparse.Namespace) -> int:
    folder = (arguments.folder or DEFAULT_BUNDLE).resolve()
    if folder.exists() and not (folder / bundle.MANIFEST).exists():
        refuse(USAGE, f"{folder} exists and is not a bundle; name another folder")
    if (ROOT / bundle.MANIFEST).exists():
        refuse(USAGE, "this is a bundle already; prepare one from the checkout")
    if not arguments.no_build:
        build()
    size_bytes = bundle.prepare(ROOT, folder)
    process.say(f"The bundle holds {size_bytes / 1e6:.1f} MB. Copy it, and run its bench/gpu run.")
    print(folder)
    return OK


def run(arguments: argparse.Namespace) -> int:
    root = ROOT if (ROOT / bundle.MANIFEST).exists() else DEFAULT_BUNDLE
    if not (root / bundle.MANIFEST).exists():
        refuse(USAGE, f"there is no bundle in {root}; make it with bench/gpu prepare")
    folder = (arguments.output or Path(time.strftime("study-gpu-%Y%m%d-%H%M%S"))).absolute()
    if (folder / runner.LOG).exists():
        refuse(USAGE, f"{folder} holds an earlier run; name another --output")
    gigabytes = arguments.gigabytes or (0.002 if arguments.rehearse else 14)
    processes = process.Processes()
    with tempfile.TemporaryDirectory(prefix="thorring-gpu-") as scratch:
        settings = parts.Settings(
            build=machine.set_up(root, Path(scratch), arguments.rehearse),
            scratch=Path(scratch),
            folder=folder,
            commit=bundle.read_manifest(root)["commit"],
            size_bytes=round(gigabytes * 1e9),
            simulated=arguments.rehearse,
            match=arguments.match,
            time_limit_s=arguments.time_limit,
        )
        names = [name for name in parts.PARTS if name in (arguments.parts or parts.PARTS)]
        status = runner.run_parts(settings, names, processes)
    if processes.signal:
        signal.signal(processes.signal, signal.SIG_DFL)
        signal.raise_signal(processes.signal)
    return status


def main() -> int:
    arguments = parse_arguments()
    try:
        return prepare(arguments) if arguments.command == "prepare" else run(arguments)
    except bundle.UnavailableError as error:
        refuse(LEFT_OUT, str(error))
    except OSError as error:
        refuse(FAILED, f"the run cannot go on: {error}")


if __name__ == "__main__":
    sys.exit(main())
