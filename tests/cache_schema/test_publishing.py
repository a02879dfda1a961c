"""A store's licence and card, and stores on a stand-in for the Hub that runs on this machine."""

import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import yaml
from range_server import Ranged, serving
from store_samples import add_items, assert_filled, fill, source
from typer.testing import CliRunner

from reelcache import ReelcacheError, annotate, compact_store, describe_store, open_store, pack_stores, unpack_store
from reelcache.cache_schema.provenance import Provenance
from reelcache.cli.main import app
from reelcache.extract.listing import weights_licence
from reelcache.workflows.card import write_card

ABOUT = {"licence": "CC BY 4.0", "citation": "@misc{é,\n  note={```}\n}", "description": "# <b>x</b> [a](b) | 猫\n---"}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("publishing") / "live", "hdf5").location


@pytest.mark.parametrize("name", ["p.h5", "p.zarr"])
def test_licence_citation_and_description_stay_with_a_store(tmp_path, live, name):
    pack_stores([live], tmp_path / name, **ABOUT)
    unpack_store(tmp_path / name, tmp_path / "again")
    (tmp_path / "c.csv").write_text("id,caption\nvideo0,a dog")
    annotate(tmp_path / "again", [tmp_path / "c.csv"], add=True)
    compact_store(tmp_path / "again")
    pack_stores([tmp_path / "again"], tmp_path / "last.h5", description="")
    assert describe_store(tmp_path / "again").items() >= ABOUT.items()
    assert open_store(tmp_path / "last.h5").about == {key: ABOUT[key] for key in ("licence", "citation")}
    with pytest.raises(ReelcacheError, match=r"licences differ: 'CC BY 4\.0', 'none'"):
        pack_stores([tmp_path / name, live], tmp_path / "both.h5")
    file = tmp_path / name / "zarr.json" if name == "p.zarr" else tmp_path / name
    file.write_bytes(file.read_bytes().replace(b"CC BY 4.0", b"CC BY 3.0"))
    with pytest.raises(ReelcacheError, match="checksum"):
        open_store(tmp_path / name)


def test_a_packed_split_has_the_items_whose_captions_came_first(tmp_path):
    (tmp_path / "c.csv").write_text("id,caption,split\na,x,test\nb,y,train")
    annotate(tmp_path / "s", [tmp_path / "c.csv"])
    add_items(open_store(tmp_path / "s"), {"sub/a": source(0), "sub/b": source(1)})
    pack_stores([tmp_path / "s"], tmp_path / "p.h5", splits=["test"])
    assert open_store(tmp_path / "p.h5")["f"].ids == ["sub/a"]


def test_a_card_has_the_hubs_form_and_keeps_text_as_text(tmp_path, live):
    options = [part for key, text in ABOUT.items() for part in (f"--{key}", text)]
    for _ in range(2):
        done = CliRunner().invoke(app, ["pack", live, "--out", str(tmp_path / "p.h5"), "--card", *options])
        assert done.exit_code == 0, done.output
    text = (tmp_path / "README.md").read_text()
    assert huggingface_hub.DatasetCard(text).data.license == "cc-by-4.0"
    assert "\\# &lt;b&gt;x&lt;/b&gt; \\[a\\](b) \\| 猫\n\\---" in text
    assert f"````bibtex\n{ABOUT['citation']}\n````" in text
    assert re.search(r"^\| r18 \|.*\| 4 \| 1 \| 1 \|$", text, re.MULTILINE)
    pack_stores([live], tmp_path / "p.h5", licence='Research only: "ask"\n---', overwrite=True)
    front = yaml.safe_load(write_card(str(tmp_path / "p.h5"), "a/b").read_text().split("---")[1])
    assert (front["license"], front["license_name"]) == ("other", "research-only-ask")


def test_a_readme_that_was_edited_is_kept(tmp_path, live):
    pack_stores([live], tmp_path / "p.h5")
    card = write_card(str(tmp_path / "p.h5"), "a/b")
    card.write_text(edited := card.read_text().replace("Contents", "Mine"))
    done = CliRunner().invoke(app, ["pack", live, "--out", str(tmp_path / "q.h5"), "--card"])
    assert "would replace it" in str(done.exception)
    assert card.read_text() == edited and not (tmp_path / "q.h5").exists()


