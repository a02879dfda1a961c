"""The contract between an extractor and the pipeline."""

import dataclasses
import difflib
import functools
import logging
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from reelcache.errors import UsageError
from reelcache.extract.inputs import FORMERLY, InputRequest
from reelcache.extract.weights import Origin
from reelcache.settings import option_names

if TYPE_CHECKING:
    from torch import Tensor, nn

logger = logging.getLogger(__name__)

_SHAPING_THE_VALUES = ("input", "prepare", "forward", "network", "finish", "identity", "version", "half_precision")


class Extractor:
    """Subclass this as a frozen dataclass, whose fields are the options. Define ``input`` and the steps you need.

    The options go into the fingerprint. One that is added later stays out of it while it has its former value:
    ``field(default=1.0, metadata={"formerly": 1.0})``. An option called ``weights`` is a path, whose content counts.
    """

    version: ClassVar[int] = 1  # Raise it when the code's numbers change, which gives another fingerprint.
    type: ClassVar[str] = "vectors"
    shape: ClassVar[str] = ""  # As `reelcache features` shows it.
    batch_rows: ClassVar[int] = 64  # On a GPU. A CPU takes a sixteenth.
    half_precision: ClassVar[bool] = True  # Whether the network may run in float16 or bfloat16.
    traceable: ClassVar[bool] = True  # Whether the network may be exported or compiled.
    brief_trial: ClassVar[bool] = False  # Whether a row is so slow that the network is only tried on one.
    spooled: ClassVar[tuple[str, ...]] = ()  # Fields of `prepare` that wait on the disk, and are read by slices.
    weights_travel: ClassVar[bool] = False  # Whether a derived feature's weights are kept in the store.

    def input(self) -> InputRequest:
        """What the rows are."""
        raise NotImplementedError

    def prepare(self, rows: Any) -> np.ndarray | dict[str, np.ndarray]:
        """Map some NumPy rows of one item to as many rows, of one array or several."""
        return rows

    def forward(self, batch: Any) -> dict[str, "Tensor"]:
        """Map rows of many items on the device, a tensor or a dict of them, to a row of each field for each."""
        raise NotImplementedError

    def network(self) -> "nn.Module":
        """In place of ``forward``: a module that does the same, and that reelcache makes fast."""
        raise NotImplementedError

    def finish(self, fields: dict[str, Any]) -> dict[str, np.ndarray] | None:
        """Map an item's joined fields, and ``times``, to those to store, or to ``None`` for an absent item."""
        return fields

    def labels(self) -> dict[str, list[str]]:
        """The lists of names that stored ids index."""
        return {}

    def identity(self) -> dict[str, Any]:
        """Whatever else changes the numbers, as JSON values."""
        return {}

    def origin(self) -> Origin | None:
        """Where the weights come from when ``weights`` is not given."""
        return None


def defines(extractor: Extractor, member: str) -> bool:
    return getattr(getattr(extractor, member), "__func__", None) is not getattr(Extractor, member)


@functools.cache
def as_extractor(cls: type, kind: str) -> type[Extractor]:
    """The class, once it is known to extend ``Extractor`` and to have no misspelt member."""
    if not issubclass(cls, Extractor) and hasattr(cls, "input"):
        raise UsageError(
            f"{kind} does not extend reelcache.Extractor. Write `class {cls.__name__}(reelcache.Extractor):`. "
            "Its fingerprint stays the same, so its stores and runs need nothing else."
        )
    members = {name for name in vars(Extractor) if not name.startswith("_")}
    own = {name for base in cls.__mro__ if base is not Extractor for name in vars(base)} - set(option_names(cls))
    for name in sorted(name for name in own - members if not name.startswith("_")):
        for meant in difflib.get_close_matches(name, members - own, n=1, cutoff=0.82):
            message = f"{kind} has {name!r}, which reelcache does not use. Did you mean {meant!r}?"
            if meant in _SHAPING_THE_VALUES:
                raise UsageError(f"{message} If it is a helper, begin its name with an underscore.")
            logger.warning(message)
    if "input" not in own:
        raise UsageError(f"{kind} is not an extractor: it has no input() method.")
    return cls


def former_values(cls: Any) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: field.metadata[FORMERLY] for field in fields if FORMERLY in field.metadata}


def fingerprinted_options(holder: Extractor | InputRequest) -> dict[str, Any]:
    former = former_values(holder)
    fields = dataclasses.fields(holder) if dataclasses.is_dataclass(holder) else ()
    options = {one.name: getattr(holder, one.name) for one in fields if one.init}
    return {name: value for name, value in options.items() if name not in former or value != former[name]}
