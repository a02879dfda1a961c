import numpy as np
import pytest
import torch
from golden_vectors import assert_exports, assert_golden, built, golden_input, golden_state, hollow_state, pixels, saved

from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.c3d import C3d

CONVOLUTIONS = ["conv1", "conv2", "conv3a", "conv3b", "conv4a", "conv4b", "conv5a", "conv5b"]
MMACTION2 = {name: f"{name}{'a' * (len(name) == 5)}.conv" for name in CONVOLUTIONS} | {"fc6": "fc6", "fc7": "fc7"}
JFZHANG95 = dict(zip(CONVOLUTIONS, (f"features.{n}" for n in (0, 3, 6, 8, 11, 13, 16, 18)), strict=True))
JFZHANG95 |= {"fc6": "classifier.0", "fc7": "classifier.3", "fc8": "classifier.6"}
DAVIDEA = {name: name for name in JFZHANG95}


def renamed(state, names):
    parts = {key: key.split(".") for key in state}
    return {f"{names[layer]}.{part}": state[key] for key, (layer, part) in parts.items() if layer in names}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    # c3d.pickle is older than torch's zip format.
    return saved(tmp_path_factory.mktemp("c3d"), golden_state("c3d"), _use_new_zipfile_serialization=False)


@pytest.mark.parametrize(
    ("options", "name"), [({}, "c3d_fc6"), ({"layer": "fc7"}, "c3d_fc7"), ({"pool5": "caffe"}, "c3d_fc6_ceilpool5")]
)
def test_matches_golden_vector(checkpoint, options, name):
    _, network = built(C3d(weights=checkpoint, **options))
    assert_golden(network(golden_input(16, 112, 112, 100))["values"], name)


@pytest.mark.parametrize(
    ("names", "options", "fed"),
    [
        (DAVIDEA, {}, [30 - 90.25, 20 - 97.66, 10 - 101.41]),
        (MMACTION2, {}, [10 - 104, 20 - 117, 30 - 128]),
        (JFZHANG95, {}, [30 - 90, 20 - 98, 10 - 102]),
        (MMACTION2, {"channels": "bgr", "mean": "1/2/3.5"}, [29, 18, 6.5]),
    ],
)
def test_layout_decides_keys_and_pixels(tmp_path, names, options, fed):
    state = hollow_state("c3d")
    normalise, network = built(C3d(weights=saved(tmp_path, renamed(state, names)), **options))
    assert all(torch.equal(value, state[key]) for key, value in network.state_dict().items())
    assert normalise(torch.tensor([[10, 20, 30]], dtype=torch.uint8))[0].tolist() == pytest.approx(fed)


def test_faulty_keys_are_named(tmp_path):
    state = hollow_state("c3d") | {"fc6.bias": torch.zeros(3), "bn1.weight": torch.zeros(3)}
    del state["conv4a.bias"]
    with pytest.raises(ReelcacheError, match=r"missing: conv4a.bias; unexpected: bn1.weight; misshapen: fc6.bias"):
        C3d(weights=saved(tmp_path, state)).network()


def test_another_network_is_refused(tmp_path):
    with pytest.raises(ReelcacheError, match="not a C3D checkpoint"):
        C3d(weights=saved(tmp_path, {"model": {}})).network()


def test_random_network_exports_and_suits_half_precision():
    values = assert_exports(built(C3d(weights="random")), pixels(2, 16, 112, 112))["values"]
    assert values.shape == (2, 4096)
    assert 0.1 < values.max() < 1000
    assert not torch.equal(values[0], values[1])


def test_clips_are_averaged_unless_each_is_asked_for():
    fields = {"values": np.array([[1, 2], [3, 6]], np.float32), "times": np.array([0, 0.32])}
    mean = C3d().finish(fields)
    assert (mean["values"].tolist(), mean["values"].dtype, mean["times"].tolist()) == ([[2, 4]], np.float32, [0])
    assert C3d(clips="each").finish(fields)["values"].tolist() == [[1, 2], [3, 6]]


@pytest.mark.parametrize("options", [{"mean": "1/2"}, {"mean": "a/b/c"}, {"mean": "1/2/nan"}, {"stride": 0}])
def test_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        C3d(**options)