@pytest.mark.parametrize(
    ("kind", "weights", "expected"),
    [
        ("c3d", "1a", "CC BY-NC 3.0"),
        ("hf:some/model", "1a", "huggingface.co/some/model"),
        ("c3d", "random", "random"),
        ("this:Class", "1a", "^not known$"),
    ],
)
def test_the_licence_of_weights_is_looked_up_and_no_stranger_is_imported(kind, weights, expected, capsys):
    provenance = Provenance(kind=kind, type="vectors", settings={}, identity={"weights": weights})
    assert re.search(expected, weights_licence(provenance)) and not capsys.readouterr().out


class Hub(Ranged):
    """One private data set, whose files lie on another server, as large files do."""

    def do_GET(self):
        match = re.fullmatch(
            r"(?:/api)?/datasets/ann/set/(resolve|tree)/(?:main|v1|c0ffee)/(.*)", urlsplit(self.path).path
        )
        if self.headers["Authorization"] != "Bearer hf_test":
            return self.answer(401, {})
        if not match or not (path := Path(self.directory, unquote(match[2]))).exists():
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        if match[1] == "tree":
            entries = [{"type": "file", "path": f"x/{one.name}", "size": 1, "oid": "0"} for one in path.iterdir()]
            return self.answer(200, {}, json.dumps(entries).encode())
        self.server.resolved.append(self.path)
        if self.server.refusals:
            return self.answer(429, {"RateLimit": self.server.refusals.pop()})
        signed = f"{self.server.files}/{match[2]}?{Files.signature}"
        self.answer(302 if path.is_file() else 404, {"Location": signed, "X-Repo-Commit": "c0ffee"})

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)


class Files(Ranged):
    signature = "Signature=a%2Fb~"

    def do_GET(self):
        if "Authorization" in self.headers:
            return self.send_error(418)
        return super().do_GET() if self.path.endswith(f"?{self.signature}") else self.send_error(403)

    def do_HEAD(self):
        self.send_error(418 if "Authorization" in self.headers else 403)


@pytest.fixture
def hub(tmp_path, hub_server):
    return tmp_path / "hub"


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    (folder := tmp_path / "hub").mkdir()
    with serving(folder, Hub) as (url, server), serving(folder, Files) as (server.files, _):
        constants = huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        server.resolved, server.refusals = [], []
        yield server


@pytest.mark.parametrize("name", ["my p.h5", "p.zarr", "live"])
def test_a_private_store_opens_from_the_hub_with_the_token(hub, live, name, monkeypatch):
    shutil.copytree(live, hub / name) if name == "live" else pack_stores([live], hub / name)
    assert_filled(open_store(f"hf://datasets/ann/set@v1/{name}"))
    with pytest.raises(ReelcacheError, match="There is no store"):
        open_store("hf://datasets/ann/set/nothing.h5")
    with pytest.raises(ReelcacheError, match="not of the form"):
        open_store("hf://datasets/ann")
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    with pytest.raises(ReelcacheError, match=r"401.*HF_TOKEN"):
        open_store(f"hf://datasets/ann/set/{name}")


def test_the_hub_is_asked_once_for_a_file_and_again_for_that_commit_when_the_address_expires(
    hub, hub_server, live, monkeypatch
):
    pack_stores([live], hub / "p.h5")
    assert_filled(store := open_store("hf://datasets/ann/set/p.h5"))
    assert hub_server.resolved == ["/datasets/ann/set/resolve/main/p.h5"]
    monkeypatch.setattr(Files, "signature", "Signature=new")
    assert_filled(store)
    assert hub_server.resolved[1:] == ["/datasets/ann/set/resolve/c0ffee/p.h5"]


def test_a_spent_quota_is_waited_out(hub, hub_server, live, monkeypatch):
    pack_stores([live], hub / "p.h5")
    hub_server.refusals.append('"resolvers";r=0;t=280')
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=(pauses := []).append))
    assert_filled(open_store("hf://datasets/ann/set/p.h5"))
    assert len(pauses) == 1 and 280 <= pauses[0] <= 281


def test_the_lines_of_a_card_load_the_store_and_download_one_feature(hub, live, tmp_path, monkeypatch):
    pack_stores([live], hub / "it's.h5", licence="mit")
    text = write_card(str(hub / "it's.h5"), "ann/set").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    assert names["arrays"] and names["annotations"]
    monkeypatch.chdir(tmp_path)
    command = shlex.split(re.search(r"^reelcache (pack .*)", text, re.MULTILINE)[1])
    assert CliRunner().invoke(app, command).exit_code == 0
    assert (len((copy := open_store(command[-1])).features), copy.about) == (1, {"licence": "mit"})
