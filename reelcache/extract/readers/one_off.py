"""Runs an extractor's ``prepare`` once in a process of its own, where a crash or a hang harms nothing."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle

_PROGRAM = """
import pathlib, pickle, sys
file = pathlib.Path(sys.argv[1])
sys.path[:], job = pickle.loads(file.read_bytes())
extractor, inputs = pickle.loads(job)
file.write_bytes(pickle.dumps([extractor.prepare(rows) for rows in inputs]))
"""


def prepared_apart(extractor: Any, inputs: list[Any], *, timeout_seconds: float) -> list[Any]:
    """What it makes of each of the inputs. Raises ``CalledProcessError`` or ``TimeoutExpired`` if that fails."""
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        file = Path(folder, "job")
        import_path = [*sys.path, str(Path(__file__).parents[3])]
        file.write_bytes(pickle.dumps((import_path, cloudpickle.dumps((extractor, inputs)))))
        command = [sys.executable, "-P", "-c", _PROGRAM, str(file)]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_seconds)
        return pickle.loads(file.read_bytes())
