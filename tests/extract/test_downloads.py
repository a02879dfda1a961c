"""Weights with a direct link download by themselves, from a server on this machine, and are checked by their hash."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from range_server import Plain, serving

from reelcache import ReelcacheError
from reelcache.extract.binding import bind_features
from reelcache.extract.downloads import hash_in_name
from reelcache.extract.kinds import c3d
from reelcache.extract.registry import Spec
from reelcache.extract.weights import Origin, locate_weights, read_checkpoint

STATE = {"weight": torch.arange(6.0).reshape(2, 3)}


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The origin of a file from before torch's zip format, its place on the server, and the requests for it."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    torch.save(STATE, saved := io.BytesIO(), _use_new_zipfile_serialization=False)
    file = tmp_path / f"net-{hashlib.sha256(saved.getvalue()).hexdigest()[:8]}.pth"
    file.write_bytes(saved.getvalue())
    requests = []

    class Counting(Plain):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    with serving(tmp_path, Counting) as (url, _):
        yield Origin.of_link(f"{url}/{file.name}", licence="none"), file, requests


def test_jobs_that_start_together_download_once(published):
    origin, _, requests = published
    assert origin.cached() is None
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(lambda _: locate_weights("f", None, origin), range(3)))
    torch.testing.assert_close(read_checkpoint(path), STATE)
    assert len(requests) == 1 and str(origin.cached()) == path


@pytest.mark.parametrize(
    ("harm", "reason"),
    [(lambda file: file.write_bytes(b"<html>"), "not the published"), (lambda file: file.unlink(), "no such file")],
)
def test_a_wrong_or_missing_file_leaves_nothing_and_names_the_way_out(published, tmp_path, harm, reason):
    origin, file, _ = published
    harm(file)
    with pytest.raises(ReelcacheError, match=f"{reason}.*--weights f=PATH"):
        locate_weights("f", None, origin)
    assert [path.suffix for path in (tmp_path / "torch/hub/checkpoints").iterdir()] in ([], [".lock"])


def test_a_kept_file_that_has_changed_is_refused(published):
    origin, _, _ = published
    origin.fetch().write_bytes(b"other")
    with pytest.raises(ReelcacheError, match="does not have the published hash"):
        locate_weights("f", None, origin)


def test_c3d_downloads_and_has_the_fingerprint_of_the_same_file_given_by_hand(published, monkeypatch):
    def provenance(spec):
        return bind_features([Spec.parse(spec)], reader="pyav", stored={})[0].provenance

    origin, file, _ = published
    assert c3d.PUBLISHED.sha256.startswith(hash_in_name(c3d.PUBLISHED.where))
    monkeypatch.setattr(c3d, "PUBLISHED", replace(origin, sha256=hashlib.sha256(file.read_bytes()).hexdigest()))
    assert provenance("c3d").fingerprint == provenance(f"c3d,weights={file}").fingerprint
    assert "weights_file" not in provenance("c3d").notes


def test_a_link_without_a_hash_is_not_followed(published):
    origin, _, requests = published
    with pytest.raises(ReelcacheError, match="cannot be downloaded automatically"):
        locate_weights("f", None, Origin.of_link(origin.where.rpartition("-")[0] + ".pth", licence="none"))
    assert not requests
