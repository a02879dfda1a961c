"""METEOR 1.5, from the Java program that pycocoevalcap ships."""

import contextlib
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reelcache.errors import ReelcacheError, import_extra

_SILENCE_SECONDS = 300


def poolable(statistics: np.ndarray) -> np.ndarray:
    """Rows whose plain sum is what METEOR pools: a sentence that matches whole and in order adds no chunk."""
    rows = statistics.copy()
    hyp_length, ref_length, chunks, hyp_matches, ref_matches = rows[:, [0, 1, -3, -2, -1]].T
    rows[(hyp_matches == hyp_length) & (ref_matches == ref_length) & (chunks == 1), -3] = 0
    return rows


class Meteor:
    """One Java process. Every failure is a ``ReelcacheError``, and none is a hang."""

    def __init__(self) -> None:
        module = import_extra("pycocoevalcap.meteor.meteor", extra="meteor")
        jar = Path(str(module.__file__)).with_name(module.METEOR_JAR)
        java = shutil.which("java")
        if not java:
            raise ReelcacheError("There is no java on the PATH. Install a Java runtime.")
        # Java would otherwise read and write in the locale's encoding and number format.
        options = ["-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [java, *options, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"],
                cwd=jar.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            self._errors.close()
            raise ReelcacheError(f"Java did not start: {error}.") from error

    def statistics(self, hyps: Sequence[Sequence[str]], refs: Sequence[Sequence[Sequence[str]]]) -> np.ndarray:
        """The counts (N, 23) of each tokenized hypothesis against its best reference."""
        lines = (
            " ||| ".join(["SCORE", *(" ".join(tokens).replace("|||", "") for tokens in (*group, hyp))])
            for hyp, group in zip(hyps, refs, strict=True)
        )
        return np.array([self._ask(line, replies=1)[0] for line in lines])

    def evaluate(self, statistics: np.ndarray) -> tuple[float, np.ndarray]:
        """The score of the pooled rows, and each row's own."""
        line = " ||| ".join(["EVAL", *(" ".join(map(str, row)) for row in statistics.tolist())])
        scores = np.array(self._ask(line, replies=len(statistics) + 1))[:, 0]
        return float(scores[-1]), scores[:-1]

    def _ask(self, line: str, *, replies: int) -> list[list[float]]:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        watchdog = threading.Timer(_SILENCE_SECONDS, self._process.kill)
        watchdog.start()
        try:
            stdin.write(line.encode() + b"\n")
            stdin.flush()
            answers = [[float(number) for number in stdout.readline().split()] for _ in range(replies)]
            if all(answers):
                return answers
        except (OSError, ValueError):
            pass
        finally:
            watchdog.cancel()
        self._errors.seek(0)
        said = self._errors.read(300).decode(errors="replace").strip().partition("\n")[0]
        raise ReelcacheError(f"Java stopped answering{f' ({said})' if said else ''}. It needs 2 GB of memory.")

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._errors, self._process:
            pass
