"""Runs the ``reelcache`` command as a user would."""

import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "reelcache"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path[1:]])}


def reelcache_command(*arguments, status=0, cwd=None):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=ENVIRONMENT, cwd=cwd)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def reelcache_in_process(*arguments, status=0):
    """Spares the seconds of importing torch. Errors and signals are handled by ``main``, which this leaves out."""
    from typer.testing import CliRunner

    from reelcache.cli.main import app

    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def start_command(*arguments):
    """SIGHUP gets its usual meaning back, in case the tests themselves run under nohup."""
    hear_hangups = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT, preexec_fn=hear_hangups)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
