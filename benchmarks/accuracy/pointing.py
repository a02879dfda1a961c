"""The pointing game on Flickr8k: how often a named class's mask peaks in one of DETR's boxes for that class.

python -m benchmarks.accuracy.pointing FLICKR8K WORK --split val                    the default source of pseudo masks
python -m benchmarks.accuracy.pointing FLICKR8K WORK --out paper mask_source=attention

FLICKR8K holds images/, Flickr8k.token.txt and the three lists. An image counts if its captions name, and DETR finds,
two or more kinds of object. The boxes are model-labelled.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import reelcache
from reelcache.cache_schema.records import Annotation
from reelcache.settings import split_pairs

MAPS, BOXES = "maps=timm:resnet50.a1_in1k,output=maps,fit=whole", "detr,size=320,max_objects=30"
LISTS = {"train": "train", "val": "dev", "test": "test"}
# The classes that stand for each of COCO's labels.
KINDS = {
    "person": "man woman person people child boy girl baby player rider skier snowboarder skateboarder surfer biker",
    "sports ball": "ball football",
    "dog": "dog",
    "bicycle": "bicycle bike",
    **{name: name for name in ("car", "horse", "bench", "frisbee", "skateboard", "surfboard", "boat", "motorcycle")},
}
KIND_OF = {word: kind for kind, words in KINDS.items() for word in words.split()}


def words_of(note: Annotation) -> set[str]:
    return {word for caption in note.captions for word in caption.lower().split()}


def fill(data: Path, store: Path, train_images: int) -> None:
    """Maps of the first training images and of the held-out ones that may count, and boxes of the latter."""
    lists = {split: data / f"Flickr_8k.{name}Images.txt" for split, name in LISTS.items()}
    images = {split: [data / "images" / name for name in path.read_text().split()] for split, path in lists.items()}
    reelcache.extract_features(images["train"][:train_images], store, MAPS, bfloat16=True)
    reelcache.annotate(store, [data / "Flickr8k.token.txt"], splits=lists)
    notes = reelcache.open_store(store).annotations()
    kinds = {key: {KIND_OF[word] for word in words_of(note) & KIND_OF.keys()} for key, note in notes.items()}
    held_out = [image for image in images["val"] + images["test"] if len(kinds[image.stem]) > 1]
    reelcache.extract_features(held_out, store, [MAPS, BOXES], bfloat16=True)


def cases(store: Path, feature: str, split: str) -> Iterator[list[tuple[str, np.ndarray, np.ndarray]]]:
    """For each image that counts, and each class that is named and found in it: its kind, boxes and mask's peak."""
    source = reelcache.open_store(store)
    classes, objects = source[feature].provenance.labels["classes"], source["detr"].provenance.labels["objects"]
    for item_id, note in source.annotations().items():
        if note.split != split or item_id not in source["detr"]:
            continue
        graph, masks, found = source["detr"][item_id], source[feature][item_id]["masks"][0], []
        for name in sorted(words_of(note) & KIND_OF.keys() & set(classes)):
            if len(boxes := graph["boxes"][graph["labels"] == objects.index(KIND_OF[name])]):
                cell = np.unravel_index(masks[classes.index(name)].argmax(), masks.shape[1:])
                found.append((KIND_OF[name], boxes, ((np.array(cell) + 0.5) / masks.shape[1:])[::-1]))
        if len({kind for kind, _, _ in found}) > 1:
            yield found


def is_hit(point: np.ndarray, boxes: np.ndarray) -> bool:
    return bool(((boxes[:, :2] <= point) & (point <= boxes[:, 2:])).all(axis=1).any())


def hit_rates(store: Path, feature: str, split: str) -> str:
    """Of the class's own mask, of the masks of the image's other kinds, and of the centre. Images are resampled."""
    totals = []
    for found in cases(store, feature, split):
        rows = []
        for kind, boxes, peak in found:
            others = np.mean([is_hit(point, boxes) for other, _, point in found if other != kind])
            own = is_hit(peak, boxes)
            rows.append([own, others, own - others, is_hit(np.full(2, 0.5), boxes), 1])
        totals.append(np.sum(rows, axis=0))
    drawn = np.random.default_rng(0).choice(totals, (2000, len(totals))).sum(axis=1)
    lows, highs = np.percentile(100 * drawn[:, :4] / drawn[:, 4:], [2.5, 97.5], axis=0)
    *hits, count = np.sum(totals, axis=0)
    figures = zip(("own mask", "another class's", "gap", "centre"), hits, lows, highs, strict=True)
    shown = ", ".join(f"{name} {100 * hit / count:.1f} ({low:.0f} to {high:.0f})" for name, hit, low, high in figures)
    return f"{split}, {count:.0f} classes in {len(totals)} images: {shown}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("settings", nargs="*", help="KEY=VALUE, as for `reelcache concepts --set`")
    parser.add_argument("--out", default="concepts", help="the name of the localizer's folder and of its feature")
    parser.add_argument("--train-images", type=int, default=3000)
    parser.add_argument("--split", default="test", choices=["val", "test"])
    options = parser.parse_intermixed_args()
    store, localizer = options.work / "store", options.work / options.out
    fill(options.data, store, options.train_images)
    print(reelcache.train_concepts(store, localizer, settings=split_pairs(options.settings, what="settings")))
    reelcache.extract_features([], store, f"{options.out}=concepts", weights={options.out: localizer})
    print(hit_rates(store, options.out, options.split))


if __name__ == "__main__":
    main()
