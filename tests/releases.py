"""The latest release, as the repository's history has it, where no later change can edit it."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASED_VERSION, RELEASED_COMMIT = "0.2.0", "4dc86eb"


def from_history(*arguments):
    """The output of a git command. The test is skipped in a checkout that lacks the released commit."""
    command = ["git", "-C", Path(__file__).parents[1], *arguments]
    if not shutil.which("git") or (done := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"this checkout lacks the released commit {RELEASED_COMMIT}")
    return done.stdout
