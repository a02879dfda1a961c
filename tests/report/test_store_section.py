import numpy as np
import pytest
from clips import frame_numbers, tone, write_clip
from PIL import Image
from report_inputs import GRAPH, Page, fill, graph, provenance, source, vectors

from reelcache import pack_stores
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store, open_store
from reelcache.extract.inputs import Geometry
from reelcache.extract.media.frames.pictures import ImagePicture
from reelcache.report.overlays import seen_area


@pytest.fixture
def clip(tmp_path):
    (tmp_path / "videos").mkdir()
    return write_clip(tmp_path / "videos" / "a.mp4")


def test_coverage_and_failures_are_listed_and_weights_are_not(tmp_path):
    store = fill(tmp_path / "store", "f", provenance(), {"a": vectors()})
    fill(store, "attached.weights", provenance("weights"), {"model.safetensors": vectors()})
    with create_store(store).writer() as writer:
        writer.declare("f", provenance())
        writer.fail("f", "b", Source(), "the file is empty")
        writer.absent("f", "c", Source(), "no sound")
        for item_id, split in zip("abc", ("train", "train", "test"), strict=True):
            writer.annotate(item_id, Annotation(("a dog",), split))
    text = Page(tmp_path, store).text
    assert "train test f toy vectors (1, 2) 16 Bytes 1 1 0 1 1 of 2 0 of 1" in text
    assert "failed b the file is empty" in text and "absent 1 no sound" in text
    assert "attached" not in text and "safetensors" not in text


def test_a_packed_store_shows_its_terms_as_text(tmp_path):
    store = fill(tmp_path / "store", "f", provenance(), {"a": vectors()})
    pack_stores([store], tmp_path / "packed.h5", licence="mit", description="<b>Ours</b>")
    assert "Description <b>Ours</b> Licence mit Feature" in Page(tmp_path, tmp_path / "packed.h5").text


def test_an_empty_store_says_so(tmp_path):
    assert "no features yet" in Page(tmp_path, create_store(tmp_path / "store").location).text


def test_boxes_and_triplets_go_with_their_frame(tmp_path, clip):
    page = Page(
        tmp_path, fill(tmp_path / "store", "g", GRAPH, {"a": graph()}, {"a": source(clip)}), videos=[clip.parent]
    )
    assert frame_numbers(page.pictures("frame")) == [10, 30]
    assert "0.4 s no boxes horse rider 1.2 s rider on horse 0.70" in page.text
    assert page.all("box")[0]["style"] == "left:25.00%;top:50.00%;width:50.00%;height:50.00%"


@pytest.mark.parametrize(("times", "numbers"), [((0.4, 1.2), [17, 21]), ((0.4, 41.4), [17, 222])])
def test_a_part_of_a_film_shows_its_own_frames(tmp_path, times, numbers):
    film = write_clip(tmp_path / "film.mp4", range(250), fps=5)
    part = source(film, start_seconds=3.0, end_seconds=48.0)
    page = Page(tmp_path, fill(tmp_path / "store", "g", GRAPH, {"part": graph(times)}, {"part": part}), videos=[film])
    assert frame_numbers(page.pictures("frame")) == numbers


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("not given", "source videos are not at hand"),
        ("renamed", "not among those given"),
        ("replaced", "a.mp4 has changed since it was extracted"),
        ("unreadable", "a.mp4 gives no frames"),
    ],
)
def test_without_the_video_the_rest_is_shown(tmp_path, clip, fault, said):
    store = fill(tmp_path / "store", "g", GRAPH, {"a": graph()}, {"a": source(clip)})
    if fault == "renamed":
        clip.rename(clip.with_name("b.mp4"))
    elif fault != "not given":
        clip.write_bytes(bytes(clip.stat().st_size + (fault == "replaced")))
    page = Page(tmp_path, store, videos=[] if fault == "not given" else [clip.parent])
    assert said in page.text and "rider on horse" in page.text and str(tmp_path) not in page.html
    assert len(page.all("box")) == 2 and not page.all("img")


