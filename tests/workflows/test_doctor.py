import json

import pytest
from commands import ENVIRONMENT, reelcache_command

from reelcache.version import VERSION
from reelcache.workflows.doctor import diagnosis, media, networks, training
from reelcache.workflows.doctor.findings import Findings


def test_the_version_is_printed():
    assert reelcache_command("--version").stdout == f"reelcache {VERSION}\n"


@pytest.mark.slow
def test_a_sound_installation_passes_every_check_offline_and_is_timed(monkeypatch, tmp_path, real_device):
    monkeypatch.setitem(ENVIRONMENT, "HF_HOME", str(tmp_path))
    monkeypatch.setitem(ENVIRONMENT, "HF_HUB_OFFLINE", "1")
    done = reelcache_command("doctor", "--json", "--device", real_device)
    found = json.loads(done.stdout)
    assert [check["ok"] for check in found["checks"]] == [True] * 8
    assert found["rates"].keys() == {"decoding", "network", "training"} and found["cores_to_keep_busy"] >= 1
    assert "warning" not in done.stderr.lower()


def test_a_broken_installation_is_reported_and_not_raised(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = sys.modules['soxr'] = None")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", f"{tmp_path}:{ENVIRONMENT['PYTHONPATH']}")
    lines = reelcache_command("doctor", status=1).stdout.splitlines()
    assert any(line.startswith("device") and "FAILED" in line and "torch" in line for line in lines)
    assert any(line.startswith("sparse decoding") and " ok " in line for line in lines)


@pytest.mark.gpu
def test_the_gpus_own_paths_are_checked(tmp_path):
    findings = Findings("cuda", tmp_path, {})
    verdicts = [check(findings) for check in (networks.device, networks.compiled_network, training.training_step)]
    assert [ok for ok, _ in verdicts] == [True] * 3
    assert "cuda:0" in verdicts[0][1] and "replayed graphs" in verdicts[2][1]


@pytest.mark.skipif(not media.HAS_SIMD, reason="the SIMD resizer has no wheel for this platform")
def test_a_fast_path_that_is_wrong_fails_its_check(monkeypatch):
    monkeypatch.setattr(diagnosis, "_CHECKS", {"resizing": "media:resizing"})
    monkeypatch.setattr("reelcache.extract.media.frames.resizing._SIMD_FILTERS", {"bicubic": "bilinear"})
    assert [check.ok for check in diagnosis.diagnose("cpu").checks] == [False]
