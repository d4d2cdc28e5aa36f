"""Does the whole study on a cluster, unattended, into one folder with one page to read."""

import argparse
import json
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NoReturn

from study import conduct, model, parts, process

ROOT = Path(__file__).resolve().parents[1]
EXIT_STATUSES = """Exit status, the first that applies: 2 bad usage or input; 1 a wrong result or a
failed check; 3 a part failed or ran out of time; 4 something was left out; 0 the study is whole.
The doctor's warnings are shown, and leave the status as it is."""


def refuse(status: int, message: str) -> NoReturn:
    process.say(f"bench/cluster: {message}")
    sys.exit(status)


def part_names(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in parts.NAMES:
            raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(parts.NAMES)}")
    return names


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/cluster", description=__doc__, epilog=EXIT_STATUSES)
    add = parser.add_argument
    add("hostfile", metavar="HOSTFILE", type=Path, help="one [USER@]HOST a line")
    add("--size", default="14GB", help="the gradient on each rank (14GB)")
    add("--ssh", metavar="COMMAND", help="use this in place of ssh")
    add("--sudo", action="store_true", help="allow root on the hosts, to cap NCCL and trace CUDA")
    add("--output", metavar="FOLDER", type=Path, help="a new folder (study-DATE-TIME)")
    add("--label", metavar="TEXT", default="", help="a title for the page")
    add("--quick", action="store_true", help="a rehearsal: fewer steps, cases and engines")
    add(
        "--skip",
        metavar="PARTS",
        type=part_names,
        action="extend",
        default=[],
        help=f"leave out some of {', '.join(parts.NAMES)}",
    )
    add("--time-limit", metavar="SECONDS", type=seconds, help="for each part (set by the size)")
    add("--program", metavar="FILE", type=Path, help="use this thorring, and build none")
    return parser.parse_args()


def build() -> Path:
    if subprocess.run([ROOT / "bench/run", "--help"], stdout=subprocess.DEVNULL).returncode != 0:
        refuse(model.LEFT_OUT, "thorring could not be built")
    return ROOT / "build/thorring"


def ask(program: Path, *words: str) -> str:
    """What the program prints, unless it finds fault with its input."""
    try:
        answer = subprocess.run(
            [program, *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        refuse(model.USAGE, f"cannot run {program}: {error}")
    if answer.returncode == model.USAGE:
        refuse(model.USAGE, answer.stderr.decode(errors="replace").partition("\n")[0])
    return answer.stdout.decode(errors="replace")


def read_size(program: Path, size: str) -> int:
    try:
        return int(json.loads(ask(program, "plan", f"--size={size}", "--json=-"))["bytes"])
    except (ValueError, KeyError, TypeError):
        refuse(model.USAGE, f"{program} does not answer as thorring does")


def make_folder(folder: Path, hostfile: Path) -> None:
    if "{rank}" in str(folder):
        refuse(model.USAGE, "the folder's name cannot hold {rank}, which thorring would replace")
    try:
        folder.mkdir(parents=True)
        shutil.copyfile(hostfile, folder / "hostfile")
    except FileExistsError:
        refuse(model.USAGE, f"{folder} exists, and a study never overwrites; name a new --output")
    except OSError as error:
        refuse(model.USAGE, f"cannot make {folder}: {error.strerror}")


def main() -> int:
    arguments = parse_arguments()
    if not arguments.hostfile.is_file():
        refuse(model.USAGE, f"{arguments.hostfile} is not a file")
    program = arguments.program.absolute() if arguments.program else build()
    size_bytes = read_size(program, arguments.size)
    # With `false` for ssh, the hostfile is read and no host is touched.
    ask(program, "run", f"--hostfile={arguments.hostfile}", "--ssh=false")
    folder = (arguments.output or Path(time.strftime("study-%Y%m%d-%H%M%S"))).absolute()
    make_folder(folder, arguments.hostfile)
    settings = model.Settings(
        program=program,
        hostfile=arguments.hostfile,
        folder=folder,
        size_bytes=size_bytes,
        ssh=arguments.ssh,
        sudo=arguments.sudo,
        quick=arguments.quick,
        label=arguments.label,
        skip=frozenset(arguments.skip),
        time_limit_s=arguments.time_limit,
    )
    runner = process.Runner()
    try:
        status = conduct.conduct(settings, runner)
    except OSError as error:
        refuse(model.FAILED, f"the study cannot go on: {error}")
    if runner.signal:
        signal.signal(runner.signal, signal.SIG_DFL)
        signal.raise_signal(runner.signal)
    return status


if __name__ == "__main__":
    sys.exit(main())
