"""Formats sizes and times as the program prints them."""

from collections.abc import Sequence


def scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    factor, name = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{value / factor:.4g} {name}"


def size(count: float) -> str:
    return scaled(count, [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")])


def seconds(count: float) -> str:
    return scaled(count, [(1, "s"), (1e-3, "ms"), (1e-6, "us")])
