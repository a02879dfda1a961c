"""How often a clip's caption finds a moment inside that clip within a film, and how often it finds the separate clip.

python -m benchmarks.accuracy.moments LIST FOLDER CAPTIONS.json

LIST names clips, one a line, which are joined into a film in FOLDER. CAPTIONS.json has each file stem's caption.
A moment is inside a clip if its middle is. Both stores have `look`, and the top five count.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

import reelcache
from benchmarks.accuracy.film import CLIP_SECONDS, listed_clips, make_film

LOOK = "look=hf:google/siglip2-base-patch16-224,pool=joint,fps=1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("list", "folder", "captions"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    clips, folder = listed_clips(options.list), options.folder
    joins = make_film(clips, film := folder / f"{options.list.stem}.mp4")
    edges = [0, *((join["start"] + join["end"]) / 2 for join in joins), float("inf")]
    captions = json.loads(options.captions.read_text())
    texts = [captions[clip.stem] for clip in clips]

    with open(cuts := folder / "separate.csv", "w", newline="") as file:
        rows = [(f"clip{number}", clip.resolve(), 0, CLIP_SECONDS) for number, clip in enumerate(clips)]
        csv.writer(file).writerows([("id", "path", "start", "end"), *rows])
    reelcache.extract_features(cuts, folder / "separate", LOOK)
    found = reelcache.search_store(folder / "separate", texts, top=5)
    hits = sum(f"clip{number}" in [match.id for match in matches] for number, matches in enumerate(found))
    print(f"separate clips: {hits / len(clips):.1%}", flush=True)

    reelcache.extract_features(film, folder / "film", LOOK)
    shutil.copytree(folder / "film", folder / "film-with-shots", dirs_exist_ok=True)
    reelcache.extract_features(film, folder / "film-with-shots", "shots")
    for store in ("film-with-shots", "film"):
        found = reelcache.search_store(folder / store, texts, top=5, moments=True)
        hits = sum(
            any(start <= (moment.start + moment.end) / 2 < end for moment in moments)
            for moments, start, end in zip(found, edges, edges[1:], strict=False)
        )
        print(f"{store}: {hits / len(clips):.1%}", flush=True)


if __name__ == "__main__":
    main()
