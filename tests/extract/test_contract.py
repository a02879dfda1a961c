"""What an author of an extractor can rely on."""

from dataclasses import dataclass, field, make_dataclass

import numpy as np
import pytest
from clips import write_clip
from torch import nn
from toy_store import make_toy_store

import reelcache
from reelcache import Annotations, Extractor, Frames, Stored, extract_features, open_store
from reelcache.errors import UsageError
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.registry import Spec, extractor_class, kinds


@pytest.fixture
def register(monkeypatch):
    """Makes a class the kind ``mine``."""

    def run(cls):
        monkeypatch.setattr("reelcache.extract.registry.kinds", lambda: {"mine": cls})
        monkeypatch.setattr("reelcache.extract.registry.import_class", lambda target: target)

    return run


def bound(text="mine"):
    return bind_features([Spec.parse(text) if isinstance(text, str) else text], reader="pyav", stored={})[0]


@pytest.mark.parametrize("kind", kinds())
def test_every_built_in_kind_is_an_extractor_with_no_near_miss(kind, caplog):
    cls, _ = extractor_class(kind + "model" * kind.endswith(":"))
    assert cls.__bases__ != (object,) and issubclass(cls, Extractor) and not caplog.text


@pytest.mark.parametrize(
    ("typed", "meant"), [("foward", "forward"), ("finnish", "finish"), ("prepair", "prepare"), ("verson", "version")]
)
def test_a_misspelt_step_is_refused(register, typed, meant):
    register(type("Mine", (Extractor,), {"input": lambda self: Frames(fps=1), typed: lambda self, rows: rows}))
    with pytest.raises(UsageError, match=f"has '{typed}'.*Did you mean '{meant}'"):
        bound()


def test_a_near_miss_that_cannot_change_the_values_is_a_warning(register, caplog):
    register(type("Mine", (Extractor,), {"input": lambda self: Frames(fps=1), "batch_row": 3}))
    assert bound().input == Frames(fps=1)
    assert "has 'batch_row'" in caplog.text


def test_a_class_that_does_not_extend_extractor_is_told_to(register):
    register(type("Mine", (), {"input": lambda self: Frames(fps=1)}))
    with pytest.raises(UsageError, match=r"Write `class Mine\(reelcache.Extractor\):`"):
        bound()


@pytest.mark.parametrize(
    ("options", "message"), [({"crop": 16}, "crop=16 must be a tuple"), ({"interpolation": "cubic"}, "'bicubic'")]
)
def test_a_malformed_request_is_explained(register, options, message):
    register(type("Mine", (Extractor,), {"input": lambda self: Frames(fps=1, **options)}))
    with pytest.raises(UsageError, match=message):
        bound()


@pytest.mark.parametrize("default", [1.0, 2.0])
def test_an_added_option_stays_out_of_the_fingerprint_at_its_former_value(register, default):
    @dataclass(frozen=True)
    class Before(Extractor):
        def input(self):
            return Frames(fps=1)

    @dataclass(frozen=True)
    class After(Before):
        gain: float = field(default=default, metadata={"formerly": 1.0})

    register(Before)
    released = bound().provenance
    register(After)
    assert bound("mine,gain=1").provenance.fingerprint == released.fingerprint
    assert bound("mine,gain=2").provenance.fingerprint != released.fingerprint
    assert bound(spec_of("mine", released, None)).extractor.gain == 1


def test_so_does_one_that_is_added_to_frames(register):
    added = [("flip", bool, field(default=False, metadata={"formerly": False}))]
    later = make_dataclass("Frames", added, bases=(Frames,), frozen=True, kw_only=True)
    fingerprints = []
    for request in (Frames(fps=1), later(fps=1), later(fps=1, flip=True)):
        register(type("Mine", (Extractor,), {"input": lambda self, request=request: request}))
        fingerprints.append(bound().provenance.fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.mark.parametrize("step", ["prepare", "finish"])
@pytest.mark.parametrize("wanted", [Stored(feature="look"), Annotations()], ids=["stored", "annotations"])
def test_a_value_error_in_a_derived_extractor_costs_one_item(register, tmp_path, step, wanted):
    calls = []

    def picky(self, given):
        calls.append(1)
        if len(calls) == 3:
            raise ValueError("not this one")
        return {"values": np.ones((1, 2))}

    register(type("Mine", (Extractor,), {"input": lambda self: wanted, step: picky}))
    failures = extract_features([], store := make_toy_store(tmp_path, items=8), "mine").failures
    assert list(failures.values()) == [{"mine": "not this one"}]
    assert len(open_store(store)["mine"]) == 7


class MeanLength(nn.Module):
    def forward(self, batch):
        return {"values": (batch["lengths"] * batch["mask"]).sum(1, keepdim=True) / batch["mask"].sum(1, keepdim=True)}


class WordLengths(Extractor):
    batch_rows = 48

    def input(self):
        return Annotations()

    def prepare(self, rows):
        words = [caption.split() for caption in rows[0].captions]
        lengths = np.array([[*map(len, caption), *[9] * 8][:8] for caption in words], np.float32)
        return {"lengths": lengths, "mask": np.arange(8) < np.array([[len(caption)] for caption in words])}

    def network(self):
        return MeanLength()


def test_annotations_reach_a_network_as_several_tensors_with_a_mask(register, tmp_path, device):
    register(WordLengths)
    assert not extract_features([], make_toy_store(tmp_path), "mine", device=device).failures
    store = open_store(tmp_path)
    for item_id, note in store.annotations().items():
        expected = [[np.mean(list(map(len, caption.split())))] for caption in note.captions]
        np.testing.assert_allclose(store["mine"][item_id]["values"], expected, rtol=1e-6)


def test_media_rows_can_be_several_tensors_too(tmp_path):
    extract_features(write_clip(tmp_path / "a.mp4"), tmp_path / "store", "n=own_extractors:OddNumbers", device="cpu")
    assert open_store(tmp_path / "store")["n"]["a"]["values"][:, 0].tolist() == [0, 5, 0, 15, 0, 25, 0, 35, 0, 45]


def test_a_network_on_annotations_needs_a_step_that_makes_numbers_of_them(register, tmp_path):
    register(type("Mine", (Extractor,), {"input": lambda self: Annotations(), "forward": lambda self, batch: {}}))
    with pytest.raises(reelcache.ReelcacheError, match=r"needs prepare\(\)"):
        extract_features([], make_toy_store(tmp_path, items=4), "mine")


def test_a_damaged_input_costs_neither_what_was_derived_from_it_nor_a_dataset_its_items(register, tmp_path):
    register(
        type(
            "Mine", (Extractor,), {"input": lambda self: Stored(feature="look"), "finish": lambda self, fields: fields}
        )
    )
    store = make_toy_store(tmp_path, items=4)
    (segment,) = store.glob("segments/*.h5")
    extract_features([], store, "mine")
    segment.unlink()
    reelcache.verify_store(store)
    assert extract_features([], store, "mine").due == {"mine": 0} and len(open_store(store)["mine"]) == 4
    with pytest.raises(reelcache.ReelcacheError, match=segment.name):
        reelcache.StoreDataset(store, ["look"])
