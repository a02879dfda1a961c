"""``load_captioner``: a captioner that is loaded once, and then captions one file after another."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, create_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.binding import BoundExtractor, bind_features
from reelcache.extract.edits import unedited
from reelcache.extract.inputs import Stored
from reelcache.extract.loaded import Extracted, ItemFailure, LoadedFeatures
from reelcache.extract.media.copies import local_copy
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item, clip_at
from reelcache.privacy import shown_place
from reelcache.train.predict import Predictor, ScoredCaption
from reelcache.train.trained import TrainedRun
from reelcache.workflows.caption_described import ModelCaptions, describer_spec, names_a_model
from reelcache.workflows.run_features import Weights, require_as_trained, specs_by_reader
from reelcache.workflows.top_captions import wide_enough

Media = str | os.PathLike[str] | bytes | bytearray | memoryview

_ITEM = "file"
# torch's random numbers and its switches for precision belong to the process, so all captioners take turns.
_TURN = threading.Lock()


class _RunCaptions:
    """Captions an item with a trained run."""

    def __init__(
        self,
        run: TrainedRun,
        *,
        beam: int | None,
        settings: Mapping[str, Any] | None,
        category: str | None,
        weights: Weights | None,
        device: str,
    ) -> None:
        run.require_code()
        self._run, self._annotation = run, Annotation(category=category)
        self._search = run.search_with(settings, beam)
        features: list[BoundExtractor] = []
        for reader, specs in specs_by_reader(run, weights, category).items():
            features += bind_features(specs, reader=reader, stored={one.name: one.provenance for one in features})
        require_as_trained(run, features)
        # One that reads another feature is tried for edits later, when the shape of that feature's rows is known.
        self._untried = [feature for feature in features if isinstance(feature.input, Stored)]
        features = [feature if isinstance(feature.input, Stored) else unedited(feature) for feature in features]
        self.features = LoadedFeatures(features, device=device)
        self._predictor = Predictor(run, device=device)

    def best(self, item: Item) -> str:
        return self.ranked(item, 1)[0].caption

    def ranked(self, item: Item, count: int) -> list[ScoredCaption]:
        search = wide_enough(self._search, count)
        extracted = self.features.extract(item, self._annotation)
        if all(extracted.features[name] is None for name in self._run.features):
            raise ItemFailure(f"it has nothing for {', '.join(self._run.features)}")
        with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
            store = self._store(extracted, folder)
            for feature in self._untried:
                unedited(feature, store)
            self._untried = []
            return self._predictor.ranked(store, [Example(_ITEM)], search, count)[Example(_ITEM)]

    def _store(self, extracted: Extracted, folder: str) -> Store:
        """The captioner reads a new file's features just as it reads stored ones."""
        store = create_store(folder)
        with store.writer() as writer:
            for feature in self.features.features:
                writer.declare(feature.name, feature.provenance)
                if (arrays := extracted.features[feature.name]) is None:
                    writer.absent(feature.name, _ITEM, extracted.source, "nothing to store")
                else:
                    writer.add(feature.name, _ITEM, arrays, extracted.source)
        return store


class LoadedCaptioner:
    """What ``load_captioner`` returns. Threads may share it, and take turns. It can be used in a ``with`` block."""

    def __init__(self, captions: _RunCaptions | ModelCaptions) -> None:
        self._captions: _RunCaptions | ModelCaptions | None = captions

    def caption(self, media: Media) -> str:
        """The caption of a video or an image, given as its path, URL or bytes. A bad one raises ``ReelcacheError``."""
        with self._turn(media) as (captions, item):
            return captions.best(item)

    def top(self, media: Media, count: int) -> list[ScoredCaption]:
        """Up to ``count`` different captions, best first, each as a pair of ``caption`` and ``score``."""
        with self._turn(media) as (captions, item):
            return captions.ranked(item, count)

    @contextlib.contextmanager
    def _turn(self, media: Media) -> Iterator[tuple[_RunCaptions | ModelCaptions, Item]]:
        with _as_file(media) as (path, name), _TURN:
            if self._captions is None:
                raise UsageError("This captioner is closed. Load it again.")
            try:
                yield self._captions, Item(name, Clip(path), os.path.basename(name))
            except ItemFailure as failure:
                raise ReelcacheError(f"Cannot caption {name}: {failure}") from failure

    def close(self) -> None:
        """End its video readers, and let go of its networks."""
        with _TURN:
            if self._captions is not None:
                self._captions.features.close()
            self._captions = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load_captioner(
    run: str | os.PathLike[str],
    *,
    beam: int | None = None,
    settings: Mapping[str, Any] | None = None,
    category: str | None = None,
    weights: Weights | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> LoadedCaptioner:
    """Load ``run``, its features' networks and a video reader once. The arguments are those of ``caption_files``."""
    with _TURN:
        if names_a_model(run):
            spec = describer_spec(run, settings, None, beam=beam, category=category, weights=weights or None)
            return LoadedCaptioner(ModelCaptions(spec, device=device))
        trained = TrainedRun.open(run, trust_code=trust_code)
        return LoadedCaptioner(
            _RunCaptions(trained, beam=beam, settings=settings, category=category, weights=weights, device=device)
        )


@contextlib.contextmanager
def _as_file(media: Media) -> Iterator[tuple[str, str]]:
    """A path that a reader can open, and what to call it in a message."""
    if isinstance(media, str | os.PathLike):
        clip, name = clip_at(os.fspath(media)), shown_place(os.fspath(media))
    elif isinstance(media, bytes | bytearray | memoryview):
        clip, name = Clip.of(bytes(media)), "the bytes"
    else:
        raise UsageError(f"Give the path or the bytes of one file, not a {type(media).__name__}.")
    with local_copy(clip) as file:
        yield file.path, name
