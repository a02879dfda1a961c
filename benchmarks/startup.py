"""Times `reelcache --help` and `reelcache info`, Python's start included.

python benchmarks/startup.py STORE
"""

import subprocess
import sys
from functools import partial

from measure import median_seconds

if __name__ == "__main__":
    for arguments in (["--help"], ["info", sys.argv[1]]):
        run = partial(subprocess.run, [sys.executable, "-m", "reelcache", *arguments], check=True, capture_output=True)
        print(f"{arguments[0]}: {median_seconds(run, repeats=9):.2f} s")
