"""A folder of numbered images, read as one video."""

import os
import re
from itertools import pairwise
from statistics import median_low

from reelcache.captions.ids import IMAGE_EXTENSIONS, extension_of

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)


def frame_files(folder: str) -> list[tuple[int, str]]:
    """Each frame's position and path, in order, or nothing unless the folder's media are one numbered run of images.

    Positions start at 0. They follow the numbers, so a missing image leaves a gap and does not move the later ones.
    """
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".")]
    names = [entry.name for entry in entries if extension_of(entry.name)]
    if not names or any(entry.is_dir() for entry in entries):
        return []
    patterns, numbered = set(), {}
    for name in names:
        stem, extension = os.path.splitext(name)
        if extension.lower() not in IMAGE_EXTENSIONS or not (parts := _NUMBERED.fullmatch(stem)):
            return []
        patterns.add((parts[1], parts[3]))
        numbered[int(parts[2])] = os.path.join(folder, name)
    numbers = sorted(numbered)
    steps = [later - earlier for earlier, later in pairwise(numbers)] or [1]
    step = median_low(steps)
    if len(patterns) > 1 or len(numbers) < len(names) or any(other % step for other in steps):
        return []
    positions = [(number - numbers[0]) // step for number in numbers]
    if positions[-1] >= 2 * len(positions):  # These numbers are the ids of photos.
        return []
    return [(position, numbered[number]) for position, number in zip(positions, numbers, strict=True)]
