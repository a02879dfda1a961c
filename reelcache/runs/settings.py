"""The settings of a run: their four parts, their defaults, and ``resolve``, which decides the value of each.

``docs/training.md`` and ``docs/cmg.md`` describe every key. Keys are flat for the user, and each is in one part.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Protocol, Self

from reelcache.errors import UsageError, unknown
from reelcache.settings import build, option_names, require_within

MAX_BEAM = 100
MAX_WORDS = 2000


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What shapes the weights, and so is fixed by ``--init``. A captioner extends this with keys of its own."""

    hidden: int = 512
    dropout: float = 0.5
    standardise: bool = True
    attention: bool = False
    attention_frames: int = 16
    word_prior: bool = False
    retrieve: int = 0
    min_count: int | None = None  # See default_min_count.
    max_words: int = 28  # Unless it is given, training raises this to the longest caption.

    def __post_init__(self) -> None:
        require_within(self, 8, 8192, "hidden")
        require_within(self, 0, 0.95, "dropout")
        require_within(self, 1, 1000, "attention_frames", "min_count")
        require_within(self, 0, 100, "retrieve")
        require_within(self, 1, MAX_WORDS, "max_words")
        if self.hidden % 8:
            raise ValueError(f"hidden={self.hidden} must be a multiple of 8.")

    @property
    def hinted(self) -> bool:
        return self.word_prior or self.retrieve > 0


@dataclass(frozen=True, kw_only=True)
class GraphSettings(ModelSettings):
    """The model part of a captioner that reads concepts or scene graphs."""

    # The rows of the CMG paper's Table III.
    concepts: Literal["graph", "attention-lstm", "off"] = "graph"
    concept_parts: Literal["both", "semantic", "visual"] = "both"
    neighbours: int = 3
    frame_graph: bool = True
    video_graph: bool = True
    predicates: bool = True

    triplets: int = 10
    link_iou: float = 0.5
    graph_dropout: float = 0.0  # Its noise shifts the moments by which a graph's vector is standardised.

    # Departures from the paper.
    standardise_graphs: bool = True
    concept_scores: bool = True
    lone_objects: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 0, 0.95, "graph_dropout")
        require_within(self, 1, 1000, "neighbours", "triplets")
        require_within(self, 0, 1, "link_iou")

    def graph_roles(self) -> dict[str, bool]:
        """Whether each kind of graph input is switched on."""
        return {"concepts": self.concepts != "off", "scene_graph": self.frame_graph or self.video_graph}


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The optimiser and the epoch loop."""

    epochs: int = 50
    patience: int = 5
    seed: int = 0
    batch_videos: int | None = None  # See default_batch_videos.
    learning_rate: float = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = 0.0
    clip_norm: float = 0.25
    average_epochs: float = 1.0
    bfloat16: bool = False
    cuda_graphs: bool = True
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_within(self, 1, 100_000, "epochs", "patience")
        require_within(self, 0, 2**32 - 1, "seed")
        require_within(self, 1, 65_536, "batch_videos")
        require_within(self, 1e-9, 10, "learning_rate")
        require_within(self, 0, 1000, "weight_decay", "clip_norm", "average_epochs")


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings:
    """The loss."""

    objective: Literal["xe", "weighted-xe", "self-critical"] = "xe"
    label_smoothing: float = 0.0
    baseline: Literal["greedy", "mean"] = "greedy"
    samples: int = 5
    temperature: float = 0.5  # At 1, a weak model's samples are far worse than its search.
    bleu_weight: float = 0.0

    def __post_init__(self) -> None:
        require_within(self, 0, 0.9, "label_smoothing")
        require_within(self, 2 if self.baseline == "mean" else 1, 100, "samples")
        require_within(self, 0.05, 5, "temperature")
        require_within(self, 0, 100, "bleu_weight")

    @property
    def self_critical(self) -> bool:
        return self.objective == "self-critical"


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """How a caption is found. This is no part of a run's identity: ``evaluate`` and ``caption`` may change it."""

    beam: int = 5
    length_penalty: float = 1.0
    candidates: int = 0

    def __post_init__(self) -> None:
        require_within(self, 1, MAX_BEAM, "beam")
        require_within(self, 0, 5, "length_penalty")
        require_within(self, 0, 2000, "candidates")

    def describe(self) -> str:
        """The search in a few words, for a table of scores."""
        if self.candidates:
            return f"consensus of {self.candidates}"
        if self.length_penalty == 1 or self.beam == 1:
            return f"beam {self.beam}"
        return f"beam {self.beam}, length penalty {self.length_penalty:g}"


@dataclass(frozen=True, kw_only=True)
class TrainSettings(SearchSettings, ObjectiveSettings, GraphSettings, FitSettings):
    """Every key of ``--set``. A captioner of your own adds keys in a nested ``Settings`` class that extends this."""

    def __post_init__(self) -> None:
        for part in (GraphSettings, FitSettings, ObjectiveSettings, SearchSettings):
            part.__post_init__(self)


def default_min_count(captions: int) -> int:
    """A small corpus hardly repeats its words, so it keeps them all."""
    return 3 if captions >= 2000 else 1


def default_batch_videos(examples: int) -> int:
    """A small set learns far more in an epoch of small batches, which on a CPU takes no longer."""
    return max(1, min(32, int(0.4 * math.sqrt(examples))))


