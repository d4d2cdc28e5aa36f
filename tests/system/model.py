"""The training problem of docs/training.md, with numpy alone."""

import numpy as np
import xxhash

from tensors import narrow, ring_reduce, widen

COUNT = 4003
SIZE = f"--size={2 * COUNT}"


def scramble(x):
    x = (np.atleast_1d(np.uint64(x)) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def draws(count, key):
    """Returns eight pseudo-random bytes for each model."""
    return scramble(np.arange(-(-count // 8), dtype=np.uint64) ^ key).view(np.uint8).reshape(-1, 8)


def learn(parameters, seed, batch):
    count = len(parameters)
    truth = (draws(count, scramble(seed)).astype(np.float32) - 128) / 128
    draw = draws(count, scramble(scramble(seed) + np.uint64(1 + batch)))
    bits = np.unpackbits(draw[:, :2, None], axis=2, bitorder="little")
    features = 1 - 2 * bits.astype(np.float32)
    miss = np.pad(parameters - truth.ravel()[:count], (0, -count % 8)).reshape(-1, 8)
    residuals = (draw[:, 4:6].astype(np.float32) - 128) / 512
    for feature in range(8):
        residuals = residuals + features[:, :, feature] * miss[:, feature, None]
    terms = features * residuals[:, :, None]
    return ((terms[:, 0] + terms[:, 1]) / 2).ravel()[:count], (residuals**2).mean() / 2


def train(worlds, dtype="BF16", seed=1, reduce=ring_reduce, count=COUNT):
    """Runs one step for each world size given. Returns the parameters and the last loss."""
    parameters, batches = narrow(dtype, np.zeros(count)), 0
    for world in worlds:
        values = widen(dtype, parameters)
        gradients, losses = zip(
            *(learn(values, seed, batches + rank) for rank in range(world)), strict=True
        )
        mean = reduce(dtype, "avg", [narrow(dtype, gradient) for gradient in gradients])
        parameters = narrow(dtype, values - widen(dtype, mean) / 32)
        batches += world
    return parameters, np.mean(losses)


def params_hash(worlds, **how):
    return xxhash.xxh3_64_hexdigest(train(worlds, **how)[0].tobytes())
