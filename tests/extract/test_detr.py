import json

import av
import numpy as np
import pytest
import torch
from clips import write_fractal
from golden_vectors import assert_exports, assert_halves, built, pixels

from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.detr import PREDICATES, Detr, geometric_triplets
from reelcache.extract.weights import locate_weights


def detect(detr, network, frames):
    outputs = {key: values.numpy() for key, values in network(frames).items()}
    return detr.finish(outputs | {"times": np.arange(len(frames))})


@pytest.mark.parametrize("frames", ["generated", "real"])
def test_agrees_with_transformers(request, tmp_path, frames):
    transformers = pytest.importorskip("transformers")
    if frames == "real":
        real_data, threshold = request.getfixturevalue("real_data"), 0.5
        clips = sorted((real_data / "msrvtt/videos").iterdir())[1:3] + sorted((real_data / "msvd/videos").iterdir())[:1]
    else:
        clips, threshold = [write_fractal(tmp_path / "fractal.mp4")], 0.05
    folder = locate_weights("detr", None, Detr().origin())
    detr = Detr(weights=folder, size=320, max_objects=100, threshold=threshold)
    network, names = built(detr), detr.labels()["objects"]
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 320, "longest_edge": 533})
    pipeline = transformers.pipeline("object-detection", str(folder), image_processor=processor, device="cpu")
    for clip in clips:
        with av.open(clip) as container:
            image = next(container.decode(video=0)).to_image()
        expected = sorted(pipeline(image, threshold=threshold), key=lambda found: -found["score"])
        item = detect(detr, network, torch.from_numpy(np.array(image)[None]).movedim(-1, 1))
        assert expected
        assert [names[label] for label in item["labels"]] == [found["label"] for found in expected]
        np.testing.assert_allclose(item["scores"], [found["score"] for found in expected], atol=1e-4)
        boxes = np.array([list(found["box"].values()) for found in expected]).clip(0, image.size * 2)
        np.testing.assert_allclose(item["boxes"] * (image.size * 2), boxes, atol=1)  # It truncates to whole pixels.


@pytest.mark.parametrize("frame", [(24, 32), (90, 37), (36, 64), (64, 64), (200, 500)])
def test_pixels_are_those_of_transformers(frame):
    transformers = pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 107})
    frames = pixels(1, *frame)
    prepare, _ = built(Detr(weights="random", size=64))
    torch.testing.assert_close(prepare(frames), processor(frames, return_tensors="pt")["pixel_values"])


def test_random_network_exports_halves_and_finds_triplets():
    detr = Detr(weights="random", size=64, max_objects=4)
    network, frames = built(detr), pixels(2, 30, 40)
    outputs = assert_exports(network, frames)
    item = detect(detr, network, frames)
    assert (len(item["boxes"]), len(item["triplets"])) == (2 * 4, 2 * 6)
    assert item["labels"].max() < len(detr.labels()["objects"])
    assert_halves(network, frames[:1], outputs)


@pytest.mark.parametrize(
    ("other", "predicate"),
    [
        ((0, 0, 1, 1), "inside"),
        ((0.45, 0.45, 0.5, 0.5), "around"),
        ((0.5, 0.4, 0.8, 0.6), "overlapping"),
        ((0.59, 0.3, 0.9, 0.6), "left of"),
        ((0, 0.5, 0.1, 0.7), "right of"),
        ((0.3, 0.8, 0.6, 1), "above"),
        ((0.5, 0, 0.5, 0), "below"),
    ],
)
def test_predicate_reads_from_subject_to_object(other, predicate):
    triplets = geometric_triplets(np.array([(0.4, 0.4, 0.6, 0.6), other]))
    assert triplets.tolist() == [[0, PREDICATES.index(predicate), 1]]


def test_frames_with_no_object_or_one_have_no_triplets():
    probabilities = np.array([[[0.1, 0.2]], [[0.1, 0.8]]])
    item = Detr().finish({"probabilities": probabilities, "boxes": np.full((2, 1, 4), 0.5), "times": np.arange(2)})
    assert (item["labels"].tolist(), item["box_frames"].tolist(), item["triplets"].shape) == ([1], [1], (0, 3))


@pytest.mark.parametrize(
    ("config", "message"),
    [({"id2label": {"0": "cat"}, "dilation": True}, "has dilation=True"), ({}, "Cannot read DETR's class names")],
)
def test_unusable_config_is_explained(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ReelcacheError, match=message):
        Detr(weights=str(tmp_path)).labels()
