"""Moments, examples, recall and the page of hits."""

import html
import json
import shutil

import numpy as np
import pytest
from clips import write_clip
from commands import reelcache_in_process
from range_server import Ranged, serving

import reelcache
from reelcache import ReelcacheError, open_store, search_store
from reelcache.cache_schema.records import Annotation
from reelcache.extract.default_features import default_specs
from reelcache.extract.registry import PRESETS, Spec
from reelcache.extract.source_memory import remember_sources
from reelcache.extract.trials import texture

pytest.importorskip("transformers")

import tiny_encoders as tiny

pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = ["a dog", "a dog a dog a", "dog"]


def write_scenes(path, seeds):
    """Each scene lasts two seconds."""
    return write_clip(path, np.repeat(seeds, 10).tolist(), fps=5, draw=lambda seed, w, h: texture(h, w, seed))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    (folder / "videos").mkdir()
    write_scenes(folder / "videos" / "film.mp4", [1, 2, 3, 4, 2])
    write_scenes(folder / "new.mp4", [2])
    rows = ["id,path,start,end", "film,film.mp4,,", "part,film.mp4,4,8"]
    for seed in range(5, 17):
        rows.append(f"v{seed},{write_scenes(folder / 'videos' / f'v{seed}.mp4', [seed]).name},,")
    (folder / "videos" / "list.csv").write_text("\n".join(rows))
    tiny.save_tiny("clip", folder / "clip")
    specs = [f"look=hf:{folder / 'clip'},pool=joint,fps=2", "pattern=scenes:Blotches"]
    reelcache.extract_features(folder / "videos" / "list.csv", folder / "store", specs, device="cpu", workers=1)
    shutil.copytree(folder / "store", folder / "with-shots")
    reelcache.extract_features(folder / "videos" / "list.csv", folder / "with-shots", "shots", workers=1)
    return folder


@pytest.mark.parametrize(("store", "slack"), [("with-shots", 0), ("store", 0.25)])
def test_moments_are_scenes_on_the_files_own_clock(folder, store, slack):
    found = search_store(folder / store, like=folder / "new.mp4", feature="pattern", moments=True, top=2)
    assert [one.id for one in found] == ["film", "film"] and found[1].score > 0.99
    np.testing.assert_allclose(sorted((one.start, one.end) for one in found), [(2, 4), (8, 10)], atol=slack + 1e-9)
    found = search_store(folder / store, like="film", feature="pattern", moments=True, top=100)
    assert "film" not in {one.id for one in found}
    of_the_cut = sorted((one.start, one.end) for one in found if one.id == "part")
    np.testing.assert_allclose(of_the_cut, [(4, 6), (6, 8)], atol=slack + 1e-9)


def test_a_derived_features_moments_are_on_the_files_clock_too(folder, tmp_path):
    store = shutil.copytree(folder / "with-shots", tmp_path / "store")
    specs = ["n=scenes:Blotches", "derived=own_extractors:Doubled"]
    reelcache.extract_features(folder / "videos" / "list.csv", store, specs, workers=1)
    found = search_store(store, like="film", feature="derived", moments=True, top=100)
    assert sorted((one.start, one.end) for one in found if one.id == "part") == [(4, 6), (6, 8)]


def test_a_signed_example_leaves_its_signature_out_of_the_page_and_of_messages(folder, tmp_path):
    with serving(folder, Ranged) as (url, _):
        like, page = f"{url}/new.mp4?key=my/secret", tmp_path / "hits.html"
        reelcache_in_process("search", folder / "store", "--like", like, "--feature=pattern", "--top=1", "--out", page)
        assert "Like new.mp4<" in page.read_text() and "secret" not in page.read_text()
        with pytest.raises(ReelcacheError, match=r"gone.mp4 cannot be read"):
            search_store(folder / "store", like=f"{url}/gone.mp4?key=secret", feature="pattern")


def test_recall_says_when_a_model_wrote_the_captions(folder, tmp_path, caplog):
    store = shutil.copytree(folder / "store", tmp_path / "store")
    with open_store(store).writer() as writer:
        writer.annotate("v5", Annotation(("a dog",), written_by="talker"))
    reelcache.retrieval_recall(store)
    assert "written by a model, 'talker'" in caplog.text


