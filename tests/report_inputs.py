"""Stores and runs written by hand, with no torch, and a reader of the page that is made from them."""

import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.report.page import write_report


def provenance(type="vectors", labels=None, **identity):
    return Provenance(kind="toy", type=type, settings={}, identity=identity, labels=labels or {})


def source(path, **span):
    return Source(size=path.stat().st_size, hash="h", path=path.name, **span)


def fill(path, name, provenance, items, sources=None):
    with create_store(path).writer() as writer:
        writer.declare(name, provenance)
        for item_id, arrays in items.items():
            writer.add(name, item_id, arrays, (sources or {}).get(item_id, Source()))
    return path


def vectors():
    return {"values": np.ones((1, 2), np.float32), "times": np.zeros(1)}


def graph(times=(0.4, 1.2)):
    """The first frame is empty. In the second, object 1 is related to object 0."""
    return {
        "times": np.array(times),
        "boxes": np.array([[0.25, 0.5, 0.75, 1], [0, 0, 0.5, 0.25]], np.float32),
        "labels": np.array([0, 1], np.int32),
        "scores": np.array([0.9, 0.8], np.float32),
        "box_frames": np.array([1, 1], np.int32),
        "triplets": np.array([[1, 0, 0]], np.int32),
        "triplet_scores": np.array([0.7], np.float32),
    }


GRAPH = provenance("scene_graph", {"objects": ["horse", "rider"], "predicates": ["on"]})
HISTORY = [
    {"epoch": epoch, "loss": 4 - epoch, "val_loss": 3.0, "val_CIDEr": cider, "seconds": 1.0}
    for epoch, cider in enumerate([0.1, 0.5, 0.3], start=1)
]


def write_run(folder, items=None, *, history=HISTORY, settings=None, made_by=None, stores=(), numbers=None, total=None):
    """``items`` maps ids to (caption, CIDEr, references). ``numbers`` are their COCO ids."""
    files = {
        "run.json": {
            "format": 1,
            "model": "lstm",
            "settings": {"hidden": 64, "seed": 0} | (settings or {}),
            "inputs": [{"name": "f", "role": "context"}],
            "recipes": {"f": (made_by or provenance()).to_json()},
            "data": "",
            "stores": list(map(str, stores)),
        }
    }
    if items:
        public = {key: (numbers or {}).get(key, key) for key in items}
        captions, ciders, references = zip(*items.values(), strict=True)
        files["predictions-test.json"] = [{"image_id": public[key], "caption": items[key][0]} for key in items]
        files["references-test.json"] = dict(zip(public.values(), references, strict=True))
        files["scores-test.json"] = {
            "CIDEr": 0.512,
            "intervals": {"CIDEr": [0.401, 0.623]},
            "items": len(items),
            "split_items": total or len(items),
            "warnings": [],
            "beam": 5,
            "per_item": {"ids": list(items), "captions": captions, "CIDEr": ciders},
        }
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in history))
    return folder


class Page(HTMLParser):
    """``text`` is what a reader sees, with single spaces, and ``elements`` each tag with its attributes."""

    def __init__(self, folder, *inputs, videos=()):
        super().__init__()
        self.html = write_report(inputs, folder / "page.html", videos=videos, overwrite=True).read_text(
            encoding="utf-8"
        )
        self.elements, self._pieces = [], []
        self.feed(self.html)
        self.text = " ".join(" ".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._pieces.append(data)

    def all(self, name):
        """The attributes of the elements with this tag or class."""
        return [found for tag, found in self.elements if name in (tag, *found.get("class", "").split())]

    def pictures(self, alt):
        encoded = [image["src"].partition(",")[2] for image in self.all("img") if image["alt"] == alt]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) for data in encoded]
