"""Runs the commands and snippets of the manual as a reader would type them."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ENVIRONMENT, reelcache_in_process
from toy_store import make_toy_store

from reelcache import open_store
from reelcache.workflows.shapes import render_clips

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def blocks(page, start):
    text = (ROOT / page).read_text()
    found = re.findall(r"^```(\w+)\n(.*?)^```$", text[text.index(start) :], re.MULTILINE | re.DOTALL)
    assert found
    return found


def typed_in(folder, line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "reelcache"
    with contextlib.chdir(folder):
        return reelcache_in_process(*arguments).stdout


def follow(page, folder, start="", model=None, in_process=False):
    """Installing and ``make`` are left out: they are how this test came to run. A named block is saved as a file.

    ``in_process`` spares each of a long row of commands its imports.
    """
    environment = ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}"}
    printed = ""
    for language, code in blocks(page, start):
        if named := re.match(r"# (\w+\.\w+)\n", code):
            (folder / named[1]).write_text(code)
        elif language in ("sh", "python"):
            code = re.sub(r"^(pip|make) .*\n", "", code, flags=re.MULTILINE)
            code = re.sub(r"hf:[^,\s]+", f"hf:{model}", code) if model else code
            if in_process and language == "sh":
                printed += "".join(typed_in(folder, line) for line in code.splitlines())
                continue
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stderr
            printed += done.stdout
    return printed


@pytest.fixture
def folder(tmp_path):
    render_clips(tmp_path, 20)
    (tmp_path / "new.mp4").write_bytes((tmp_path / "videos" / "clip019.mp4").read_bytes())
    return tmp_path


@pytest.mark.slow
def test_the_first_steps_end_in_a_caption(folder):
    printed = follow("docs/first-steps.md", folder, in_process=True)
    assert re.search(r"^new\.mp4\t(a|there) \w+", printed, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("tiny", [True, pytest.param(False, marks=pytest.mark.full_size)])
def test_so_does_the_readme(folder, tiny, monkeypatch):
    """Its own encoder and describer are large downloads."""
    pytest.importorskip("transformers")
    from tiny_describers import save_describer
    from tiny_encoders import save_tiny

    if tiny:
        save_tiny("siglip", folder / "encoder")
        save_describer(folder / "tiny", "smolvlm")
        monkeypatch.setattr("reelcache.extract.default_features.LOOK", f"look=hf:{folder / 'encoder'},pool=joint,fps=1")
    printed = follow("README.md", folder, model=tiny and folder / "tiny", in_process=tiny)
    assert printed.count("new.mp4\t") == 2 and "one caption for everything" in printed
    assert re.search(r"^new\.mp4\t(a|there) \w+", printed, re.MULTILINE)


def test_the_example_extractor_works(folder):
    follow("docs/adding-an-extractor.md", folder)
    assert open_store(folder / "features")["bright"]["clip000"]["values"].shape == (3, 1)


def test_the_example_encoder_trains(folder):
    make_toy_store(folder / "features")
    assert "Kept epoch" in follow("docs/training.md", folder, start="## Your own model")


@pytest.mark.slow
def test_the_python_page_works_with_no_main_guard(folder):
    assert "{'new.mp4': '" in follow("docs/python.md", folder)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_within_the_project_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
