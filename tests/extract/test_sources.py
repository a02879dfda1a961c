import os

import pytest

from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item, find_items


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listed(folder, text, name="list.csv"):
    (folder / name).write_bytes(text.encode())
    return find_items([folder / name])


def test_folder_gives_media_in_any_case_and_passes_over_the_rest(tmp_path):
    touch(tmp_path, "b.MP4", "a/take.2.webm", "007.jpg", "s.wav", "notes.txt", ".x.mp4", ".git/y.mp4", "d.mp4/e.avi")
    items = find_items([tmp_path], left_out := [])
    assert left_out == ["notes.txt"]
    assert [item.id for item in items] == ["007", "a/take.2", "b", "d.mp4/e", "s"]
    assert items[1] == Item("a/take.2", Clip(str(tmp_path / "a/take.2.webm")), "a/take.2.webm")


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "real/a.mp4", "set/b.mp4")
    for name, target in {"linked": "../real", "loop": ".", "gone.mp4": "nowhere", "self.mp4": "self.mp4"}.items():
        (tmp_path / "set" / name).symlink_to(target)
    assert [item.id for item in find_items([tmp_path / "set"])] == ["b", "gone", "linked/a", "self"]


def test_two_files_with_one_id_are_named_but_one_file_twice_is_fine(tmp_path):
    touch(tmp_path, "a.mp4")
    assert len(find_items([tmp_path, tmp_path / "a.mp4"])) == 1
    touch(tmp_path, "a.avi")
    touch(tmp_path, "more/a.mp4")
    assert [item.id for item in find_items([tmp_path, tmp_path / "a.mp4"])] == ["a.avi", "a.mp4", "more/a"]
    with pytest.raises(ReelcacheError, match=r"a\.mp4 and .*a\.mp4 would both have the id 'a'"):
        find_items([tmp_path / "a.mp4", tmp_path / "more"])


def test_missing_source_and_empty_folder_are_errors(tmp_path):
    with pytest.raises(ReelcacheError, match="does not exist"):
        find_items([tmp_path / "gone"])
    with pytest.raises(ReelcacheError, match="holds no video"):
        find_items([tmp_path])


def test_name_that_is_not_utf8_gets_a_storable_id(tmp_path):
    touch(tmp_path, os.fsdecode(b"caf\xe9.mp4"))
    (item,) = find_items([tmp_path])
    assert (item.id, item.label) == (r"caf\xe9", r"caf\xe9.mp4")
    assert os.path.exists(item.clip.path)


def test_text_list_is_relative_to_itself_and_keeps_missing_files(tmp_path):
    text = '\ufeffMy clips\r\n\r\n v/a, b.mp4 \r\n# later\r\n"v\\c.mp4"\r\n/elsewhere/d.mp4\r\n'
    assert listed(tmp_path, text, "list.txt") == [
        Item("a, b", Clip(str(tmp_path / "v/a, b.mp4")), "v/a, b.mp4"),
        Item("c", Clip(str(tmp_path / "v/c.mp4")), "v/c.mp4"),
        Item("d", Clip("/elsewhere/d.mp4"), "d.mp4"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "id,path,start,end\n007,a.mp4,1.5,75\n1e5,a.mp4,,\n",
        "007,a.mp4,1.5E+00,7.5e1\n1e5,a.mp4\n",
        "007,a.mp4,1.5,75\n1e5,a.mp4\n",
        "Clips;;;\r\n;;;\r\nEnd ; Start Time;PATH;ID\r\n0:01:15;1,5;a.mp4;007\r\n;;a.mp4;1e5",
        'id\tpath\tstart\tend\n"007"\t"a.mp4"\t00:00:01,500\t1:15\n\n1e5\ta.mp4\n',
    ],
)
def test_table_as_people_save_it(tmp_path, text):
    path = str(tmp_path / "a.mp4")
    assert listed(tmp_path, text) == [Item("007", Clip(path, 1.5, 75), "a.mp4"), Item("1e5", Clip(path), "a.mp4")]


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["9.jpg", "10.jpg", "11.jpg", "notes.txt"], ["take.2"]),
        (["f_05.png", "f_10.png", "f_15.png", "f_25.png"], ["take.2"]),
        (["139.jpg", "285.jpg", "632.jpg"], ["139", "285", "632"]),
        (["cat1.jpg", "dog2.jpg"], ["cat1", "dog2"]),
        (["1.mp4", "2.mp4"], ["1", "2"]),
    ],
)
def test_a_listed_folder_is_one_item_if_it_holds_numbered_frames(tmp_path, names, ids):
    touch(tmp_path / "take.2", *names)
    assert [item.id for item in listed(tmp_path, "take.2/", "list.txt")] == ids


def test_a_row_that_could_be_data_is_never_a_title_or_a_header(tmp_path):
    touch(tmp_path, "video/c.mp4")
    assert [item.id for item in listed(tmp_path, "a.mp4\nvideo\nfile, b.mp4", "list.txt")] == ["a", "c", "file, b"]
    assert [item.id for item in listed(tmp_path, "beach,a.mp4\nvideo,b.mp4")] == ["beach", "video"]
    assert [item.id for item in listed(tmp_path, "video\na.mp4")] == ["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path,start,end\na,a.mp4,5,2", "line 2: the end, 2 s, is not after"),
        ("id,path,start,end\n\na,a.mp4,nan,2", "line 3: 'nan' is not a time"),
        ("id,path,start,end\na,a.mp4,-1,2", "'-1' is not a time"),
        ("id,path,start,end\na,a.mp4,0:75,99", "'0:75' is not a time"),
        ("id;path;start\na;a.mp4;1,500", "thousands or decimals"),
        ("id,path,start,end\na,a.mp4,1,5,2,5", "line 2: found 6 cells"),
        ("id,path,strat,end\na,a.mp4,1,2", "line 1: unknown column 'strat'. Did you mean 'start'"),
        ("id,path,start,duration\na,a.mp4,1,2", "Add a column 'end'"),
        ("id,path\na,", "line 2: the path is missing"),
        ("id,caption\na,a dog runs", "line 1: expected a media file"),
    ],
)
def test_bad_table_names_its_line(tmp_path, text, message):
    with pytest.raises(ReelcacheError, match=message):
        listed(tmp_path, text)


@pytest.mark.parametrize("stems", ["{0}", "video{0}", "{1}/a long beginning {0}", "vid\u00e9o{0}"])
def test_items_are_in_the_order_of_their_ids_however_those_begin(tmp_path, stems):
    ids = [stems.format(number * 37 % 101, number % 3) for number in range(40)]
    for number, id in enumerate(ids):
        (tmp_path / id).parent.mkdir(exist_ok=True)
        (tmp_path / (id + (".mp4" if number % 5 else ".MOV"))).touch()
    for sources in ([tmp_path], [tmp_path, tmp_path]):
        items = find_items(sources)
        assert [item.id for item in items] == sorted(ids) == [item.label[:-4] for item in items]


def test_two_archives_that_differ_only_in_their_query_are_not_taken_for_one():
    with pytest.raises(ReelcacheError, match="two different queries") as refusal:
        find_items([f"http://127.0.0.1:9/shard.tar?n=secret{number}" for number in range(2)])
    assert "secret" not in str(refusal.value)
