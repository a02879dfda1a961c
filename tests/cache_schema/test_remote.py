import multiprocessing
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from store_samples import assert_filled, fill, recipe, source

from reelcache.cache_schema.maintenance.pack import pack_stores
from reelcache.cache_schema.maintenance.verify import verify_store
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError

STORES = ["hdf5", "zarr", "p.h5", "p.zarr"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for format, packed in zip(STORES[:2], STORES[2:], strict=True):
        pack_stores([fill(folder / format, format).location], folder / packed)
    return folder


class Plain(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Ranged(Plain):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if "Range" not in self.headers or not path.is_file():
            return super().do_GET()
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(last + 1 - start)
        self.server.sent += len(data)
        self.send_response(206 if data else 416)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Unlisted(Ranged):
    def list_directory(self, path):
        self.send_error(404)


@contextmanager
def serving(folder, handler=Ranged):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.sent = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server
        finally:
            server.shutdown()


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


@pytest.fixture
def s3(tmp_path, monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    command = ["weed", f"-logdir={tmp_path}", "server", "-s3", f"-dir={tmp_path}", "-ip=127.0.0.1"]
    command += ["-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=32", *(f"-{name}={port}" for name, port in ports.items())]
    server = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                    break
            assert server.poll() is None and time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.2)
        yield s3fs.S3FileSystem(skip_instance_cache=True)
    finally:
        server.kill()
        server.wait()


def test_s3_reads_every_kind_of_store(shared, s3, monkeypatch):
    s3.mkdir("lab")
    s3.pipe({f"lab/{file.relative_to(shared)}": file.read_bytes() for file in shared.rglob("*") if file.is_file()})
    for name in STORES:
        assert_filled(open_store(f"s3://lab/{name}"))
    with pytest.raises(ReelcacheError, match="There is no store"):
        open_store("s3://lab/nothing.zarr")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(ReelcacheError, match="Check your AWS credentials"):
        open_store("s3://lab/p.h5")
