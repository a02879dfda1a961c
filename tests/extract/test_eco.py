import pytest
import torch
from golden_vectors import (
    assert_exports,
    assert_golden,
    assert_halves,
    built,
    golden_input,
    golden_state,
    hollow_state,
    pixels,
    saved,
)

from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.eco import Eco


def as_published(state):
    return {"epoch": 3, "arch": "ECO", "state_dict": {f"module.base_model.{key}": v for key, v in state.items()}}


@pytest.mark.parametrize(("variant", "frames"), [("full", 8), ("full", 32), ("lite", 8)])
def test_matches_golden_vector(tmp_path, variant, frames):
    path = saved(tmp_path, as_published(golden_state(f"eco_{variant}")))
    _, network = built(Eco(weights=path, variant=variant))
    assert_golden(network(golden_input(frames, 224, 224, 100))["values"], f"eco_{variant}_t{frames}")


def test_loads_old_file_with_the_other_classifier_and_feeds_it_bgr(tmp_path):
    state = {key: v for key, v in hollow_state("eco_lite").items() if "num_batches" not in key and "fc_" not in key}
    checkpoint = as_published(state)
    checkpoint["state_dict"]["module.new_fc.weight"] = torch.zeros(400, 512)
    path = saved(tmp_path, checkpoint, _use_new_zipfile_serialization=False)
    normalise, network = built(Eco(weights=path, variant="lite"))
    assert all(torch.equal(network.get_parameter(key), state[key]) for key, _ in network.named_parameters())
    assert normalise(torch.tensor([[10, 20, 30]], dtype=torch.uint8)).tolist() == [[30 - 104, 20 - 117, 10 - 128]]


@pytest.mark.parametrize(
    ("held", "asked", "change", "message"),
    [
        ("lite", "lite", {"res3a_1.weight": torch.zeros(1)}, "older, different ECO of zhang-can"),
        ("lite", "full", {}, "is ECO Lite. Add variant=lite"),
        ("full", "lite", {}, "is ECO Full. Add variant=full"),
        ("lite", "lite", {"res4a_down.bias": torch.zeros(1)}, "misshapen: res4a_down.bias"),
    ],
)
def test_wrong_checkpoint_is_explained(tmp_path, held, asked, change, message):
    path = saved(tmp_path, as_published(hollow_state(f"eco_{held}") | change))
    with pytest.raises(ReelcacheError, match=message):
        Eco(weights=path, variant=asked).network()


def test_random_network_exports_and_halves():
    network, clips = built(Eco(weights="random")), pixels(2, 4, 32, 32)
    outputs = assert_exports(network, clips)
    assert outputs["values"].shape == (2, 1536)
    assert not torch.allclose(*outputs["values"], rtol=1e-3)
    assert_halves(network, clips[:1], outputs)


def test_frames_are_spread_unless_a_stride_is_given():
    assert (Eco().input().length, Eco().input().stride) == (32, None)
    assert Eco(frames=16, stride=16).input().stride == 16


@pytest.mark.parametrize("frames", [0, 6, 4000])
def test_bad_frame_count_is_refused(frames):
    with pytest.raises(ValueError, match=f"frames={frames} must be a multiple of 4"):
        Eco(frames=frames)
