"""Tells which kind of encoder ``hf:MODEL`` is."""

from reelcache.extract.extractor import Extractor
from reelcache.extract.kinds.hf.checkpoint import Checkpoint, Modality
from reelcache.extract.kinds.hf.image import HfImage
from reelcache.extract.kinds.hf.sound import HfSound
from reelcache.extract.kinds.hf.text import HfText
from reelcache.extract.kinds.hf.video import HfVideo
from reelcache.extract.weights import Pin

CLASSES: dict[Modality, type[Extractor]] = {"image": HfImage, "video": HfVideo, "sound": HfSound, "text": HfText}


def class_for(feature: str, model: str, weights: str | None, pin: Pin) -> type[Extractor]:
    return CLASSES[Checkpoint(model, weights, feature=feature, pin=pin).traits.modality]