def test_items_without_overlays_show_plain_frames(tmp_path, clip):
    Image.new("RGB", (900, 600)).save(clip.with_name("b.png"))
    write_clip(clip.with_name("c.mp4"), [], sound=tone(1))
    sources = {path.stem: source(path) for path in clip.parent.iterdir()}
    items = dict.fromkeys([*sources, *map(str, range(50))], vectors())
    page = Page(tmp_path, fill(tmp_path / "store", "f", provenance(), items, sources), videos=[clip.parent])
    *frames, still = page.pictures("frame")
    assert frame_numbers(frames) == [8, 25, 41] and still.shape == (213, 320, 3)
    assert "c.mp4 gives no frames" in page.text


def store_with_masks(folder, clip, type, geometry, *, stale=False):
    """The second class covers the top right cell of the second frame."""
    maps, times = provenance("maps", input=geometry), np.array([0.4, 1.2])
    fill(folder, "maps", maps, {"a": {"values": np.ones((2, 1, 2, 2)), "times": times}}, {"a": source(clip)})
    masks = np.zeros((2, 2, 2, 2), np.uint8)
    masks[1, 1, 0, 1] = 1
    nodes = {"classes": np.array([1]), "frames": np.array([1]), "scores": np.array([1.0])}
    item = {"times": times} | ({"masks": 255 * masks, **nodes} if type == "concepts" else {"values": masks})
    made = provenance(type, {"classes": ["cat", "dog"]}, inputs={"maps": maps.fingerprint})
    checksum = "other" if stale else open_store(folder)["maps"].records["a"].checksum
    return fill(folder, "m", made, {"a": item}, {"a": Source(hash=checksum)})


@pytest.mark.parametrize(
    ("type", "title", "geometry", "place"),
    [
        ("concepts", "dog 1.00", {"size": [32, 32]}, "left:0.00%;top:0.00%;width:100.00%;height:100.00%"),
        ("masks", "dog 25%", {"short_side": 96, "crop": [48, 48]}, "left:35.00%;top:25.00%;width:30.00%;height:50.00%"),
    ],
)
def test_a_mask_lies_on_what_the_network_saw(tmp_path, clip, type, title, geometry, place):
    page = Page(tmp_path, store_with_masks(tmp_path / "store", clip, type, geometry), videos=[clip.parent])
    assert frame_numbers(page.pictures("frame")) == [30] and f"1.2 s {title}" in page.text
    assert [mask["style"] for mask in page.all("mask")] == [place]
    assert (page.pictures("mask")[0][..., 0] > 127).tolist() == [[False, True], [False, False]]


def test_masks_of_replaced_maps_are_not_laid_over_frames(tmp_path, clip):
    page = Page(tmp_path, store_with_masks(tmp_path / "store", clip, "concepts", {}, stale=True), videos=[clip.parent])
    assert "maps has changed" in page.text and page.pictures("mask") and not page.pictures("frame")


@pytest.mark.parametrize("shape", [(240, 120), (100, 250)])
@pytest.mark.parametrize(
    "geometry",
    [
        {"size": (64, 64)},
        {"short_side": 128, "crop": (112, 96)},
        {"size": (128, 171), "crop": (112, 112)},
        {"crop": (80, 60)},
    ],
)
def test_the_seen_area_is_what_extraction_crops(shape, geometry):
    rows, columns = np.indices(shape, np.uint8)
    seen = ImagePicture(Image.fromarray(np.dstack([columns, rows, rows]))).pixels(Geometry(**geometry))
    height, width = shape
    left, top, wide, tall = seen_area(geometry, width, height)
    corners = [left * width, top * height, (left + wide) * width - 1, (top + tall) * height - 1]
    assert seen[[0, -1], [0, -1], :2].ravel().tolist() == pytest.approx(corners, abs=2)
