"""Where reelcache keeps things for this user on this machine."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """All that is in it may be deleted."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "reelcache")
    return Path(os.path.expanduser(os.environ.get("REELCACHE_CACHE") or usual))


def state_folder() -> Path:
    """What the user has trusted, and where their runs' stores are. Without it, commands ask for those again."""
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "reelcache").expanduser()
