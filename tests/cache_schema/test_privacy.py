"""What is packed to be given away holds no folder, no secret, and no word of a caption that stays behind."""

import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from commands import reelcache_in_process
from store_samples import SUFFIX, both_formats

from reelcache import ReelcacheError, annotate, compact_store, import_features, open_store, pack_stores, remove_items
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.cache_schema.word_vectors import cache_words, cached_words
from reelcache.privacy import without_paths, without_places

URL = "https://me:secretpassword@host.example/secretbucket/{}?X-Amz-Signature=secretsignature"
JOINT = Provenance(
    kind="hf:clip",
    type="vectors",
    settings={"pool": "joint"},
    identity={"reader": "pyav"},
    notes={"model_folder": "/home/secretuser/clip", "weights_file": "clip", "spec": "look=hf:/home/secretuser/clip"},
)
OWN = Provenance(
    kind="mine:Own",
    type="vectors",
    settings={"table": "~/secretclient/table.txt", "servers": [URL.format("embed")]},
    identity={"reader": "pyav"},
    notes={"spec": f"own=mine:Own,table=~/secretclient/table.txt,servers={URL.format('embed')}"},
)


def every_byte(path):
    """The files as they are, every zlib and gzip stream within them, and each array as h5py or zarr reads it."""
    parts = []
    for file in (file for file in [path, *path.rglob("*")] if file.is_file()):
        parts += [file.name.encode(), data := file.read_bytes()]
        for start in (at for at, byte in enumerate(data) if byte in b"\x78\x1f"):
            with suppress(zlib.error):
                parts.append(zlib.decompressobj(wbits=47).decompress(data[start:]))
        if file.suffix == ".h5":
            with h5py.File(file) as root:
                parts += [repr(array[()].tolist()).encode() for group in root.values() for array in group.values()]
        elif file.name == "zarr.json" and file.parent.suffix == ".zarr":
            groups = (group for _, group in zarr.open_group(file.parent, mode="r").groups())
            parts += [repr(array[:].tolist()).encode() for group in groups for _, array in group.arrays()]
    return b"\n".join(parts).replace(b"\0", b"")  # NumPy keeps text as UTF-32.


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with create_store("s").writer() as writer:
        for name, provenance in (("look", JOINT), ("own", OWN)):
            writer.declare(name, provenance)
            for id in ("a", "b", "secretgone", "secrettrained"):
                source = Source(1, 1, id, f"secretshoot/{id}.mp4", folder="secretdigest")
                writer.add(name, id, {"values": np.ones((1, 2), "f4")}, source)
        reason = f"cannot open '/mnt/secret disk/c.mp4' or {URL.format('c.mp4')}"
        writer.fail("look", "c", Source(1, 1, "c", "c.mp4"), reason)
    Path("secretexports").mkdir()
    np.save("secretexports/a.npy", np.ones(2))
    import_features("s", "secretexports", "imported")
    Path("c.csv").write_text(
        "id,caption,split\n/home/secretuser/a.mp4,A dog doesn't run,test\nb,a cat,test\nc,a bird,test\n"
        f"{URL.format('waiting.mp4')},a fish,test\nsecretgone,secretwithdrawn,test\nsecrettrained,secretword,train\n"
    )
    annotate("s", "c.csv")
    words = ["dog", "does", "n't", "secretwithdrawn", "secretword"]
    cache_words(open_store("s"), "look", dict.fromkeys(words, np.ones(2, "f2")))
    remove_items("s", ["secretgone"])
    return tmp_path / "s"


@both_formats
def test_no_byte_of_a_pack_or_its_card_is_private(store, format):
    planted = [
        "user",
        "client",
        "password",
        "bucket",
        "signature",
        "shoot",
        "digest",
        "exports",
        "gone",
        "withdrawn",
        "trained",
        "word",
    ]
    held = every_byte(store)
    assert [word for word in planted if f"secret{word}".encode() not in held] == []
    out = Path("upload", f"p{SUFFIX[format]}")
    reelcache_in_process("pack", store, "--split", "test", "--out", out, "--card", "--repo", "me/set")
    given = every_byte(out.parent)
    assert b"a fish" in given and b"me/set" in given
    assert b"secret" not in given and store.parent.name.encode() not in given
    packed = open_store(out)
    assert list(cached_words(packed, "look")) == ["dog", "does", "n't"]
    assert [packed[name].provenance.fingerprint for name in ("look", "own")] == [JOINT.fingerprint, OWN.fingerprint]
    assert pack_stores([store, out], "both.h5", features=["own"], last_wins=True).items == {"own": 3}


def test_compaction_erases_the_words_of_withdrawn_captions(store):
    compact_store(store)
    assert b"secretwithdrawn" not in every_byte(store)
    assert list(cached_words(open_store(store), "look")) == ["dog", "does", "n't", "secretword"]


def test_a_name_that_spells_out_a_folder_is_not_packed(tmp_path):
    with create_store(tmp_path / "s").writer() as writer:
        writer.declare("hf__home_secretuser_clip", JOINT)
    with pytest.raises(ReelcacheError, match="reelcache rename"):
        pack_stores([tmp_path / "s"], tmp_path / "p.h5")


def test_a_models_folder_that_looks_like_a_name_on_the_hub_is_cut_too():
    local = replace(JOINT, kind="hf:client/clip", notes={"model_folder": "client/clip", "spec": "look=hf:client/clip"})
    assert "client" not in str(local.for_sharing()) and local.for_sharing().fingerprint == local.fingerprint


@pytest.mark.parametrize("place", ["/a/b/x.mp4", "~/a/x.mp4", "../a/x.mp4", "C:\\a\\x.mp4", URL.format("x.mp4")])
def test_only_the_last_part_of_a_place_is_kept(place):
    assert without_places({"files": [place], "model": "google/siglip"}) == {
        "files": ["x.mp4"],
        "model": "google/siglip",
    }
    assert without_paths(f"3/4 of '{place}' is lost") == "3/4 of 'x.mp4' is lost"
