#!/usr/bin/env python3
"""Sums gradients of many gigabytes on this machine, and checks time and memory against targets.

It needs 20 GB of free memory, and 9 GB of disk under build-bench. Arguments go to thorring run.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from support.program import output_of
from support.targets import PROGRAM, WORK, conclude, expect, prepare, thorring

MOST_EXTRA_MIB = 256
"""A rank's peak memory beyond its gradient."""
MOST_GROWTH = 1.25
"""How much longer a byte may take in the largest gradient than in the smallest."""


def run(title: str, *flags: object) -> float:
    """Checks a run's memory, and returns its seconds for each gigabyte. A wrong sum is an error."""
    (result,) = thorring("run", "--engine=ring", *flags, *sys.argv[1:])["results"]
    extra = max(rank["peak_rss_bytes"] for rank in result["ranks"]) - result["bytes"]
    pace = float(result["median_s"] / result["bytes"] * 1e9)
    print(f"{title:<26}{result['median_s']:7.2f} s {pace:6.2f} s/GB")
    expect("  MiB beyond the gradient", extra / 2**20, most=MOST_EXTRA_MIB)
    return pace


def run_sharded(folder: Path) -> None:
    """Three shards of 1.5 GB, which both ranks read."""
    files = {f"tensor{shard}": f"shard{shard}.safetensors" for shard in range(3)}
    for shard, (name, file) in enumerate(files.items()):
        path = folder / file
        run(
            f"making shard {shard}", f"-n{shard + 1}", "--size=1.5GB", "--steps=1", "--output", path
        )
        with path.open("r+b") as saved:
            header = saved.read(128).replace(b'"gradient"', f'"{name}" '.encode())
            saved.seek(0)
            saved.write(header)
    (folder / "in.json").write_text(json.dumps({"weight_map": files}))
    flags = ["--input", folder / "in.json", "--output", folder / "out.json", "--steps=1"]
    run("2 ranks, 4.5 GB of shards", "-n2", *flags)


def start_many() -> None:
    begun = time.monotonic()
    output_of(PROGRAM, "run", "-n32", "--example", "--engine=ring")
    expect("seconds for 32 ranks to start, sum and end", time.monotonic() - begun, most=2)


def main() -> None:
    prepare()
    paces = [run(f"5 ranks of {size} GB", f"--size={size}GB") for size in (0.5, 1, 2, 3.5)]
    expect("growth of the time for a byte", paces[-1] / paces[0], most=MOST_GROWTH)
    start_many()
    run("2 ranks of 9 GB", "-n2", "--size=9GB")
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        run_sharded(Path(folder))
    conclude()


if __name__ == "__main__":
    main()
