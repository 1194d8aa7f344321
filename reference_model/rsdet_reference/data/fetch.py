"""Downloading a public dataset."""

import hashlib
import os
import zipfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from rich.progress import DownloadColumn

from rsdet_reference.console import progress_bar, say
from rsdet_reference.errors import InputError


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str
    folder: str
    terms: str


ARCHIVES = {
    "nwpu": Archive(
        url="https://huggingface.co/datasets/isaaccorley/vhr10/resolve/"
        "60ecc4be33609184e2224606858cd00b7daba8df/NWPU%20VHR-10%20dataset.zip",
        md5="6add6751469c12dd8c8d6223064c6c4d",
        folder="nwpu-vhr-10",
        terms="NWPU VHR-10 is by Gong Cheng, Junwei Han, Peicheng Zhou and Lei Guo, and is for "
        "research only. If you publish results on it, cite the papers in its readme.txt.",
    )
}


def download(
    name: str, out: str | os.PathLike[str] | None = None, *, url: str | None = None
) -> Path:
    """Fetch a dataset into the new folder `out`, by default under `datasets/`.

    `url` names a mirror. The checksum must match all the same.
    """
    if name not in ARCHIVES:
        raise InputError(f"there is no dataset {name!r}; choose from {', '.join(ARCHIVES)}")
    archive = ARCHIVES[name]
    out = Path(out or Path("datasets", archive.folder))
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not empty; use it, or choose another --out")
    say(archive.terms)

    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".download-") as scratch:
        file, unpacked = Path(scratch, "archive.zip"), Path(scratch, "unpacked")
        _fetch(url or archive.url, file, archive.md5)
        _extract(file, unpacked)
        entries = list(unpacked.iterdir())
        if len(entries) == 1 and entries[0].is_dir():  # the archive's own top folder
            entries = list(entries[0].iterdir())
        for entry in entries:
            entry.rename(out / entry.name)
    return out


def _fetch(url: str, file: Path, md5: str) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with urlopen(url, timeout=60) as response, file.open("wb") as sink:
            size = int(response.headers.get("Content-Length", 0)) or None
            with progress_bar(DownloadColumn()) as bar:
                task = bar.add_task("Downloading", total=size)
                while chunk := response.read(1 << 18):
                    sink.write(chunk)
                    digest.update(chunk)
                    bar.advance(task, len(chunk))
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"could not download {url} ({error}); name a mirror with --url") from error
    if digest.hexdigest() != md5:
        raise InputError(
            f"{url} gave a file with the checksum {digest.hexdigest()}, not {md5}; "
            "try again, or name a mirror with --url"
        )


def _extract(file: Path, folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            member = PureWindowsPath(name)  # knows both kinds of slash, and drives
            if member.anchor or ".." in member.parts:
                raise InputError(f"the archive's entry {name!r} leads outside the target folder")
        archive.extractall(folder)
