import itertools
import multiprocessing
import os
import pickle
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from range_server import Plain, Ranged, serving
from s3_server import using_s3_at
from store_samples import assert_filled, fill, recipe, source

from reelcache.cache_schema.maintenance.pack import pack_stores
from reelcache.cache_schema.maintenance.verify import verify_store
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError
from reelcache.remote import retries

STORES = ["hdf5", "zarr", "p.h5", "p.zarr"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for format, packed in zip(STORES[:2], STORES[2:], strict=True):
        pack_stores([fill(folder / format, format).location], folder / packed)
    return folder


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0)


class Unlisted(Ranged):
    def list_directory(self, path):
        self.send_error(404)


@pytest.mark.parametrize("name", STORES)
def test_http_reads_every_kind_of_store_and_so_does_a_fork(shared, name):
    with serving(shared) as (url, _):
        store = open_store(f"{url}/{name}")
        assert_filled(store)
        child = multiprocessing.get_context("fork").Process(target=assert_filled, args=[store], daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0


@pytest.mark.parametrize("name", ["p.h5", "p.zarr"])
def test_only_the_feature_in_use_is_fetched(tmp_path, name):
    with fill(tmp_path / "s", "hdf5").writer() as writer:
        writer.declare("other", recipe())
        writer.add("other", "video0", {"values": np.ones((1000, 2048), "f4")}, source(0))
    size = pack_stores([tmp_path / "s"], tmp_path / name).disk_bytes
    with serving(tmp_path, Unlisted) as (url, server):
        store = open_store(f"{url}/{name}")
        assert len(list(store["r18"].read_many(store["r18"].ids))) == 4 and store.annotations()
    assert server.sent < size / 40


def test_remote_trouble_is_named_and_is_not_taken_for_damage(shared):
    with serving(shared, Plain) as (url, _):
        for name in STORES[2:]:
            with pytest.raises(ReelcacheError, match="does not support range requests"):
                open_store(f"{url}/{name}")
    with serving(shared, Unlisted) as (url, _):
        with pytest.raises(ReelcacheError, match="does not list"):
            open_store(f"{url}/hdf5")
        with pytest.raises(ReelcacheError, match="There is no store"):
            open_store(f"{url}/nothing.h5")
        feature = open_store(f"{url}/p.zarr")["r18"]
        assert len(feature) == 4
    with pytest.raises(ReelcacheError, match=r"^Cannot fetch"):
        feature["video0"]


def test_a_shard_cut_short_on_the_server_is_damage(shared, tmp_path):
    shutil.copytree(shared / "p.zarr", tmp_path / "p.zarr")
    os.truncate(tmp_path / "p.zarr/r18/values/c.0.0", 16)
    with serving(tmp_path) as (url, _):
        assert [damage.feature for damage in verify_store(f"{url}/p.zarr").damaged] == ["r18"] * 4


SIGNED = "name=inline%3B+file*%3DUTF-8%27%27f.h5&Signature=a%2Fb~"


class Signed(Ranged):
    """Sends every request on to a place that wants its query spelt exactly."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if not path.startswith("/cdn/"):
            self.send_response(302 if query == "token=x%2By" else 403)
            self.send_header("Location", f"/cdn{path}?{SIGNED}")
            self.send_header("Content-Length", "0")
            return self.end_headers()
        self.path = path.removeprefix("/cdn")
        return super().do_GET() if query == SIGNED else self.send_error(403)

    def do_HEAD(self):
        self.send_error(403)  # A signature holds for one method.


@pytest.mark.parametrize("name", STORES)
def test_queries_and_signed_redirects_arrive_as_they_were_spelt(shared, name):
    with serving(shared, Signed) as (url, _):
        assert_filled(pickle.loads(pickle.dumps(open_store(f"{url}/{name}?token=x%2By"))))
        with pytest.raises(ReelcacheError, match=r"^Cannot fetch [^?]*: the server answers 403"):
            open_store(f"{url}/{name}?token=wrong")


def test_ranges_are_asked_for_without_compression(shared):
    class Compressing(Ranged):
        def do_GET(self):
            return super().do_GET() if self.headers["Accept-Encoding"] == "identity" else self.send_error(406)

    with serving(shared, Compressing) as (url, _):
        assert_filled(open_store(f"{url}/p.h5"))


def test_the_proxy_of_the_environment_is_used(shared, monkeypatch):
    class Proxy(Ranged):
        def translate_path(self, path):
            return super().translate_path(urlsplit(path).path)

    with serving(shared / "nothing") as (url, _), serving(shared, Proxy) as (proxy, _):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", proxy)
        assert_filled(open_store(f"{url}/p.h5"))


@pytest.mark.parametrize("name", ["p.h5", "p.zarr"])
def test_passing_trouble_is_tried_again_up_to_a_bound(shared, monkeypatch, name):
    class Flaky(Ranged):
        def do_GET(self):
            if not (trouble := next(troubles)):
                return super().do_GET()
            self.send_response(206 if trouble == "cut" else trouble)
            self.send_header("Content-Length", "9" if trouble == "cut" else "0")
            return self.end_headers()

        def do_HEAD(self):
            self.send_error(503)

    monkeypatch.setattr(retries, "_ATTEMPTS", 4)
    with serving(shared, Flaky) as (url, _):
        troubles = (
            itertools.cycle([503, None, 429, "cut", None, None]) if "zarr" in name else itertools.cycle([503, None])
        )
        assert_filled(open_store(f"{url}/{name}"))
        troubles = iter([503] * 4 + [None] * 100)
        with pytest.raises(ReelcacheError, match=r"^Cannot fetch .* answers 503"):
            open_store(f"{url}/{name}")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(400, "InvalidToken", "Check your AWS credentials"), (416, "InvalidRange", "cut short")],
)
def test_only_a_range_past_the_end_is_damage_on_s3(tmp_path, monkeypatch, status, code, message):
    class Refusing(Plain):
        def do_GET(self):
            body = f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    pytest.importorskip("s3fs")
    with serving(tmp_path, Refusing) as (url, _), using_s3_at(url), pytest.raises(ReelcacheError, match=message):
        open_store("s3://bucket/p.h5")


def test_s3_reads_every_kind_of_store(shared, s3):
    s3.pipe({f"lab/{file.relative_to(shared)}": file.read_bytes() for file in shared.rglob("*") if file.is_file()})
    for name in STORES:
        assert_filled(open_store(f"s3://lab/{name}"))
    with pytest.raises(ReelcacheError, match="There is no store"):
        open_store("s3://lab/nothing.zarr")
    os.environ["AWS_SECRET_ACCESS_KEY"] = "mistyped"  # The fixture restores the environment.
    with pytest.raises(ReelcacheError, match="Check your AWS credentials"):
        open_store("s3://lab/p.h5")
