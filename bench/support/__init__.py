"""What the benchmarks and the tests share: a simulated cluster, and ways to run the program."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
