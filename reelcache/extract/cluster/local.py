"""Starts a Dask worker for each GPU of this machine, in a cluster that the machine's other users cannot join."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import dask.config
from distributed import LocalCluster, Security

from reelcache.devices import usable_cores

_HOST = "127.0.0.1"


@contextlib.contextmanager
def local_cluster(gpus: Sequence[str]) -> Iterator[tuple[str, Security, list[subprocess.Popen[bytes]]]]:
    """The scheduler's address, the key to it, and the workers. Plain subprocesses need no ``__main__`` guard.

    Whoever reaches a scheduler can run code on it. Loopback is open to all of a machine's users, so every connection
    must show a certificate that is made for this job, and no web page is served.
    """
    security = Security.temporary()
    with (
        tempfile.TemporaryDirectory(prefix="reelcache-") as private_folder,
        dask.config.set({"distributed.scheduler.http.routes": []}),
        LocalCluster(
            n_workers=0,
            host=_HOST,
            protocol="tls",
            security=security,
            dashboard_address=f"{_HOST}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        certificate, key = Path(private_folder, "certificate.pem"), Path(private_folder, "key.pem")
        certificate.write_text(security.tls_worker_cert)
        key.write_text(security.tls_worker_key)
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host", _HOST, "--dashboard-address", f"{_HOST}:0", "--no-dashboard", "--protocol", "tls"]
        command += ["--tls-ca-file", str(certificate), "--tls-cert", str(certificate), "--tls-key", str(key)]
        command += ["--no-nanny", "--memory-limit", "0", "--nthreads", str(max(1, usable_cores() // max(1, len(gpus))))]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[3])]),
            "DASK_LOGGING__DISTRIBUTED": "error",
            "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
        }
        workers = [
            subprocess.Popen(command, env=environment | {"CUDA_VISIBLE_DEVICES": gpu}, start_new_session=True)
            for gpu in gpus
        ]
        try:
            yield cluster.scheduler_address, security, workers
        finally:
            for worker in workers:  # They published their items when the plugin was removed.
                worker.kill()
                worker.wait()