_OBJECTIVE_DEFAULTS: dict[str, dict[str, Any]] = {"self-critical": {"learning_rate": 5e-5, "epochs": 30}}
_SHARED_PARTS = {"fit": FitSettings, "objective": ObjectiveSettings, "search": SearchSettings}
_SHARED_KEYS = [key for part in _SHARED_PARTS.values() for key in option_names(part)]
_FREE_AFTER_INIT = ("dropout", "graph_dropout")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """``model`` is of the captioner's own ``Settings`` class."""

    model: ModelSettings
    fit: FitSettings
    objective: ObjectiveSettings
    search: SearchSettings

    @classmethod
    def from_json(cls, model_class: type[ModelSettings], saved: Mapping[str, Any]) -> Self:
        return cls(**_parts(model_class, saved, lambda part, values: part(**values)))

    def to_json(self) -> dict[str, Any]:
        """Every key with its value, as a run saves them."""
        parts = (self.model, self.fit, self.objective, self.search)
        return json.loads(json.dumps({key: value for part in parts for key, value in dataclasses.asdict(part).items()}))

    def model_values(self) -> dict[str, Any]:
        """The keys of the model part. A class that extends ``TrainSettings`` only repeats those of the others."""
        return {key: value for key, value in self.to_json().items() if key not in _SHARED_KEYS}


class Configurable(Protocol):
    """What ``resolve`` reads of a captioner's class."""

    Settings: ClassVar[type[ModelSettings]]
    default_settings: ClassVar[Mapping[str, Any]]
    capturable: ClassVar[bool]


def setting_classes(model_class: type[ModelSettings]) -> list[type]:
    """The classes that declare a captioner's keys. Where two have a key, the later one's counts."""
    return [*_SHARED_PARTS.values(), model_class]


def resolve(
    captioner: type[Configurable],
    given: Mapping[str, Any],
    start: RunSettings | None = None,
    suited: Mapping[str, Any] | None = None,
) -> RunSettings:
    """The settings of a new run. Of these sources, a later one wins:

    1. the defaults of the classes above, and of the captioner's ``Settings`` class
    2. the captioner's ``default_settings``, and no CUDA graphs unless it is ``capturable``
    3. the objective's defaults
    4. the model and search settings of ``start``, the run that ``--init`` names
    5. the defaults that are ``suited`` to the data
    6. what the user has ``given``
    """
    _require_known(given, captioner.Settings)
    values = dict(captioner.default_settings)
    if not captioner.capturable:
        values["cuda_graphs"] = False
    values |= _OBJECTIVE_DEFAULTS.get(str(given.get("objective")), {})
    if start is not None:
        values |= start.model_values() | dataclasses.asdict(start.search)
    values |= {**(suited or {}), **given}
    settings = RunSettings(**_parts(captioner.Settings, values, partial(build, what="--set")))
    if start is not None:
        _require_same_shape(settings, start)
    return settings


def names_a_beam(given: Mapping[str, Any]) -> bool:
    return "beam" in given or "length_penalty" in given


def resolve_search(own: SearchSettings, given: Mapping[str, Any] | None, beam: int | None = None) -> SearchSettings:
    """The search of ``evaluate`` and ``caption``: the run's ``own``, with what the user has ``given``."""
    given = dict(given or {})
    if beam is not None:
        if not 1 <= beam <= MAX_BEAM:
            raise UsageError(f"--beam {beam} must be from 1 to {MAX_BEAM}.")
        if str(given.setdefault("beam", beam)) != str(beam):
            raise UsageError(f"The beam is given as both {beam} and {given['beam']}. Keep one.")
    return build(SearchSettings, dataclasses.asdict(own) | given, what="--set")


def _parts(model_class: type, values: Mapping[str, Any], make: Callable[[type, dict[str, Any]], Any]) -> dict[str, Any]:
    """Deal the flat ``values`` out to the four parts, each of which ``make`` turns into an object."""
    declared = option_names(model_class)
    model = make(model_class, {key: values[key] for key in values if key in declared or key not in _SHARED_KEYS})
    # A class that extends TrainSettings may have its own defaults for the keys of other parts.
    values = {**values, **{key: getattr(model, key) for key in declared}}
    parts = {"model": model}
    for name, part in _SHARED_PARTS.items():
        parts[name] = make(part, {key: values[key] for key in option_names(part) if key in values})
    return parts


def _require_known(given: Mapping[str, Any], model_class: type[ModelSettings]) -> None:
    known = {key for part in setting_classes(model_class) for key in option_names(part)}
    for key in given:
        if key not in known and key in option_names(GraphSettings):
            raise UsageError(f"{key} is a setting of cmg's graphs, which this model does not read. Leave it out.")
        if key not in known:
            raise UsageError(unknown("option of --set", key, known))


def _require_same_shape(settings: RunSettings, start: RunSettings) -> None:
    before, now = start.model_values(), settings.model_values()
    free = (*_FREE_AFTER_INIT, "max_words") if now["max_words"] > before["max_words"] else _FREE_AFTER_INIT
    if changed := [key for key in now if now[key] != before[key] and key not in free]:
        raise UsageError(f"{', '.join(changed)} shape the model, so they cannot differ from those of --init.")
