"""What a machine remembers between commands, and when it forgets."""

import os
import subprocess
import sys

import pytest
from commands import ENVIRONMENT
from PIL import Image

from reelcache import extract_features
from reelcache.extract import machine_cache, weights
from reelcache.extract.backends import probe
from reelcache.extract.machine_cache import remembered

NOTHING_TO_DO = """
import sys, reelcache
assert not any(reelcache.extract_features(sys.argv[1], sys.argv[2], sys.argv[3:]).due.values())
print(*sorted({"torch", "timm", "torchvision", "transformers", "openvino", "distributed"} & set(sys.modules)))
"""


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


def test_weights_are_hashed_once_and_again_after_any_change(monkeypatch, tmp_path):
    hashed, file = counting(monkeypatch, weights, "_digest"), tmp_path / "weights"
    file.write_bytes(b"abc")
    first = weights.digest_weights(str(file), None)
    assert weights.digest_weights(str(file), None) == first and len(hashed) == 2  # It is too new to be remembered.
    monkeypatch.setattr(machine_cache, "_SETTLED_NANOSECONDS", -(10**12))
    assert [weights.digest_weights(str(file), None) for _ in range(3)] == [first] * 3 and len(hashed) == 3
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"abd")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.digest_weights(str(file), None) != first


def test_a_damaged_entry_or_another_version_is_worked_out_again(monkeypatch, empty_cache):
    assert [remembered("topic", "key", lambda number=number: number, int) for number in (1, 2)] == [1, 1]
    (entry,) = empty_cache.glob("topic/*")
    entry.write_bytes(b"\0\0")
    assert remembered("topic", "key", lambda: 3, int) == 3
    monkeypatch.setattr(machine_cache, "library_versions", lambda: {"torch": "99"})
    assert remembered("topic", "key", lambda: 4, int) == 4


def test_a_second_command_skips_the_probe_and_with_nothing_to_do_imports_no_network(monkeypatch, tmp_path, empty_cache):
    pytest.importorskip("transformers")
    from tiny_encoders import save_tiny

    specs = ["timm=timm:test_resnet,weights=random"]
    for family in ("siglip", "xclip", "whisper"):
        save_tiny(family, tmp_path / family)
        specs.append(f"{family}=hf:{tmp_path / family}")
    Image.new("RGB", (64, 64)).save(picture := tmp_path / "a.png")
    probes = counting(monkeypatch, probe, "_probe")
    for store in ("first", "store"):
        extract_features(picture, tmp_path / store, specs, device="cpu")
        assert len(probes) == len(specs)
    command = [sys.executable, "-c", NOTHING_TO_DO, picture, tmp_path / "store", *specs]
    assert subprocess.check_output(command, env=ENVIRONMENT | {"REELCACHE_CACHE": str(empty_cache)}).split() == []
