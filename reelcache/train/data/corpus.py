"""The examples of a split that have both captions and features."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from reelcache.cache_schema.examples import Example, examples_of
from reelcache.cache_schema.lengths import require_spans_within
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError
from reelcache.seals import digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """``captions[i]`` are the tokenized captions of ``examples[i]``; each has at least one."""

    examples: list[Example]
    captions: list[list[list[str]]]

    @cached_property
    def ids(self) -> list[str]:
        return [example.id for example in self.examples]

    @cached_property
    def items(self) -> list[str]:
        """The video of each example. The spans of a video are several examples."""
        return [example.item for example in self.examples]

    @cached_property
    def flat(self) -> list[list[str]]:
        return list(chain.from_iterable(self.captions))

    def digest(self) -> str:
        return digest([self.ids, self.captions])


def usable_ids(store: Store, names: Sequence[str], ids: Sequence[str]) -> list[str]:
    """Those of ``ids`` for which every feature is stored or known to be absent, and at least one is stored.

    An item whose features no longer belong together is an error, as training on it would go wrong silently.
    """
    for name in names:
        store[name].require_undamaged(ids)
    records = {name: store[name].records for name in names}
    inputs = {name: [key for key in store[name].provenance.derived_from if key in store] for name in names}
    from_media = [name for name in names if store[name].provenance.reader]
    usable = []
    for item_id in ids:
        found = {name: records[name][item_id] for name in names if item_id in records[name]}
        statuses = {record.status for record in found.values()}
        if len(found) < len(names) or "failed" in statuses or "ok" not in statuses:
            continue
        if len({found[name].source.hash for name in from_media}) > 1:
            raise ReelcacheError(
                f"The file of {item_id!r} changed between the extraction of {' and '.join(from_media)}. "
                "Run `reelcache extract` again with all of them."
            )
        for name in names:
            for source in inputs[name]:
                record = store[source].records.get(item_id)
                if record is not None and record.checksum != found[name].source.hash:
                    raise ReelcacheError(
                        f"{name!r} of {item_id!r} is older than the {source!r} that it is computed from. "
                        f"Extract {name!r} again."
                    )
        usable.append(item_id)
    return usable


def read_corpus(store: Store, annotations: Mapping[str, Annotation], names: Sequence[str], split: str) -> Corpus:
    members = [item_id for item_id, entry in annotations.items() if entry.split == split]
    require_spans_within(store, {item: annotations[item] for item in members}, outcome="Nothing was trained.")
    tokenized = {
        example: captions
        for example, texts in examples_of(annotations, members).items()
        if (captions := list(filter(None, map(tokenize, texts))))
    }
    captioned = list(dict.fromkeys(example.item for example in tokenized))
    usable = set(usable_ids(store, names, captioned))
    if skipped := len(captioned) - len(usable):
        logger.info("%s: skipped %d of %d captioned items, which lack features", split, skipped, len(captioned))
    examples = [example for example in tokenized if example.item in usable]
    return Corpus(examples, [tokenized[example] for example in examples])


def training_corpora(store: Store, names: Sequence[str]) -> tuple[Corpus, Corpus]:
    """The training and validation examples. There may be none of the second."""
    annotations = store.annotations()
    train, val = (read_corpus(store, annotations, names, split) for split in ("train", "val"))
    if not annotations:
        raise ReelcacheError(f"{store.location} has no captions. Add them with `reelcache annotate`.")
    if not train.ids:
        splits = Counter(entry.split for entry in annotations.values())
        raise ReelcacheError(
            f"No item of the train split has captions and {', '.join(names)}. Items by split: {dict(splits)}. "
            "Do the ids in the caption file match the files' names? `reelcache annotate` takes --id-map and --split."
        )
    if not val.ids:
        logger.warning("No validation item has features, so the last epoch is kept rather than the best")
    return train, val
