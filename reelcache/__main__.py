"""Where the command starts. It imports nothing heavy until Ctrl-C can no longer end in a traceback."""

import signal
import sys


def start() -> None:
    if sys.platform == "win32":
        sys.exit("error: reelcache needs Linux, macOS or WSL. On Windows, install it inside WSL.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from reelcache.cli.main import main

    main()


if __name__ == "__main__":
    if not sys.flags.safe_path:  # `python -m` would take any library from the working directory.
        del sys.path[0]
    start()
