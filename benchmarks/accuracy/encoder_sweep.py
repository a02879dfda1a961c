"""Runs the smallest member of every timm family, and tiny models of transformers' families, with seeded weights.

Each must equal its own library or be refused in one line. A sweep that is stopped carries on from its results file.

python -m benchmarks.accuracy.encoder_sweep RESULTS.json [timm|transformers]
"""

import json
import logging
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timm
import torch

from reelcache import ReelcacheError
from reelcache.extract.kinds.libraries.timm_models import Timm

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from encoder_checks import check_timm, check_transformers
from tiny_encoders import FAMILIES

JOINT = ("clip", "siglip", "chinese_clip", "metaclip_2", "xclip", "clap")
Results = dict[str, str]


def verdict(check: Callable[[Path], None]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            check(Path(folder))
        except ReelcacheError as error:
            return f"{'traceback' if chr(10) in str(error) else 'refused'}: {error}"
        except AssertionError as error:
            return f"wrong: {error}"
        except Exception as error:
            return f"traceback: {error!r}"
    return "equal"


def parameter_count(name: str) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in timm.create_model(name).parameters())


def timm_verdict(name: str, options: str) -> str:
    """Our resizing is within 2 levels of Pillow's, which some seeded networks magnify. They are counted apart."""
    found = verdict(partial(check_timm, name, options=options))
    if found.startswith("wrong") and verdict(partial(check_timm, name, options=options, resized=False)) == "equal":
        return f"equal only where nothing is resized: {found}"
    return found


def timm_family(family: str) -> Results:
    name = min(timm.list_models(module=family), key=parameter_count)
    maps = timm_verdict(name, "output=maps,map_dtype=float32")  # With the vectors.
    return {"model": name, "default": maps if maps.startswith("equal") else timm_verdict(name, ""), "maps": maps}


def transformers_family(kind: str, family: str) -> Results:
    variants: dict[str, dict] = {"default": {}, "layer": {"pool": "mean", "layer": 1}}
    variants |= {"mean": {"pool": "mean"}} if kind != "text" else {}
    variants |= {"joint": {"pool": "joint"}, "text side": {"text": True}} if family in JOINT else {}
    return {key: verdict(partial(check_transformers, family, **options)) for key, options in variants.items()}


def families() -> Iterator[tuple[str, Callable[[], Results]]]:
    for kind, members in FAMILIES.items():
        yield from ((f"transformers {kind} {name}", partial(transformers_family, kind, name)) for name in members)
    yield from ((f"timm {name}", partial(timm_family, name)) for name in timm.list_modules())


if __name__ == "__main__":
    Timm.traceable = False  # Building would double the time, and each extraction checks what it builds anyway.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    path, only = Path(sys.argv[1]), "".join(sys.argv[2:])
    results: dict[str, Results] = json.loads(path.read_text()) if path.exists() else {}
    for title, run in families():
        if title.startswith(only) and title not in results:
            results[title] = run()
            path.write_text(json.dumps(results, indent=1))
            print(title, {key: text for key, text in results[title].items() if text != "equal"}, flush=True)
    counts: dict[tuple[str, str], Counter[str]] = {}
    for title, found in results.items():
        for variant in found.keys() - {"model"}:
            counts.setdefault((title.split()[0], variant), Counter())[found[variant].partition(":")[0]] += 1
    for (library, variant), count in sorted(counts.items()):
        print(f"{library}, {variant}: {', '.join(f'{number} {word}' for word, number in count.most_common())}")
    sys.exit(any(count["wrong"] or count["traceback"] for count in counts.values()))
