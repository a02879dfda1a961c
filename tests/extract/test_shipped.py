"""Archives, Parquet files and URLs give what the unpacked folder gives."""

import json
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from clips import write_clip
from range_server import Plain, Ranged, serving
from shipped_sets import FORMS, cut_into_parts, files_of, ship, write_parquet, write_tar, write_zip

from reelcache import ReelcacheError, annotate, extract_features, open_store
from reelcache.cache_schema.maintenance.edit import remove_items, restore_items
from reelcache.extract.fetching import staging
from reelcache.extract.media.copies import local_copies, local_copy
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import clip_at, find_items, find_sources, once_for_each_archive
from reelcache.remote import reading, retries
from reelcache.report.footage import Footage, source_of
from reelcache.sources import entries

SPEC = "n=own_extractors:Numbers"
CAPTIONS = {
    name: [f"{name} moves", f"clip number {at}"] for at, name in enumerate(["a", "b c", "d/a", "d/é", "e.2", "f"])
}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder with the loose clips, each of their forms, and the store that the loose clips give."""
    pytest.importorskip("pyarrow")
    root = tmp_path_factory.mktemp("shipped")
    (root / "loose/d").mkdir(parents=True)
    for number, (name, captions) in enumerate(CAPTIONS.items()):
        write_clip(root / f"loose/{name}.mp4", range(20 * number, 20 * number + 15))
        (root / f"loose/{name}.json").write_text(json.dumps({"caption": captions}))
    for form in FORMS:
        ship(root / "loose", form, root / form, CAPTIONS)
    extract(root / "loose", root / "store")
    annotate(root / "store", [root / "loose"])
    return root


@pytest.fixture
def clips(data):
    return [content for name, content in files_of(data / "loose").items() if name.endswith(".mp4")]


def extract(sources, store, **options):
    return extract_features(sources, store, SPEC, workers=1, **options)


def contents(store):
    opened = open_store(store)
    feature, notes = opened["n"], {name: (one.captions, one.split) for name, one in opened.annotations().items()}
    return {
        name: (feature[name]["values"].tolist(), feature.records[name].source.hash, notes.get(name))
        for name in feature.ids
    }


def first_frames(store):
    return {name: values[0][0] for name, (values, _, _) in contents(store).items()}


def bytes_in(source):
    copies = local_copies({item.id: item.clip for item in find_items([source])})
    return {name: Path(clip.path).read_bytes() for name, clip in copies}


class Counting(Ranged):
    def do_GET(self):
        self.server.__dict__.setdefault("fetched", Counter())[self.path] += 1
        return super().do_GET()


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_ids_bytes_and_captions_of_the_folder(data, tmp_path, form):
    assert bytes_in(data / form) == {name: (data / f"loose/{name}.mp4").read_bytes() for name in CAPTIONS}
    annotate(tmp_path / "s", [data / form])
    assert {name: list(note.captions) for name, note in open_store(tmp_path / "s").annotations().items()} == CAPTIONS


@pytest.mark.parametrize("form", ["loose", *FORMS])
def test_each_form_gives_the_folders_store_over_http_and_resuming_fetches_nothing(data, tmp_path, form):
    with serving(data, Counting) as (url, server):
        annotate(tmp_path / "s", [f"{url}/{form}"])
        server.fetched.clear()
        summary = extract(f"{url}/{form}/?key=secret", tmp_path / "s")
        assert (summary.items, summary.due, summary.failures) == (6, {"n": 6}, {})
        assert contents(tmp_path / "s") == contents(data / "store")
        if form in ("loose", "tars", "parts"):
            assert {count for path, count in server.fetched.items() if "/?" not in path} == {1}
        server.fetched.clear()
        again = extract(f"{url}/{form}/?key=other", tmp_path / "s")
        assert (again.items, again.due, again.vanished) == (6, {"n": 0}, [])
        assert [path for path in server.fetched if "/?" not in path and "-003" not in path] == []
    assert not any(b"secret" in content for content in files_of(tmp_path / "s").values())


def test_a_bucket_gives_every_form(data, tmp_path, s3, bucket):
    s3.pipe({f"{bucket}/{name}": content for name, content in files_of(data).items() if not name.startswith("store")})
    expected = {name: (data / f"loose/{name}.mp4").read_bytes() for name in CAPTIONS}
    for source in ["loose", "zip/videos.zip", "tars/*.tar", "parts/videos.tar.gz.part-001", "parquet/"]:
        assert bytes_in(f"{bucket}/{source}") == expected
    extract(f"{bucket}/tars", f"{bucket}/store")
    annotate(f"{bucket}/store", [f"{bucket}/tars"])
    assert contents(f"{bucket}/store") == contents(data / "store")
    assert not extract(f"{bucket}/tars", f"{bucket}/store").pace


def test_shards_go_by_archive_and_need_no_ranges(data, tmp_path):
    class Rangeless(Plain):
        def do_GET(self):
            fetched.append(self.path)
            return super().do_GET()

    fetched = []
    with serving(data, Rangeless) as (url, _):
        assert [extract(f"{url}/tars/", tmp_path / "s", shard=f"{index}/2").items for index in range(2)] == [4, 2]
        assert sorted(path for path in fetched if path.endswith(".tar")) == [f"/tars/0000{at}.tar" for at in range(3)]
        with pytest.raises(ReelcacheError, match="does not support range requests"):
            write_zip(data / "big.zip", {"a.mp4": np.random.default_rng(0).bytes(100_000)})
            find_items([f"{url}/big.zip"])
    assert first_frames(tmp_path / "s") == first_frames(data / "store")


def test_a_list_cuts_members_and_urls_and_a_dead_link_fails_alone(data, tmp_path):
    with serving(data, Counting) as (url, server):
        rows = [
            f"one,{url}/loose/f.mp4?key=secret,0.2,0.6",
            f"two,{url}/loose/f.mp4?key=secret,0.4,",
            f"zipped,{data}/zip/videos.zip/d/a.mp4,0.2,",
            f"parted,{url}/parts/videos.tar.gz.part-000/b%20c.mp4,0.4,",
            f"dead,{url.replace('//', '//me:secret@')}/gone.mp4?key=secret,,",
            f"absent,{data}/zip/videos.zip/gone.mp4,,",
        ]
        (tmp_path / "list.csv").write_text("\n".join(["id,url,start,end", *rows]))
        summary = extract(tmp_path / "list.csv", tmp_path / "s")
        assert server.fetched["/loose/f.mp4?key=secret"] == 1
        store = open_store(tmp_path / "s")
        shots = Footage([str(tmp_path / "list.csv")]).shots("parted", source_of(store, "parted", ["n"]))
        assert len(shots.pictures) == 3 and all(picture.uri for picture in shots.pictures)
    assert first_frames(tmp_path / "s") == {"one": 105, "two": 110, "zipped": 45, "parted": 30}
    assert summary.failures.keys() == {"dead", "absent"} and "secret" not in repr(summary)
    assert len(store["n"].records) == 4


def test_passing_faults_are_retried_and_lasting_ones_are_not_recorded(data, tmp_path, monkeypatch):
    class Flaky(Ranged):
        def do_GET(self):
            if not self.path.endswith(".tar"):
                return super().do_GET()
            tries[self.path] += 1
            if self.path in down or tries[self.path] == 1:
                return self.send_error(503)
            if tries[self.path] > 2:
                return super().do_GET()
            content = Path(self.translate_path(self.path)).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:3000])

    monkeypatch.setattr(reading, "_HTTP_BLOCK_BYTES", 1000)
    tries, down = Counter(), {"/tars/00001.tar"}
    with serving(data, Flaky) as (url, _):
        summary = extract(f"{url}/tars/", tmp_path / "s")
        assert list(summary.failures) == [f"{url}/tars/00001.tar"] and "503" in str(summary.failures)
        assert len(open_store(tmp_path / "s")["n"].records) == 4
        down.clear()
        assert extract(f"{url}/tars/", tmp_path / "s").due == {"n": 2}
    assert first_frames(tmp_path / "s") == first_frames(data / "store")


def test_broken_members_fail_alone_and_names_are_never_paths(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "FREE_EXPANSION_BYTES", 100_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "deep/tmp"))
    os.makedirs(tempfile.tempdir)
    files = {"../../up.mp4": clips[0], f"{tmp_path}/abs.mp4": clips[1], "bent.mp4": clips[2], "text.mp4": b"words"}
    path = write_zip(tmp_path / "set.zip", files | {"__MACOSX/._up.mp4": b"x"}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(clips[2], clips[2][:-1] + b"?"))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb.mp4", bytes(10_000_000))
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("link.mp4")
        link.type, link.linkname = tarfile.SYMTYPE, str(path)
        archive.addfile(link)
    (cut := tmp_path / "cut.tar").write_bytes(write_tar(cut, {"g.mp4": clips[3], "h.mp4": clips[4]}).read_bytes())
    os.truncate(cut, 512 + len(clips[3]) + -len(clips[3]) % 512)
    bomb = write_tar(tmp_path / "bomb.tar.gz", {"zeros.mp4": bytes(30_000_000)})
    (tmp_path / "more.txt").write_text("gone.tar")
    sources = [path, tmp_path / "link.tar", cut, bomb, tmp_path / "more.txt"]
    summary = extract(sources, tmp_path / "s")
    reasons = {name: why["n"] for name, why in summary.failures.items()}
    assert summary.items == 7
    assert first_frames(tmp_path / "s") == {"up": 0, f"{str(tmp_path)[1:]}/abs": 20, "g": 60}
    expected = {"bent": "damaged", "text": "not a video", "bomb": "expands", "link": "link"}
    expected |= {str(cut): "cannot be read to its end", str(bomb): "expands", f"{tmp_path}/gone.tar": "not there"}
    assert reasons.keys() == expected.keys() and all(expected[name] in reasons[name] for name in expected)
    assert not list(tmp_path.rglob("*.mp4")) and not os.listdir(tempfile.tempdir)
    again = extract(sources[:2], tmp_path / "s")
    assert (again.not_retried, again.pace) == (4, "")


def test_an_id_never_passes_to_another_file(clips, tmp_path):
    first, second = (write_tar(tmp_path / f"{at}.tar.gz", {"a.mp4": clips[at]}) for at in range(2))
    with pytest.raises(ReelcacheError, match="would both have the id 'a'"):
        extract([first, second], tmp_path / "both")
    with pytest.raises(ReelcacheError, match="two different files called"):
        extract(write_tar(tmp_path / "twice.tar", [("a.mp4", clips[0]), ("a.mp4", clips[1])]), tmp_path / "twice")
    extract(first, tmp_path / "s")
    shutil.copy(second, first)
    with pytest.raises(ReelcacheError, match="extracted from another file"):
        extract(first, tmp_path / "s")
    assert first_frames(tmp_path / "s") == {"a": 0}
    extract(first, tmp_path / "s", overwrite=True)
    assert first_frames(tmp_path / "s") == {"a": 20}


def test_jobs_that_run_at_once_see_that_their_archives_share_an_id(clips, tmp_path, monkeypatch):
    shards = [write_tar(tmp_path / f"{at}.tar.gz", {"a.mp4": clips[at]}) for at in range(2)]
    extract(shards, tmp_path / "s", shard="0/2")
    monkeypatch.setattr("reelcache.extract.fetching.triage._from_media", lambda store: [])  # As it was at the start.
    with pytest.raises(ReelcacheError, match=r"0.tar.gz/a.mp4 and .*1.tar.gz/a.mp4 would both have the id 'a'"):
        extract(shards, tmp_path / "s", shard="1/2")


def test_each_job_gets_its_share_of_tars_that_have_tables_beside_them(tmp_path):
    for name in ("0.parquet", "0.tar", "1.parquet", "1.tar"):
        (tmp_path / name).touch()
    shares = [find_sources([tmp_path]).shard(index, 2)[1] for index in range(2)]
    names = [[one.archive.parts[0].name for one in share] for share in shares]
    assert names == [["0.parquet", "0.tar"], ["1.parquet", "1.tar"]]


def test_a_folder_may_be_called_like_a_part_of_an_archive(clips, tmp_path):
    for at in range(2):
        (tmp_path / f"train_part_{at}").mkdir()
        (tmp_path / f"train_part_{at}/{at}.mp4").write_bytes(clips[at])
    cut_into_parts(write_zip(tmp_path / "v", {"a.mp4": clips[0], "b.mp4": clips[1]}), ["_partaa", "_partab"])
    with serving(tmp_path, Ranged) as (url, _):
        for root in (tmp_path, url):
            folders = [f"{root}/train_part_{at}" for at in range(2)]
            assert once_for_each_archive(folders) == folders
            assert bytes_in(folders[1]) == {"1": clips[1]}
            with local_copy(clip_at(f"{folders[0]}/0.mp4")) as copy:
                assert Path(copy.path).read_bytes() == clips[0]
            (part,) = once_for_each_archive([f"{root}/v_partaa", f"{root}/v_partab"])
            assert bytes_in(part) == {"a": clips[0], "b": clips[1]}


def test_a_split_list_at_a_signed_url_is_named_without_the_signature(data, tmp_path):
    (tmp_path / "my ids.txt").write_text("nobody\n")
    with serving(tmp_path, Ranged) as (url, _), pytest.raises(ReelcacheError, match=r"my ids.txt: none of its ids"):
        annotate(tmp_path / "s", [data / "loose"], splits={"test": f"{url}/my ids.txt?key=secret"})


def test_a_stream_stays_within_its_bound_and_twins_keep_their_extensions(clips, tmp_path, monkeypatch):
    copy_of, held = staging.copy_of, []

    def counting(entry, folder):
        held.append(sum(name.endswith((".mp4", ".mov")) for name in os.listdir(folder)))
        return copy_of(entry, folder)

    monkeypatch.setattr(staging, "copy_of", counting)
    monkeypatch.setattr(staging, "AHEAD_BYTES", 4 * len(clips[0]))
    files = {"far.mp4": clips[1], "near.mp4": clips[2], "near.mov": clips[3]}
    files |= {f"{at}.mp4": clips[0] for at in range(20)} | {"far.mov": clips[4]}
    summary = extract(write_tar(tmp_path / "set.tgz", files), tmp_path / "s")
    found = first_frames(tmp_path / "s")
    assert [found[name] for name in ("far.mp4", "near.mp4", "near.mov", "far.mov")] == [20, 40, 60, 80]
    assert max(held) <= 4 and summary.vanished == ["far"] and "near" not in found


def test_a_withdrawn_item_stays_out_and_leaves_no_name_in_the_listings(data, tmp_path):
    extract(data / "parts", tmp_path / "s")
    remove_items(tmp_path / "s", ["b c"])
    assert not any(b"b c" in content for content in files_of(tmp_path / "s/listings").values())
    assert not extract(data / "parts", tmp_path / "s").pace
    assert extract(data / "zip", tmp_path / "s").withdrawn == ["b c"]
    restore_items(tmp_path / "s", ["b c"])
    assert extract(data / "parts", tmp_path / "s").due == {"n": 1}


def test_a_dry_run_counts_what_is_in_archives(data, tmp_path):
    summary = extract(data / "parts", tmp_path / "s", dry_run=True)
    assert (summary.items, summary.due) == (6, {"n": 6}) and summary.estimated_bytes["n"] > 0
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("name", "endings"), [("v", ["_partaa", "_partab", "_partac"]), ("v.zip", [".001", ".002", ".003"])]
)
def test_any_part_stands_for_the_whole_and_a_missing_one_is_named(clips, tmp_path, name, endings):
    cut_into_parts(write_zip(tmp_path / name, {"a.mp4": clips[0], "b.mp4": clips[1]}), endings)
    parts = [tmp_path / f"{name}{ending}" for ending in endings]
    assert [[item.id for item in find_items(given)] for given in (parts, parts[1:2], [tmp_path])] == [["a", "b"]] * 3
    parts[1].unlink()
    with pytest.raises(ReelcacheError, match=f"{endings[1]} is missing"):
        find_items([tmp_path])


def test_a_folders_archives_are_read_unless_they_are_unpacked_already(clips, tmp_path):
    for folder in ("train", "done/videos"):
        (tmp_path / folder).mkdir(parents=True)
    write_zip(tmp_path / "done/videos.zip", {"videos/a.mp4": clips[0]})
    (tmp_path / "done/videos/a.mp4").write_bytes(clips[0])
    joined = [write_tar(tmp_path / "train/0.tar", {name: clips[1]}).read_bytes() for name in ("./x/b.mp4", "c.mp4")]
    (tmp_path / "train/0.tar").write_bytes(b"".join(joined))
    items = find_items([tmp_path], left_out := [])
    assert [item.id for item in items] == ["done/videos/a", "train/c", "train/x/b"]
    assert left_out == ["done/videos.zip"]


def test_rows_without_a_path_go_by_their_id_or_their_place(clips, tmp_path):
    write_parquet(tmp_path / "ids.parquet", [{"video_id": "007", "video": clips[0], "caption": "first"}])
    rows = [{"mp4": clip, "json": {"caption": text}} for clip, text in zip(clips[:2], ["second", "third"], strict=True)]
    write_parquet(tmp_path / "bare.parquet", rows, row_group_size=1)
    assert [item.id for item in find_items([tmp_path])] == ["007", "bare/0", "bare/1"]
    annotate(tmp_path / "s", [tmp_path / "ids.parquet"])
    annotate(tmp_path / "s", [tmp_path / "bare.parquet"])
    captions = {name: note.captions for name, note in open_store(tmp_path / "s").annotations().items()}
    assert captions == {"007": ("first",), "bare/0": ("second",), "bare/1": ("third",)}


def test_bytes_are_a_source_too(clips):
    with local_copy(Clip.of(clips[0], 0.2)) as clip:
        assert (Path(clip.path).read_bytes(), clip.start_seconds) == (clips[0], 0.2)
    assert not os.path.exists(clip.path)


@pytest.mark.parametrize("header", ["", "path,start,end", "id,path", "id,path,start,end"])
def test_a_long_list_that_is_skimmed_gives_what_one_that_is_parsed_does(tmp_path, header):
    paths = [f"d/v{at}.mp4" for at in range(300)]
    paths += ["x.y/é.2.MP4", "w\\in.mp4", "odd.dat", "t.jpg", "t.png", "#1.mp4", "http://127.0.0.1:1/a%20b.mp4?c=d.mp4"]
    cells = [{"id": f"i{at}", "path": path, "start": "1", "end": "2"} for at, path in enumerate(paths)]
    lines = [header, *(",".join(row[name] for name in (header or "path").split(",")) for row in cells), "", header]
    skimmed, parsed = (tmp_path / f"{name}.{'csv' if header else 'txt'}" for name in ("skimmed", "parsed"))
    skimmed.write_text("\n".join(lines))
    parsed.write_text("\n".join([*lines, '# a "comment"']))
    assert find_items([skimmed]) == find_items([parsed]) and len(find_items([parsed])) == len(paths)
    assert find_sources([skimmed]).shard(3, 7)[0] == find_items([parsed])[3::7]


def test_a_folder_on_the_hub_is_listed_at_once_and_resumed_without_asking_for_its_files(data, tmp_path, monkeypatch):
    class Hub(Ranged):
        def do_GET(self):
            asked.append(path := unquote(urlsplit(self.path).path))
            if "/tree/" not in path:
                return super().do_GET()
            files = files_of(data / "tars").items()
            listing = [{"type": "file", "path": f"tars/{name}", "size": len(tar), "oid": name} for name, tar in files]
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(json.dumps(listing).encode())

        def translate_path(self, path):
            return super().translate_path(re.sub(".*/resolve/[^/]+", "", path))

        def end_headers(self):
            self.send_header("ETag", f'"{self.path.rpartition("/")[2]}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            super().end_headers()

    asked = []
    with serving(data, Hub) as (url, _):
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert not extract("hf://datasets/lab/clips/tars", tmp_path / "s").failures
        asked.clear()
        assert extract("hf://datasets/lab/clips/tars", tmp_path / "s").due == {"n": 0}
    assert first_frames(tmp_path / "s") == first_frames(data / "store") and all("/tree/" in path for path in asked)
