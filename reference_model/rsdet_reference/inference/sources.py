"""The images that `predict` is asked for, and the names of their pictures."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rsdet_reference.console import say
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.data.dataset import Problem
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.errors import InputError
from rsdet_reference.files import is_our_picture
from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.zones import near_zones
from rsdet_reference.imagery.header import read_header
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.text import folded, text_hash

_SUFFIX = "_boxes"
_LONGEST_STEM = 200  # bytes; file systems take 255, and a partial file's name adds to it


class Source(NamedTuple):
    image: Path
    id: int | str | None  # for COCO results
    picture: Path  # within the folder of the results; until it is named, its subfolder
    stamp: str  # which changes with the file
    place: Place | None

    @classmethod
    def of(cls, image: Path, id: int | str | None, folder: Path) -> "Source":
        state, place = image.stat() if image.exists() else None, None
        with suppress(InputError, OSError):  # it fails where its pixels are needed
            place = read_header(image).place
        stamp = text_hash(str(image), state and (state.st_size, state.st_mtime_ns))[:16]
        return cls(image, id, folder, stamp, place)


def read_sources(paths: Sequence[Path], card: ModelCard) -> tuple[list[Source], ModelCard]:
    """Each image once, and a card with the class ids that fit them."""
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist; give an image or a folder of images")
    if not any(path.suffix.lower() == ".json" and path.is_file() for path in paths):
        folders = _images_with_their_folders(paths)
        numbers = {int(image.stem): image for image in folders if image.stem.isdecimal()}
        ids = list(numbers) if len(numbers) == len(folders) else range(1, len(folders) + 1)
        return list(map(Source.of, folders, ids, folders.values())), card
    if len(paths) > 1:
        raise InputError("a COCO JSON file gives the images' ids, so it must be the only source")
    data = read_dataset(paths[0], splits="none", label_size="real")
    for note in data.notes:
        say(note)
    return [Source.of(s.path, s.id, Path()) for s in data.samples], _with_ids_of(data, card)


def _images_with_their_folders(paths: Sequence[Path]) -> dict[Path, Path]:
    """For each image the folder of its picture, which mirrors the source's tree."""
    found: dict[Path, tuple[Path, Path]] = {}
    for path in paths:
        images = Tree(path).paths("image") if path.is_dir() else [path]
        images = [own for own in images if not is_our_picture(own)]  # also from a shell's *.jpg
        if path.is_dir() and not images:
            raise InputError(f"{path} holds no images; give the folder that they lie in")
        top = Path(path.resolve().name if path.is_dir() and len(paths) > 1 else "")
        for image in images:
            folder = (top / image.relative_to(path)).parent
            found.setdefault(image.parent.resolve() / image.name, (image, folder))
    if not found:
        raise InputError("give images or folders of images, and not pictures that rsdet drew")
    return dict(found.values())


def near_any_zone(sources: Sequence[Source], zones: VectorLayer) -> list[Source]:
    """Without the scenes away from all zones. Images without a place stay, to fail in turn."""
    if not (placed := {source: source.place for source in sources if source.place}):
        raise InputError(f"--zones needs rasters with a CRS, and {sources[0].image} has none")
    outside = {source for source, place in placed.items() if near_zones(zones, place).is_empty}
    if not any(len(zones.areas_on(place)[0]) for place in placed.values()):
        raise zones.touches_no_scene(next(iter(placed.values())))
    if outside:
        say(str(Problem("Left out scenes in no zone", sorted(s.image.name for s in outside))))
    return [source for source in sources if source not in outside]


def with_picture_names(
    sources: Sequence[Source], out: Path, kept: Mapping[str, str]
) -> list[Source]:
    """Never an image's own name, and different for each, also without the file type.

    `kept` has the pictures of the images that an earlier call has done.
    """

    def name(path: Path) -> str:
        return str(path).casefold()

    root, named = out.resolve(), []
    taken = {name(own.image.parent.resolve() / own.image.stem) for own in sources}
    taken |= {name((root / picture).with_suffix("")) for picture in kept.values()}
    for source in sources:
        image, folder = source.image, source.picture
        stem = os.fsencode(image.stem)[:_LONGEST_STEM].decode(errors="ignore") + _SUFFIX
        stems = (f"{stem}{n if n > 1 else ''}" for n in count(1))
        free = next(stem for stem in stems if name(root / folder / stem) not in taken)
        taken.add(name(root / folder / free))
        new = folder / (free + (".png" if image.suffix.lower() == ".png" else ".jpg"))
        named.append(source._replace(picture=Path(kept.get(str(image), new))))
    return named


def _with_ids_of(data: Dataset, card: ModelCard) -> ModelCard:
    """By the classes' names. Those that the dataset lacks get ids beyond its own."""
    names, theirs = (list(map(folded, side.class_names)) for side in (card, data))
    if names == theirs:  # in which a name may repeat
        return replace(card, class_ids=data.class_ids)
    ids = dict(zip(theirs, data.class_ids, strict=True))
    spare = count(max(data.class_ids, default=0) + 1)
    return replace(card, class_ids=[ids[name] if name in ids else next(spare) for name in names])
