"""SeaweedFS as an S3 server on the loopback interface, and the environment that points reelcache at it."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_clients = {}


@contextmanager
def using_s3_at(url):
    """Dummy credentials take the place of the user's, also for the processes that are started meanwhile."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    dummies = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with patch.dict(os.environ, kept | dummies, clear=True):
        yield


@contextmanager
def sharing_clients():
    """Each opening of a store makes an S3 client, which takes longer than all the rest of a small test."""
    import fsspec

    def filesystem(protocol, *, original=fsspec.filesystem, **options):
        if protocol != "s3":
            return original(protocol, **options)
        key = os.getpid(), os.environ["AWS_ENDPOINT_URL"], os.environ["AWS_SECRET_ACCESS_KEY"], repr(options)
        if key not in _clients:
            _clients[key] = original(protocol, **options)
        return _clients[key]

    with patch("fsspec.filesystem", filesystem):
        yield


@contextmanager
def seaweed(folder):
    """Run `weed` with its data in ``folder``, and give its URL. It has the bucket ``lab``."""
    import s3fs

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    command = ["weed", f"-logdir={folder}", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1"]
    command += ["-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-master.electionTimeout=100ms", "-master.heartbeatInterval=20ms"]  # Writes wait for the election.
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=64", *(f"-{name}={port}" for name, port in ports.items())]
    with using_s3_at(url):  # The server takes its one user from the environment.
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                    break
            assert server.poll() is None and time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.2)
        with using_s3_at(url):
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("lab")
        yield url
    finally:
        server.kill()
        server.wait()
