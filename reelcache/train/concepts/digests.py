"""How a localizer's folder notes what each stage was made from."""

import json
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_json
from reelcache.runs import old_formats
from reelcache.seals import digest
from reelcache.train.data.corpus import Corpus

INPUTS = "inputs.json"
_FORMAT = "format"


class Digests:
    """A folder keeps the kind of digests that it began with, so that none of its finished stages is done again."""

    def __init__(self, folder: Path) -> None:
        saved = (json.loads(path.read_bytes()) for path in (*folder.glob(INPUTS), *folder.glob(f"*/{INPUTS}")))
        self._is_old = any(_FORMAT not in inputs for inputs in saved)

    def of(self, *parts: object) -> str:
        """The order within a dict counts, as that of the classes does."""
        return old_formats.text_digest(parts) if self._is_old else digest(json.dumps(parts).encode())

    def of_corpus(self, corpus: Corpus) -> str:
        return self.of(corpus.ids, corpus.captions)

    def read(self, folder: Path) -> dict[str, Any]:
        saved = json.loads((folder / INPUTS).read_bytes()) if (folder / INPUTS).exists() else {}
        return {key: value for key, value in saved.items() if key != _FORMAT}

    def write(self, folder: Path, inputs: dict[str, Any]) -> None:
        replace_json(folder / INPUTS, inputs if self._is_old else {_FORMAT: 2} | inputs)
