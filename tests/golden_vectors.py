"""Seeded weights and inputs that reproduce the vectors in golden/, and checks that every network gets."""

import zlib
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parent / "golden"


def noise(name, shape):
    return 2 * np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape) - 1


def weight(key, shape):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u, fan_in = noise(key, shape), np.prod(shape[1:])
    if key.endswith("running_var"):
        offset, scale = 1, 0.5
    elif key.endswith(("running_mean", "bias")):
        offset, scale = 0, 0.1
    elif key.endswith(".bn3.weight"):
        offset, scale = 0.25, 0.05
    elif len(shape) == 1:
        offset, scale = 1, 0.2
    elif key in ("entity_embed.weight", "triplet_embed.weight", "so_embed.weight"):
        offset, scale = 0, 1
    elif key.endswith("out_proj.weight") or ".linear2" in key or key == "input_proj.weight":
        offset, scale = 0, np.sqrt(0.5 / fan_in)
    else:
        offset, scale = 0, np.sqrt((600 if key == "so_mask_conv.1.weight" else 6) / fan_in)
    u *= scale
    u += offset
    return torch.from_numpy(u).float()


def shapes(network):
    rows = (line.split("\t") for line in (FOLDER / f"{network}.keys.tsv").read_text().splitlines()[1:])
    return {key: () if shape == "scalar" else tuple(map(int, shape.split("x"))) for key, shape in rows}


def golden_state(network):
    return {key: weight(key, shape) for key, shape in shapes(network).items()}


def hollow_state(network):
    """The public keys, each filled with a number of its own. Saved, it takes almost no space."""
    return {key: torch.tensor(float(index)).expand(shape) for index, (key, shape) in enumerate(shapes(network).items())}


def golden_input(frames, height, width, amplitude):
    """A batch of one clip, (1, 3, T, H, W)."""
    c, t, y, x = np.ogrid[:3, :frames, :height, :width]
    wave = np.sin(c + 0.5 * t + 0.002 * x * y / (c + 1) + 0.05 * x - 0.03 * y)
    values = amplitude * (0.5 + (t + 1) / (2 * frames)) * (0.75 * wave + 0.25 * noise("input", wave.shape))
    return torch.from_numpy(values).float()[None]


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


def assert_golden(batch, name):
    assert_close(batch[0], torch.from_numpy(np.load(FOLDER / f"{name}.npy")))


def saved(folder, checkpoint, **options):
    path = folder / "checkpoint.pth"
    torch.save(checkpoint, path, **options)
    return str(path)


def built(extractor):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return extractor.network().eval().requires_grad_(False)


def pixels(*shape):
    """Random frames with channels last in memory, as they come from a reader."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (*shape, 3), dtype=torch.uint8, generator=generator).movedim(-1, 1)


def assert_exports(network, batch):
    """Exported with a free number of rows, the network gives the eager rows for another batch. Returns those."""
    expected = network(batch)
    example = batch[:1].repeat(len(batch) + 1, *[1] * (batch.ndim - 1))
    exported = torch.export.export(network, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    found = exported.module()(batch.flip(0))
    for key, values in expected.items():
        assert_close(found[key].flip(0), values, 1e-3)
    return expected


def assert_halves(network, batch, expected):
    """In half precision the outputs point the same way. This converts the network."""
    for key, values in network.half()(batch).items():
        assert torch.cosine_similarity(values.float().flatten(1), expected[key][: len(batch)].flatten(1)).min() > 0.999
