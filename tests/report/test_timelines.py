import json
import shutil

from clips import frame_numbers, write_clip
from report_inputs import Page, fill, provenance, source, vectors, write_run
from timed_store import make_timed_store
from toy_store import SMALL

import reelcache
from reelcache.cache_schema.records import Annotation


def test_a_stores_timed_captions_lie_along_the_video_and_stay_text(tmp_path):
    store = fill(tmp_path / "store", "f", provenance(), {"a": vectors(), "b": vectors()})
    with reelcache.open_store(store).writer() as writer:
        writer.annotate("a", Annotation(("<b>late</b>", "whole", "early"), spans=((3000, 4000), None, (1.5, 1001.5))))
        writer.annotate("b", Annotation(("again",) * 500, spans=tuple((at, at + 1) for at in range(500))))
    page = Page(tmp_path, store)
    assert "a whole 0:00 1:06:40 0:01.5 to 16:41.5 early 50:00 to 1:06:40 <b>late</b> b" in page.text
    assert [bar["style"] for bar in page.all("i") if "left" in bar["style"]][1] == "left:75.00%;width:25.00%"
    assert page.text.count("again") == 12 and "and 488 more" in page.text


def test_a_span_shows_its_own_frames(tmp_path):
    film = write_clip(tmp_path / "film.mp4")
    store = fill(tmp_path / "store", "f", provenance(), {"x": vectors()}, {"x": source(film)})
    with reelcache.open_store(store).writer() as writer:
        writer.annotate("x", Annotation(("first", "second"), spans=((0, 0.4), (1, 1.6))))
    assert frame_numbers(Page(tmp_path, store, videos=[film]).pictures("frame")) == [5, 32]
    run = write_run(tmp_path / "run", {"x@1-1.6": ("says", 1, ["the truth"])}, stores=["../store"])
    scores = json.loads((run / "scores-test.json").read_text())
    scores["per_item"]["spans"] = [["x", 1, 1.6]]
    (run / "scores-test.json").write_text(json.dumps(scores))
    assert frame_numbers(Page(tmp_path, run, videos=[film]).pictures("frame")) == [27, 32, 37]


def test_a_runs_captions_lie_along_the_video_and_its_scores_name_their_store(tmp_path):
    store = make_timed_store(tmp_path / "ours" / "features")
    other = shutil.copytree(store, tmp_path / "theirs" / "features")
    for run, scored in (("a", store), ("b", other)):
        reelcache.train_captioner(store, tmp_path / run, features=["look"], settings=SMALL | {"epochs": 1})
        said = reelcache.evaluate_run(tmp_path / run, store=scored, meteor=False).captions["v9@2-4"] or "(empty)"
    text, truth = Page(tmp_path, tmp_path / "a", tmp_path / "b").text, reelcache.open_store(store).annotations()
    assert "a beam 2 ours/features 8 of 8 spans of 2 videos" in text and "b beam 2 theirs/features 8 of 8" in text
    assert f"0:02 to 0:04 {said} {said} {truth['v9'].captions[1]} 0:04" in text.partition(" v9 0:00 0:08 ")[2]
