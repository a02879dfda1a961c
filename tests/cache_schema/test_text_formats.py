import json
import zipfile

import pytest

from reelcache.captions import tables
from reelcache.captions.entries import CaptionEntry, split_in_file_name
from reelcache.captions.files import read_captions, read_id_list
from reelcache.errors import ReelcacheError

MSRVTT = {
    "info": {"year": "2016"},
    "videos": [{"category": 16, "video_id": "video0", "start time": 1.5, "split": "validate", "id": 0}],
    "sentences": [{"caption": "a cook", "video_id": "video0", "sen_id": 0}],
}


def write(tmp_path, content, name="file.txt"):
    (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return tmp_path / name


def entries(tmp_path, content):
    return read_captions(write(tmp_path, content)).entries


@pytest.mark.parametrize(
    "content",
    [
        'id,caption\n007,"a dog, running"\n1e5,एक आदमी\n007,a pup',
        "id,caption\n007,a dog, running\n1e5,एक आदमी\n007,a pup",
        "007,a dog, running\n1e5,एक आदमी\n007,a pup\n",
        "sep=,\n007,a dog, running\n1e5,एक आदमी\n007,a pup\n",
        "007\ta dog, running\n1e5\tएक आदमी\n007\ta pup\n",
        "My captions, March\n\n007\ta dog, running\n1e5\tएक आदमी\n007\ta pup\n",
        "\ufeffsep=;\r\nCaptions;\r\n;\r\n Caption ; Video ID \r\na dog, running;007\r\n\r\n एक आदमी ;1e5\r\na pup;007",
        'id,caption,,\r007, "a dog,\nrunning" ,,\r1e5,एक  आदमी,,\rid,caption,,\r007,a pup,,\r',
        "id,video_id,sentence\n1,007,a dog, running\n2,1e5,एक आदमी\n3,007,a pup",
        "image_name| comment_number| comment\n007| 0| a dog, running\n1e5| 0| एक आदमी\n007| 1| a pup",
        {"007": ["a dog, running", "a pup"], "1e5": "एक आदमी"},
        {"007": [{"caption": "a dog,\u2028running"}, {"caption": "a pup"}], "1e5": {"captions": ["एक आदमी"]}},
        [{"ID": "007", "Captions": ["a dog, running", "a pup"]}, {"caption": "एक आदमी", "id": "1e5"}],
        {"data": [{"id": "007", "caption": ["a dog, running", "a pup"]}, {"id": "1e5", "caption": "एक आदमी"}]},
        '{"007": "a dog, running", "1e5": "एक आदमी", "007": "a pup"}',
        '{"id": "007", "caption": ["a dog, running", "a pup"]}\n\n{"id": 1e5, "caption": "एक आदमी"}\n',
    ],
)
def test_every_plain_form_gives_the_same_captions(tmp_path, content):
    assert entries(tmp_path, content) == {
        "007": CaptionEntry(["a dog, running", "a pup"]),
        "1e5": CaptionEntry(["एक आदमी"]),
    }


@pytest.mark.parametrize("header", ["id,caption,split\n", ""])
def test_split_column(tmp_path, header):
    found = entries(tmp_path, header + 'a,"x, y",Train\nb,y z,dev\nc,z w,\nd,w v,test_b')
    assert [entry.split for entry in found.values()] == ["train", "val", None, "test_b"]


def test_numbered_caption_columns(tmp_path):
    assert entries(tmp_path, "file_name,caption_1,caption_2\na.wav,x,y") == {"a.wav": CaptionEntry(["x", "y"])}


def test_msrvtt_bare_and_zipped(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("readme.txt", "info.json", "__MACOSX/._info.json"):
            archive.writestr(name, json.dumps(MSRVTT))
    expected = {"video0": CaptionEntry(["a cook"], "val", "food/drink")}
    assert entries(tmp_path, MSRVTT) == read_captions(tmp_path / "a.zip").entries == expected


def test_msvd_corpus_keeps_english_rows(tmp_path):
    text = ",VideoID,Start,End,WorkerID,Language,Description\n0,-a_b,5,15,1,English,A cat.\n1,-a_b,5,15,2,German,Katze"
    found = read_captions(write(tmp_path, text))
    assert (found.entries, found.not_english) == ({"-a_b_5_15": CaptionEntry(["A cat."])}, 1)


def test_flickr_token_file(tmp_path):
    text = 'a.jpg#0\t" Hi " , he says .\na.jpg#1\tA dog .\nb.jpg.1#0\tA cat .\ntake#2\tA hen .'
    assert entries(tmp_path, text) == {
        "a.jpg": CaptionEntry(['" Hi " , he says .', "A dog ."]),
        "b.jpg.1": CaptionEntry(["A cat ."]),
        "take#2": CaptionEntry(["A hen ."]),
    }


def test_coco_and_karpathy(tmp_path):
    coco = {
        "licenses": [{"id": 1, "name": "free"}],
        "images": [{"file_name": "a.jpg", "id": 9}, {"file_name": "b.jpg", "id": 1}],
        "annotations": [{"image_id": 9, "id": 1, "caption": "A dog.\n"}],
    }
    assert entries(tmp_path, coco) == {"a.jpg": CaptionEntry(["A dog."], number=9), "b.jpg": CaptionEntry(number=1)}
    sentence = {"tokens": ["a", "dog"], "raw": "A dog.", "imgid": 0, "sentid": 3}
    image = {"filepath": "val2014", "filename": "a.jpg", "imgid": 0, "split": "restval", "sentences": [sentence]}
    assert entries(tmp_path, {"images": [image | {"cocoid": 9}]}) == {
        "a.jpg": CaptionEntry(["A dog."], "train", number=9)
    }
    assert entries(tmp_path, {"images": [image], "dataset": "flickr8k"}) == {"a.jpg": CaptionEntry(["A dog."], "train")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no captions"),
        ("id,caption\n", "has no captions"),
        ("clip_1 vid1\nclip_2 vid2", "--id-map"),
        ("id,caption\na,a dog\nrunning", "line 3: expected an id, ',' and a caption"),
        ("id,caption\n,a dog", "line 2: expected an id"),
        ("id,caption,split\na,a dog, running,train", "line 2: found 4 cells"),
        ("id,caption,split\na,a dog, running fast", "line 2: 'running fast' is not a split's name"),
        ("id,caption,split\na,x,test.", "line 2: 'test.' is not a split's name"),
        ("id,caption,split\na,x,trian", "line 2: unknown split 'trian'. Did you mean 'train'"),
        ("id,caption,split\na,x,train\na,y,test", "line 3: 'a' is in both the train and the test split"),
        ("id,caption,spilt\na,x,train", "line 1: unknown column 'spilt'. Did you mean 'split'"),
        ("id,caption,Caption\na,x,y", "line 1: two columns are called"),
        ("film,caption\na,a dog", "line 1: the header has no id column"),
        ("id,captoin\na,a dog", "line 1: the header has no caption column"),
        ("a,0,a dog\na,1,a cat", "line 1: cannot tell which column"),
        ("a dog runs,a\na cat sits,b", "line 1: the second column does not look like captions"),
        ('{"a": ["x",\n y]}', "line 2, column 2: not valid JSON"),
        ({"a": [["a", "dog"]]}, "key 'a': expected a caption or a list of captions"),
        ([{"id": "a", "caption": "x"}, {"id": "b"}], "record 2: there is no 'caption'"),
        ([{"id": True, "caption": "x"}], "record 1: expected text"),
        ('[{"id": "a", "caption": "x", "caption": "y"}]', "record 1: a key appears twice"),
        ({"images": [{"id": 1}], "annotations": [{"image_id": 2, "caption": "x"}]}, "image '2' is not listed"),
        ({"a": "\ud800"}, "not a character"),
        ({"a": "\0"}, "not a character"),
        pytest.param("id,caption\na," + "x" * 10_001, "line 2: a caption has 10,001 characters", id="long"),
        pytest.param('{"a":' + "[" * 100_000, "more than 32 deep", id="deep"),
        pytest.param('{"a":' + "1" * 5000 + "}", "thousands of digits", id="digits"),
    ],
)
def test_bad_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(ReelcacheError, match=rf"file\.txt.*{message}"):
        entries(tmp_path, content)


def test_brackets_in_captions_are_not_nesting(tmp_path):
    caption = '\\"[{' * 50 + "\\"
    assert entries(tmp_path, {"a": caption, "b": caption})["b"].captions == [caption]


def test_broken_and_oversized_archives(tmp_path, monkeypatch):
    with pytest.raises(ReelcacheError, match="cannot be unpacked"):
        read_captions(write(tmp_path, "PK", "a.zip"))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("info.json", json.dumps(MSRVTT))
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(ReelcacheError, match="over the limit"):
        read_captions(tmp_path / "b.zip")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "007\r\n\r\n 1e5 "),
        ("a.csv", "Test set\nnote;Video_ID\nx;007\n;1e5"),
        ("a.txt", "note\tVideo_ID\nx\t007\n\t1e5"),
        ("a.csv", "007,,\n1e5,,"),
        ("a.txt", '# ours\n"007"\n1e5'),
        ("a.txt", ["007", "1e5"]),
    ],
)
def test_split_list_forms(tmp_path, name, content):
    assert read_id_list(write(tmp_path, content, name)) == ["007", "1e5"]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("a.txt", ["beach", "car", "clip", "dog"]),
        ("a.csv", ["beach", "car", "clip", "dog"]),
        ("a.csv", ["video", "name", "video"]),
        ("a.txt", ["Paris, France"]),
        ("a.txt", ["clip, take 2", "a;b", "c|d"]),
    ],
)
def test_each_line_of_a_list_is_one_id(tmp_path, name, ids):
    assert read_id_list(write(tmp_path, "\n".join(ids), name)) == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Paris, France", "line 1: there are several columns, but no header"),
        ("a,1\nclip,2", "line 1: this could be data"),
    ],
)
def test_a_table_of_ids_needs_a_clear_header(tmp_path, content, message):
    with pytest.raises(ReelcacheError, match=message):
        read_id_list(write(tmp_path, content, "a.csv"))


def test_split_in_file_name():
    names = (
        "sents_val_lc.txt Flickr_8k.devImages.txt captions_train2014.json TEST.csv train_val.json contest.csv test/a"
    )
    assert list(map(split_in_file_name, names.split())) == ["val", "val", "train", "test", None, None, None]
