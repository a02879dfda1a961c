import json
import subprocess
import sys
from pathlib import Path

import pytest


def trials(*options):
    script = Path(__file__).parents[1] / "benchmarks/robustness/damage.py"
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_no_harm_to_any_kind_of_file_is_silent():
    counts = trials()
    assert counts["silent"] == 0 and counts["trials"] == 3 * counts["kinds"] > 70
    assert counts["named"] > 100 and counts["undamaged"] > 100


@pytest.mark.slow
def test_nor_is_it_in_a_bucket(bucket):
    counts = trials("--bucket", bucket, "--trials", "2")
    assert counts["silent"] == 0 and counts["trials"] == 2 and counts["named"]
