"""The command keeps the memory of ordinary tensors for the next ones, and gives back that of huge ones."""

import platform
import subprocess
import sys

import pytest

KEPT_MEGABYTES = """
import sys, psutil
from reelcache.allocator import keep_freed_memory
keep_freed_memory()
before = psutil.Process().memory_info().rss
block = b"x" * (int(sys.argv[1]) << 20)
del block
print((psutil.Process().memory_info().rss - before) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize(("megabytes", "kept"), [(24, True), (256, False)])
def test_only_blocks_of_an_ordinary_size_are_kept(megabytes, kept):
    found = int(subprocess.check_output([sys.executable, "-c", KEPT_MEGABYTES, str(megabytes)]))
    assert (found > megabytes // 2) == kept
