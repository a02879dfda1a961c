"""How the command ends when its surroundings fail."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from clips import write_clip
from commands import COMMAND, ENVIRONMENT, reelcache_command, start_command, wait_until

from reelcache import extract_features, open_store

NUMBERS = "n=own_extractors:Numbers"


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos").mkdir()
    for number in range(12):
        write_clip(tmp_path / "videos" / f"{number}.mp4", range(number, number + 5))
    return tmp_path / "videos"


def shell(redirection, *arguments):
    command = ["bash", "-c", f'"$@" {redirection}', "-", *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr
    return done


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "2> >(true)", "<&- >&- 2>&-"])
def test_a_log_that_cannot_be_written_stops_nothing(videos, tmp_path, redirection):
    done = shell(redirection, "extract", videos, "--store", tmp_path / "s", "--feature", NUMBERS, "--workers=1")
    assert done.returncode == 0 and len(open_store(tmp_path / "s")["n"]) == 12


def test_results_that_cannot_be_written_are_an_error_and_a_closed_pipe_is_quiet(toy_store):
    if Path("/dev/full").exists():
        done = shell(">/dev/full", "info", toy_store)
        assert done.returncode == 1 and "No space left" in done.stderr
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "info", toy_store], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode and not done.stderr


def test_a_hangup_keeps_what_was_finished(videos, tmp_path):
    options = ["--feature", f"{NUMBERS},pause_seconds=0.3", "--workers=1", "--segment-seconds=0.5"]
    with start_command("extract", videos, "--store", tmp_path / "s", *options) as job:
        wait_until(lambda: list(tmp_path.glob("s/segments/*.index")))
        job.send_signal(signal.SIGHUP)
        assert "Traceback" not in job.communicate(timeout=60)[1] and job.returncode == 128 + signal.SIGHUP
    done = len(open_store(tmp_path / "s")["n"])
    assert 0 < done < 12 and not list(tmp_path.glob("s/**/.tmp-*"))


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("sys.platform = 'win32'", 1, "Linux, macOS or WSL"),
        ("sys.addaudithook(lambda _, about: about[:1] == ('typer',) and os.kill(os.getpid(), 2))", -2, ""),
        ("import reelcache.cli.main as m; m.app = lambda **_: bytearray(2**60)", 1, "error: Out of memory"),
    ],
    ids=["Windows", "Ctrl-C while starting", "memory"],
)
def test_a_bad_start_ends_in_one_line(setting, status, message):
    code = f"import os, sys; from reelcache.__main__ import start; {setting}; start()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=ENVIRONMENT)
    assert done.returncode == status and message in done.stderr and done.stderr.count("\n") == bool(message)


def test_extract_names_the_sources_that_have_vanished(videos, tmp_path):
    extract_features(videos, store := tmp_path / "s", NUMBERS, workers=1)
    (tmp_path / "new").mkdir()
    (videos / "3.mp4").unlink()
    done = reelcache_command("extract", videos, "--store", store, "--feature", NUMBERS, "--shard=0/2")
    assert "1 stored items are not among these sources" in done.stderr and done.stderr.rstrip().endswith(": 3")
    write_clip(tmp_path / "new" / "a.mp4", range(50, 55))
    for other in (videos / "4.mp4", tmp_path / "new"):
        assert extract_features(other, store, NUMBERS, dry_run=True).vanished == []
