"""Reading and writing gradients as safetensors files, with --input and --output."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tensors
from support import testbed

SHAPES = {
    "h.0.weight": ("BF16", [33, 77]),
    'odd "name" é\n': ("F32", [1001]),
    "h.0.bias": ("BF16", [3]),
    "scalar": ("F16", []),
    "empty": ("F32", [0, 9]),
    "half": ("F16", [7, 5, 3]),
}


def write_inputs(folder, shapes=SHAPES, world=5):
    inputs = [tensors.invent(rank, shapes) for rank in range(world)]
    for rank, gradient in enumerate(inputs):
        tensors.save(folder / f"in{rank}", gradient)
    return inputs


def check_against_numpy(program, folder, op):
    inputs = write_inputs(folder, SHAPES if op == "avg" else SHAPES | {"counts": ("I32", [99])})
    flags = ["--input", folder / "in{rank}", "--output", folder / "out{rank}", "--op", op]
    assert program.run(*flags, "--steps=1").results[0]["dtype"] == "mixed"
    for rank in range(5):
        tensors.assert_result(tensors.load(folder / f"out{rank}"), op, inputs)


@pytest.mark.parametrize("op", ["sum", "avg", "min", "max"])
def test_mixed_tensors_match_numpy(cpu, tmp_path, op):
    check_against_numpy(cpu, tmp_path, op)


@pytest.mark.parametrize("op", ["sum", "avg"])
def test_mixed_tensors_match_numpy_on_a_gpu(gpu, tmp_path, op):
    check_against_numpy(gpu, tmp_path, op)


def test_extreme_averages_on_a_gpu(gpu, tmp_path):
    values = np.array([30000, 2**-24, 65504, np.inf] * 20, np.float16)
    tensors.save(tmp_path / "in", {"w": ("F16", values)})
    flags = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--op=avg", "--engine=ring"]
    assert gpu.run(*flags).results
    assert tensors.load(tmp_path / "out")["w"][1].tobytes() == values.tobytes()


def test_shards_may_differ_between_ranks_and_replace_an_earlier_set(cpu, tmp_path):
    output = tmp_path / "sum" / "model.safetensors.index.json"
    output.parent.mkdir()
    for op in ["sum", "max"]:
        inputs = [tensors.invent(rank, SHAPES) for rank in range(3)]
        for rank, gradient in enumerate(inputs):
            tensors.save_shards(tmp_path / f"{rank}.json", gradient, shards=2 + rank)
        flags = ["-n3", "--input", tmp_path / "{rank}.json", "--output", output, "--op", op]
        assert cpu.run(*flags).results
        tensors.assert_result(tensors.load(output), op, inputs)
        assert len(list(output.parent.iterdir())) == 3


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


BAD_FILES = {
    "truncated: it ends at byte 3": b"abc",
    "truncated: it ends inside its header": tensors.pack({"w": entry()}, b"")[:20],
    "truncated: its header describes 8": tensors.pack({"w": entry()}, bytes(7)),
    "is inconsistent: its header": tensors.pack({"w": entry()}, bytes(9)),
    "its shape needs 12 bytes": tensors.pack({"w": entry(shape=[3])}, bytes(8)),
    "overlaps": tensors.pack({"w": entry(), "v": entry(offsets=[4, 12])}, bytes(12)),
    "leaves a gap": tensors.pack({"w": entry(offsets=[4, 12])}, bytes(12)),
    "no valid shape": tensors.pack({"w": entry(shape=[2**40, 2**40])}, bytes(8)),
    "no valid data_offsets": tensors.pack({"w": entry(offsets=[8, 0])}, bytes(8)),
    "is F64; the types are": tensors.pack({"w": entry("F64", [1])}, bytes(8)),
    "duplicate object key": tensors.pack(b'{"w": {}, "w": {}}', b""),
    "limit of 100 MB": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_nothing_is_lost(cpu, tmp_path, cause):
    write_inputs(tmp_path)
    (tmp_path / "in3").write_bytes(BAD_FILES[cause])
    (tmp_path / "out").write_text("earlier")
    outcome = cpu.run("--input", tmp_path / "in{rank}", "--output", tmp_path / "out")
    outcome.assert_refused(2, "rank 3", str(tmp_path / "in3"), cause)
    assert (tmp_path / "out").read_text() == "earlier"


def test_an_index_that_lists_a_missing_tensor(cpu, tmp_path):
    tensors.save(tmp_path / "shard", tensors.invent(0, {"w": ("F32", [4])}))
    index = tmp_path / "index.json"
    index.write_text("\ufeff" + json.dumps({"weight_map": {"w": "shard", "v": "shard"}}))
    cpu.run("--input", index).assert_refused(2, "tensor 'v' is not in shard")


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"a": ("F32", [2, 3]), "c": ("F32", [4])}, ["'c'", "'b'"]),
        ({"a": ("F32", [3, 2]), "b": ("F32", [4])}, ["[3, 2]", "[2, 3]"]),
        ({"a": ("F32", [2, 3]), "b": ("I32", [4])}, ["'b' as I32", "'b' as F32"]),
        ({"a": ("F32", [2, 3])}, ["no further tensor", "'b'"]),
    ],
)
def test_files_that_differ(cpu, tmp_path, odd, words):
    write_inputs(tmp_path, {"a": ("F32", [2, 3]), "b": ("F32", [4])})
    tensors.save(tmp_path / "in0", tensors.invent(0, odd))
    cpu.run("--input", tmp_path / "in{rank}").assert_refused(3, "differ: rank 0", *words)


def test_an_input_is_never_the_output(cpu, tmp_path):
    write_inputs(tmp_path)
    outcome = cpu.run("--input", tmp_path / "in{rank}", "--output", tmp_path / "in2")
    outcome.assert_refused(2, "also an input")


def test_a_full_disk_keeps_every_earlier_output(cpu, make_testbed, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    with make_testbed(hosts=0) as machine:
        mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk]
        subprocess.run(machine.command(testbed.LAPTOP, mount), check=True)
        program = replace(cpu.on(machine, testbed.LAPTOP), flags=(*cpu.flags, "-n2"))
        assert program.run("--size=1MB", "--output", disk / "{rank}").results
        listing = f"cd '{disk}'; ls -A; md5sum *"
        before = machine.shell(testbed.LAPTOP, listing)
        outcome = program.run("--size=1MB", "--op=max", "--output", disk / "{rank}")
        outcome.assert_refused(4, "rank", "the disk is full")
        assert machine.shell(testbed.LAPTOP, listing) == before
