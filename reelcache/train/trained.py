"""A run together with the code of its captioner."""

import json
import logging
import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import ModuleType

import torch

from reelcache.errors import ReelcacheError
from reelcache.models.captioner import Captioner
from reelcache.models.hints.hinted import Hinted
from reelcache.models.registry import build_captioner, captioner_class, is_own_class
from reelcache.models.vocabulary import Vocabulary
from reelcache.pretrained import hub_commit
from reelcache.runs.code import require_trusted
from reelcache.runs.folder import DESCRIPTION, ENSEMBLE, MEMBERS, MODEL_SOURCE, PROBE, WEIGHTS, Run, reading
from reelcache.runs.places import split_revision
from reelcache.runs.settings import ModelSettings, RunSettings
from reelcache.seals import digest
from reelcache.train.data.videos import Statistics
from reelcache.train.loop.checkpoint import load_tensors
from reelcache.train.own_models import fits_probe, is_same_program
from reelcache.trust import module_places

logger = logging.getLogger(__name__)


def own_source(model: str) -> bytes | None:
    """The file that defines a ``module:Class`` that has been imported, unless it is an installed package's."""
    file = getattr(sys.modules.get(model.partition(":")[0]), "__file__", None) if is_own_class(model) else None
    if not file or not file.endswith((".py", MODEL_SOURCE)) or not os.path.isfile(file):
        return None
    installed = Path(file).is_relative_to(sysconfig.get_path("purelib"))
    return None if installed or model.startswith(("reelcache.", "__main__:")) else Path(file).read_bytes()


class TrainedRun(Run):
    trust_code = False
    ensemble: "TrainedRun | None" = None  # The one that it is a member of.

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, trust_code: bool) -> "TrainedRun":
        run = cls.read(folder)
        run.trust_code = trust_code
        return run

    def write(self, files: Mapping[str, bytes]) -> None:
        if self.model.startswith("lm:") and not self.model_places:
            self.model_commit = hub_commit(*split_revision(self.code.removeprefix("lm:"))) or ""
        super().write(files)

    def require_code(self) -> None:
        """Raise now, before any long work, if a captioner's code is missing, may not be imported, or has changed."""
        for member in self.members:
            captioner_class(member.code)
            if member.code_has_changed():
                copy = ", take the run's own copy with --trust-code" if member._differs_from_copy() else ""
                raise ReelcacheError(
                    f"{member.model} no longer computes what it did when {self.folder} was trained. "
                    f"Undo the edit{copy}, or train a new run."
                )

    def code_has_changed(self, *, for_training: bool = False) -> bool:
        """Whether a user's captioner gives other numbers now. Without a probe, any edit of its program counts."""
        probe = json.loads(self.file(PROBE)) if PROBE in self.files else {}
        # Dropout may be drawn otherwise on another machine, so training is compared only after an edit.
        for mode in ("captioning", "training") if for_training and self._differs_from_copy() else ("captioning",):
            if probe.get(mode) is not None:
                if not fits_probe(self.build_without_hints, probe, mode):
                    return True
            elif self._differs_from_copy():
                return True
        return False

    def _differs_from_copy(self) -> bool:
        source = own_source(self.code)
        return (
            source is not None and MODEL_SOURCE in self.files and not is_same_program(source, self.file(MODEL_SOURCE))
        )

    @cached_property
    def members(self) -> list["TrainedRun"]:
        """The runs that an ensemble is made of. Any other run is its own only member."""
        if self.model != ENSEMBLE:
            return [self]
        members: list[TrainedRun] = []
        while f"{MEMBERS}/{len(members)}/{DESCRIPTION}" in self.files or not members:
            place = f"{MEMBERS}/{len(members)}"
            self.file(f"{place}/{DESCRIPTION}")
            member = TrainedRun.open(self.folder / place, trust_code=self.trust_code)
            if digest(member.weights.content) != self.files.get(f"{place}/{WEIGHTS}") or member.model == ENSEMBLE:
                raise ReelcacheError(f"{member.weights.path} is not of this ensemble. Copy the run again.")
            member.ensemble = self
            members.append(member)
        return members

    @cached_property
    def code(self) -> str:
        """The name under which its captioner is found in this process. All use of that class goes through here."""
        if self.model == ENSEMBLE:
            return self.members[0].code
        if self.model_places:
            return f"lm:{self._language_model_folder()}"
        if self.model_commit and self.model.startswith("lm:"):
            if hub_commit(self.model.removeprefix("lm:"), self.model_commit):
                return f"{self.model},revision={self.model_commit}"
            logger.warning(
                "Cannot get the run's commit of %s, so another is used if its weights are the same.", self.model
            )
        if not is_own_class(self.model):
            return self.model
        module, _, name = self.model.partition(":")
        here = list(filter(os.path.isfile, module_places(module)))
        if self.trust_code and MODEL_SOURCE in self.files:
            source = self.file(MODEL_SOURCE)
            if not here or Path(here[-1]).read_bytes() != source:
                carried = ModuleType(f"reelcache_carried_{self.files[MODEL_SOURCE]}")
                carried.__file__ = str(self.folder / MODEL_SOURCE)
                sys.modules[carried.__name__] = carried
                exec(compile(source, carried.__file__, "exec", dont_inherit=True), vars(carried))
                return f"{carried.__name__}:{name}"
        require_trusted(self.ensemble or self, self.model, trust_code=self.trust_code)
        if MODEL_SOURCE in self.files and module not in sys.modules and not here:
            raise ReelcacheError(
                f"The run's model, {self.model}, is in {self.folder / MODEL_SOURCE}. It would run with all your "
                "rights. If you trust its sender, add --trust-code."
            )
        return self.model

    def _language_model_folder(self) -> Path:
        name = self.model.removeprefix("lm:")
        for folder in (*self.local_paths(self.model_places), Path(name)):
            if folder.is_dir():
                return folder
        raise ReelcacheError(
            f"{self.folder} needs the language model in a folder called {name}. "
            "Put that folder, or a link to it, into the working directory."
        )

    @cached_property
    def settings(self) -> RunSettings:
        """Those of an ensemble are its first member's."""
        if self.model == ENSEMBLE:
            return self.members[0].settings
        model_class = captioner_class(self.code).Settings
        with reading(self.folder / DESCRIPTION):
            return RunSettings.from_json(model_class, self.saved_settings)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return captioner_class(self.code).Vocabulary(self.read_tokens())

    @property
    def max_tokens(self) -> int:
        """The longest caption that it says. An ensemble goes as far as any of its members."""
        return self.vocabulary.max_tokens(max(member.settings.model.max_words for member in self.members))

    def build(self, settings: ModelSettings | None = None) -> Captioner:
        return build_captioner(self.code, self.inputs, settings or self.settings.model, self.vocabulary)

    def build_without_hints(self) -> Captioner:
        model = self.build()
        return model.inner if isinstance(model, Hinted) else model

    def load(self, device: torch.device, settings: ModelSettings | None = None) -> tuple[Captioner, Statistics]:
        """The best epoch's model, ready to caption, and the statistics that standardise its inputs."""
        groups, _ = load_tensors(self.weights)
        model = self.build(settings)
        try:
            model.load_state_dict(groups["model"])
        except (RuntimeError, KeyError) as error:
            raise ReelcacheError(
                f"The weights in {self.weights.path} do not fit {self.model} as it is now: {error}"
            ) from error
        return model.to(device).eval(), groups.get("statistics", {})
