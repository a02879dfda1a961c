import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_no_harm_to_any_kind_of_file_is_silent():
    script = Path(__file__).parents[1] / "benchmarks/robustness/damage.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = json.loads(done.stdout)
    assert counts["silent"] == 0 and counts["trials"] == 3 * counts["kinds"] > 70
    assert counts["named"] > 100 and counts["undamaged"] > 100
