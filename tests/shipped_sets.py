"""Packs a folder of clips and sidecars in each of the forms in which data sets ship."""

import io
import tarfile
import zipfile
from pathlib import Path

FORMS = ("zip", "tars", "parts", "parquet")


def files_of(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_tar(path, files):
    """``files`` is a mapping or pairs. A name that ends in gz makes it compressed."""
    options = {"mode": "w:gz", "compresslevel": 6} if str(path).endswith("gz") else {"mode": "w"}
    with tarfile.open(path, **options) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def cut_into_parts(path, endings):
    content = path.read_bytes()
    size = -(-len(content) // len(endings))
    path.unlink()
    for number, ending in enumerate(endings):
        Path(f"{path}{ending}").write_bytes(content[number * size : (number + 1) * size])


def write_parquet(path, rows, **options):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def ship(folder, form, out, captions, shards=3):
    """The folder holds NAME.mp4, and NAME.json with its ``captions[NAME]``. This gives the folder ``out``."""
    files, names = files_of(folder), sorted(captions)
    shares = [names[number * len(names) // shards : (number + 1) * len(names) // shards] for number in range(shards)]
    out.mkdir(parents=True)
    if form == "zip":
        write_zip(out / "videos.zip", files)
    elif form == "parts":
        cut_into_parts(write_tar(out / "videos.tar.gz", files), [f".part-{number:03}" for number in range(shards)])
    for number, share in enumerate(shares):
        if form == "tars":
            write_tar(
                out / f"{number:05}.tar", {name + end: files[name + end] for name in share for end in (".json", ".mp4")}
            )
        elif form == "parquet":
            rows = [
                {"video": {"bytes": files[f"{name}.mp4"], "path": f"{name}.mp4"}, "caption": captions[name]}
                for name in share
            ]
            write_parquet(out / f"{number:05}.parquet", rows, row_group_size=max(2, len(rows) // 4))
    return out
