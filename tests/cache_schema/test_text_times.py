"""A caption's times are read or refused, and must lie within its item."""

import json

import pytest
from scenes import write_film

import reelcache
from reelcache import ReelcacheError, annotate, open_store
from reelcache.captions.files import read_captions
from reelcache.extract.planning.sources import find_items

SPANS = [("x", (1, 3.5)), ("y", (4, 6))]


def read(tmp_path, content, columns=None):
    (tmp_path / "file.txt").write_text(content if isinstance(content, str) else json.dumps(content))
    return read_captions(tmp_path / "file.txt", columns).entries["a"].timed()


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("id,onset,offset,caption\na,1,3.5,x\na,4,6,y", "start=onset,end=offset"),
        ("id,von,bis,caption\na,1,3.5,x\na,4,6,y", "start=von,end=bis"),
        ("id,caption,when\na,x,0:01-0:03.5\na,y,0:04 - 0:06", "span=when"),
        ('id,caption,when\na,"[""x"", ""y""]","[(1, 3.5), (4, 6)]"', "span=when"),
        ([{"id": "a", "ts": span, "descs": [{"text": text}]} for text, span in SPANS], "span=ts"),
        ({"a": [{"text": text, "at": {"start": start, "end": end}} for text, (start, end) in SPANS]}, "span=at"),
        ({"a": {"sentences": ["x", "y"], "relevant": [[1, 3.5], [4, 6]]}}, "span=relevant"),
        ({"a": [{"text": text, "t0": start, "t1": end} for text, (start, end) in SPANS]}, "start=t0,end=t1"),
    ],
)
def test_times_under_unknown_names_are_refused_until_columns_decide(tmp_path, content, option):
    with pytest.raises(ReelcacheError, match=f"add {option} to --columns"):
        read(tmp_path, content)
    assert read(tmp_path, content, option) == SPANS
    assert read(tmp_path, content, "span=") == [("x", None), ("y", None)]


@pytest.mark.parametrize(
    "content",
    [
        "id,start_frame,end_frame,caption\na,0,50,x",
        "id,start_time,caption\na,30,x",
        "id,von,bis,caption\na,0:01,0:03,x",
        [{"id": "a", "timestamp": 3.5, "caption": "x"}],
    ],
)
def test_other_times_are_not_dropped_either(tmp_path, content):
    with pytest.raises(ReelcacheError, match="seems to have times"):
        read(tmp_path, content)


def test_times_in_parquet_are_not_dropped(tmp_path):
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    rows = [{"id": "a", "text": text, "ts": [float(at) for at in span], "clip": b"x"} for text, span in SPANS]
    parquet.write_table(arrow.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    with pytest.raises(ReelcacheError, match="add span=ts"):
        read_captions(path)
    assert read_captions(path, "span=ts").entries["a"].timed() == SPANS


def test_numbers_that_are_not_times_pass(tmp_path):
    record = {"id": "a", "width": 320, "height": 640, "size": [320, 640], "sentids": [4, 5], "duration": 9}
    record |= {"timestamp": 1700000000, "upload_time": "2020-01-01 10:00", "work_time": 31}
    assert read(tmp_path, [record | {"caption": text, "n": n} for n, text in enumerate("xy")]) == [
        ("x", None),
        ("y", None),
    ]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,start_ms,end_ms,caption\na,1000,3500,x\na,4000,6000,y", None),
        ("id,start,duration,caption\na,1,2.5,x\na,4,2,y", None),
        ("id,start,end,cutMs,caption\na,70,80,1000-3500,x\na,70,80,4000-6000,y", "span=cutMs"),
    ],
)
def test_milliseconds_and_durations_become_seconds(tmp_path, content, columns):
    assert read(tmp_path, content, columns) == SPANS


def test_a_named_key_is_found_at_any_depth_and_a_lone_time_is_a_moment(tmp_path):
    one_pass = {"narrations": [{"timestamp_sec": 1.2, "said": "x"}], "summaries": [{"summary": "y"}]}
    assert read(tmp_path, {"a": {"status": "done", "pass_1": one_pass}}, "caption=said") == [("x", (1.2, 1.2))]
    assert read(tmp_path, "id,time,caption\na,0:02,x", "span=time") == [("x", (2, 2))]


@pytest.mark.parametrize("rule", ["fps=1", "frames=1", "frames=3"])
def test_times_far_past_the_end_are_refused_in_either_order(tmp_path, monkeypatch, rule):
    def extract(store):
        reelcache.extract_features("a.mp4", store, f"tint=scenes:Tint,{rule}", workers=1)

    monkeypatch.chdir(tmp_path)
    write_film(tmp_path / "a.mp4", ["red"], [10])
    (tmp_path / "late.csv").write_text("id,start,end,caption,split\na,70,80,x,train")
    (tmp_path / "near.csv").write_text("id,start,end,caption\na,8,12,x")
    refused = pytest.raises(ReelcacheError, match=r"'a' runs to 80 s, far past .* --columns span=")
    annotate("s", ["late.csv"])
    with refused:
        extract("s")
    with refused:
        reelcache.train_captioner("s", "run")
    annotate("s", ["late.csv"], columns="span=")
    with refused:
        annotate("s", ["late.csv"])
    assert open_store("s").annotations()["a"].spans == () and "a" in open_store("s")["tint"]
    assert annotate("s", ["near.csv"], overwrite=True).timed_captions == 1


def test_a_list_of_cuts_under_unknown_names_is_not_taken_for_whole_files(tmp_path):
    (tmp_path / "cuts.csv").write_text("id,path,onset,offset\nx,a.mp4,0,2\ny,a.mp4,2,4")
    with pytest.raises(ReelcacheError, match="times under 'onset' and 'offset'"):
        find_items([tmp_path / "cuts.csv"])
