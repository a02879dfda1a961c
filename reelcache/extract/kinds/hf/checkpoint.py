"""Loads a transformers model's parts. No code from the model's folder runs, and no missing weight is made up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from reelcache.errors import ReelcacheError, import_extra
from reelcache.extract.faults import refusing
from reelcache.extract.kinds.hf.files import CONFIG, PROCESSORS, HubModel
from reelcache.extract.machine_cache import remembered
from reelcache.extract.weights import RANDOM, UNPINNED, Pin, locate_weights
from reelcache.pretrained import load_network, load_part
from reelcache.quiet import quietly

T = TypeVar("T")
Modality = Literal["image", "video", "sound", "text"]

# These stand in for masked input in pre-training, and are never used here.
_TRAINING_ONLY = ("mask_token", "masked_spec_embed")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a model's configuration says that bears on its features' fingerprints."""

    model_type: str
    modality: Modality  # For a model with two sides, the one that is not text.
    clip_frames: int | None  # How many frames a video model takes.
    has_tokens: bool
    has_only_patches: bool  # It has neither a pooled output nor a class token.


@dataclass(frozen=True)
class Checkpoint:
    """``model`` is a name on the hub or a folder, and ``weights`` the option of that name."""

    model: str
    weights: str | None
    processor: bool = False
    tokenizer: bool = False
    chat: bool = False
    feature: str = "NAME"  # For advice on how to give its weights.
    pin: Pin = UNPINNED

    @property
    def origin(self) -> HubModel:
        return HubModel(
            hub_repo=self.model,
            where=f"https://huggingface.co/{self.model}",
            licence="see the model card",
            processor=self.processor,
            tokenizer=self.tokenizer,
            chat=self.chat,
            weights=True,
        )

    @cached_property
    def folder(self) -> Path:
        """Where the small files are. Asking for it downloads no weights."""
        given = None if self.weights == RANDOM else self.weights
        if given is None and self.model.startswith((".", "/", "~")):
            given = self.model
        if given is None:
            return Path(locate_weights(self.feature, None, replace(self.origin, weights=False), self.pin))
        if not (folder := Path(given).expanduser()).joinpath(CONFIG).is_file():
            raise ReelcacheError(f"{given} has no {CONFIG}. Name a folder that a model's save_pretrained() wrote.")
        return folder

    def part(self, loader: str, **options: Any) -> Any:
        """What a class of transformers, such as ``AutoTokenizer``, reads from the folder."""
        return load_part(loader, self.folder, refusal=self._refusal(loader), **options)

    def _refusal(self, loader: str) -> str:
        return f"transformers' {loader} cannot load {self.model}"

    @cached_property
    def config(self) -> Any:
        return self.part("AutoConfig")

    def load(self, loader: str = "AutoModel", *, unused: tuple[str, ...] = (), **changes: Any) -> Any:
        """The model in float32, without the top-level parts named ``unused``, and without a pooler that was not saved.

        ``changes`` are made to its configuration.
        """
        missing: list[str] = []
        if self.weights == RANDOM:
            cls = getattr(import_extra("transformers", extra="hf"), loader)
            with quietly():
                model = getattr(cls, "from_config", cls)(self.part("AutoConfig", **changes)).float()
        else:
            model, missing = load_network(loader, self.folder, refusal=self._refusal(loader), **changes)
        for name in unused:
            if hasattr(model, name):
                setattr(model, name, None)
        # transformers fills what a checkpoint lacks with random numbers, which must never reach a feature.
        missing = [key for key in missing if key.partition(".")[0] not in unused and not key.endswith(_TRAINING_ONLY)]
        if needed := [key for key in missing if not key.startswith("pooler.")]:
            more = f" and {len(needed) - 3} more" if len(needed) > 3 else ""
            raise ReelcacheError(f"The weights of {self.model} lack {', '.join(needed[:3])}{more}.")
        if missing:
            model.pooler = None
        return model.eval()

    def remembered(self, topic: str, work: Callable[[], T], kind: type[T]) -> T:
        """Work that reads only the model's configuration and processor. Doing it again would import transformers."""
        files = [self.folder / name for name in (CONFIG, *PROCESSORS)]
        return remembered(topic, [file.exists() and file.read_bytes() for file in files], work, kind)

    @cached_property
    def traits(self) -> Traits:
        return self.remembered("traits", self._read_traits, Traits)

    def _read_traits(self) -> Traits:
        config = self.config
        tower = getattr(config, "vision_config", config)
        clip_frames = getattr(tower, "num_frames", None) or getattr(tower, "frames_per_clip", None)
        has_head = getattr(tower, "use_head", getattr(tower, "vision_use_head", True))
        return Traits(
            model_type=config.model_type,
            modality=self._read_modality(takes_clips=bool(clip_frames)),
            clip_frames=clip_frames,
            has_tokens=hasattr(tower, "num_attention_heads") or hasattr(tower, "num_heads"),
            has_only_patches=config.model_type == "ijepa" or not has_head,
        )

    def _read_modality(self, *, takes_clips: bool) -> Modality:
        transformers, config = import_extra("transformers", extra="hf"), self.config
        if type(config) not in transformers.MODEL_MAPPING:
            raise ReelcacheError(f"{self.model} is a {config.model_type} model, which has no plain encoder to run.")
        with refusing(f"transformers cannot run {self.model}"):
            takes = getattr(transformers.MODEL_MAPPING[type(config)], "main_input_name", "input_ids")
        if takes_clips:
            return "video"
        if hasattr(config, "vision_config") or takes == "pixel_values":
            return "image"
        if hasattr(config, "audio_config") or takes in ("input_values", "input_features"):
            return "sound"
        if takes != "input_ids":
            raise ReelcacheError(f"{self.model} takes {takes}, so it is no encoder of images, video, sound or text.")
        return "text"
