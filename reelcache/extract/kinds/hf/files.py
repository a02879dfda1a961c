"""Which files make up a transformers model, in a folder or on the hub."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from reelcache.errors import ReelcacheError
from reelcache.extract.machine_cache import remembered
from reelcache.extract.weights import Origin
from reelcache.quiet import quietly

CONFIG = "config.json"
PROCESSORS = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")
# In the order in which transformers looks for them.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_FOR_TEXT = (
    "*token*.json",
    "*vocab*.json",
    "*vocab*.txt",
    "merges.txt",
    "*.model",
    "generation_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "*_Pooling/config.json",
)
_FOR_CHAT = (*_FOR_TEXT, *PROCESSORS, "chat_template.*")


@dataclass(frozen=True, kw_only=True)
class HubModel(Origin):
    """A model's configuration, and those of its other parts that are needed. ``hub_repo`` may be a local folder."""

    hub_repo: str
    processor: bool = False
    tokenizer: bool = False
    chat: bool = False  # Whether its tokenizer comes with a chat template and all its processors.
    weights: bool = False

    def files(self, folder: Path) -> list[Path]:
        found = [folder / CONFIG]
        if self.processor:
            found.append(_first_present(folder, PROCESSORS))
        if self.tokenizer:
            found += self._text_files(folder)
        return found + (weight_files(folder) if self.weights else [])

    def cached(self) -> Path | None:
        folder = self._known_folder()
        return folder if folder and all(path.exists() for path in self.files(folder)) else None

    def fetch(self) -> Path:
        if (local := Path(self.hub_repo).expanduser()).joinpath(CONFIG).exists():
            return local.absolute()
        if not (cached := self.cached()):
            return self._download()
        if self.tokenizer:
            # Only the hub knows which of the files for text a model has, so a cache may lack some and look whole.
            whole = remembered("downloads", [cached, self.chat], lambda: self._text_files(self._download()), list[Path])
            if whole != self._text_files(cached):
                return self._download()
        return cached

    def _download(self) -> Path:
        from huggingface_hub import snapshot_download

        revision = known.name if (known := self._known_folder()) else self.revision

        def download(*patterns: str) -> Path:
            return Path(snapshot_download(self.hub_repo, revision=revision, allow_patterns=list(patterns)))

        patterns = [CONFIG]
        if self.processor:
            patterns += PROCESSORS
        if self.tokenizer:
            patterns += self._text_patterns
        if self.weights:
            patterns += ["model.safetensors*", "model-*.safetensors"]
        with quietly() if self.cached() else contextlib.nullcontext():
            folder = download(*patterns)
        if self.weights and not all(path.exists() for path in weight_files(folder)):
            return download("pytorch_model*.bin*")
        return folder

    @property
    def _text_patterns(self) -> tuple[str, ...]:
        return _FOR_CHAT if self.chat else _FOR_TEXT

    def _text_files(self, folder: Path) -> list[Path]:
        return sorted({path for pattern in self._text_patterns for path in folder.glob(pattern)})

    def _known_folder(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self.hub_repo, CONFIG, revision=self.revision)
        return Path(config).parent if isinstance(config, str) else None


def weight_files(folder: Path) -> list[Path]:
    """The one file of weights, or all the shards."""
    first = _first_present(folder, _WEIGHTS)
    if first.suffix != ".json":
        return [first]
    try:
        return [folder / name for name in sorted(set(json.loads(first.read_bytes())["weight_map"].values()))]
    except (ValueError, KeyError) as error:
        raise ReelcacheError(f"{first} is not a list of shards ({error!r}). Save or download it again.") from error


def _first_present(folder: Path, names: tuple[str, ...]) -> Path:
    return next((folder / name for name in names if (folder / name).exists()), folder / names[0])