def test_many_texts_give_what_each_gives_alone(folder):
    together = search_store(folder / "store", TEXTS, top=4)
    for text, found in zip(TEXTS, together, strict=True):
        alone = search_store(folder / "store", text, top=4)
        assert [one.score for one in found] == pytest.approx([one.score for one in alone], abs=1e-5)


def test_recall_is_that_of_a_plain_ranking(folder, tmp_path):
    store = shutil.copytree(folder / "store", tmp_path / "store")
    pairs = [(f"v{seed}", TEXTS[(seed + step) % 3]) for seed in range(5, 17) for step in range(2)]
    (tmp_path / "c.csv").write_text("id,caption,split\n" + "".join(f"{id},{text},test\n" for id, text in pairs))
    reelcache.annotate(store, tmp_path / "c.csv")
    model, _, tokenizer = tiny.save_tiny("clip", tmp_path / "clip")
    look, ids, ranks = open_store(store)["look"], sorted({id for id, _ in pairs}), []
    for own, text in pairs:
        query = np.asarray(tiny.of_text(model, tokenizer, text)).ravel()
        best = {id: (look[id]["values"] @ query / np.linalg.norm(look[id]["values"], axis=1)).max() for id in ids}
        ranks.append(sorted(ids, key=best.get, reverse=True).index(own) + 1)
    printed = reelcache_in_process("search", store, "--recall", "--split", "test", "--json").stdout
    assert json.loads(printed) == {f"R@{k}": pytest.approx(np.mean(np.array(ranks) <= k)) for k in (1, 5, 10)}
    with pytest.raises(ReelcacheError, match="Add captions"):
        reelcache.retrieval_recall(folder / "store")


def test_the_page_has_frames_and_keeps_text_as_text(folder, tmp_path):
    markup, page = '<img src=x onerror="alert(1)"> & a dog', tmp_path / "hits.html"
    (tmp_path / "c.json").write_text(json.dumps({"film": [markup + "!"]}))
    reelcache.annotate(folder / "with-shots", tmp_path / "c.json")
    printed = reelcache_in_process(
        "search", folder / "with-shots", markup, "--moments", "--top=30", "--out", page, "--json"
    )
    text, results = page.read_text(), json.loads(printed.stdout)["results"]
    assert len(results) == 19 and all(one["start"] <= one["seconds"] < one["end"] for one in results)
    assert "<img src=x" not in text and f">{markup}<" in html.unescape(text) and f">{markup}!<" in html.unescape(text)
    assert text.count('src="data:image/jpeg') >= 2 * len(results) and str(folder) not in text


def test_the_page_is_written_when_the_extracted_videos_have_been_deleted(folder, tmp_path):
    store, page = shutil.copytree(folder / "store", tmp_path / "store"), tmp_path / "hits.html"
    (tmp_path / "emptied").mkdir()
    remember_sources(store, [tmp_path / "emptied"])
    reelcache_in_process("search", store, "--like=film", "--feature=pattern", "--out", page)
    assert "The source videos are not at hand" in page.read_text()


def test_extract_without_features_takes_the_stores_own_or_look(folder, tmp_path):
    store = shutil.copytree(folder / "with-shots", tmp_path / "store")
    assert reelcache.extract_features(folder / "new.mp4", store).due == {"look": 1, "pattern": 1, "shots": 1}
    assert all("new" in open_store(store)[name] for name in ("look", "pattern", "shots"))
    assert default_specs(None, {}) == [Spec.parse(PRESETS["modern"][0])]


def test_an_example_must_exist_and_a_strangers_code_is_not_run_for_it(folder, monkeypatch):
    with pytest.raises(ReelcacheError, match="Did you mean 'film'"):
        search_store(folder / "store", like="flim", feature="look")
    monkeypatch.setattr("reelcache.extract.binding.is_remembered", lambda module: False)
    with pytest.raises(ReelcacheError, match="scenes:Blotches, which you have not used"):
        search_store(folder / "store", like=folder / "new.mp4", feature="pattern")
