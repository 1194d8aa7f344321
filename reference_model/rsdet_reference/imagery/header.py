"""What an image says about itself, fast enough for datasets of a hundred thousand."""

import struct
import zlib
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from rsdet_reference.geo.place import Place
from rsdet_reference.imagery.opening import open_scene
from rsdet_reference.imagery.picture import place_of_picture
from rsdet_reference.imagery.scene import Shape, Window

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_FRAMES, _JPEG_SCAN, _JPEG_EXIF = (0xC0, 0xC1, 0xC2), 0xDA, 0xE1
_PNG_START = b"\x89PNG"
_GLIMPSE_BYTES, _GLIMPSE_SIDE = 2048, 64


class Header(NamedTuple):
    shape: Shape
    place: Place | None
    glimpse: int  # a checksum of a few pixels, which copies share whatever their metadata


def read_header(path: Path) -> Header:
    """Agrees with `open_scene`. Pillow takes ten times as long, so plain files go without."""
    shape, pixels = None, b""
    with path.open("rb") as file:
        if file.peek().startswith(JPEG_START):
            shape = skip_jpeg_header(file)
            pixels = file.read(_GLIMPSE_BYTES).partition(JPEG_END)[0]
        elif file.peek().startswith(_PNG_START):
            shape, pixels = _png(file)
    if shape and pixels:
        return Header(shape, place_of_picture(str(path)), zlib.crc32(pixels))
    with open_scene(path) as scene:
        if not pixels:
            height, width = (min(side, _GLIMPSE_SIDE) for side in scene.shape)
            left, top = (scene.width - width) // 2, (scene.height - height) // 2
            pixels = scene.read(Window(left, top, width, height)).tobytes()
        return Header(scene.shape, scene.place, zlib.crc32(pixels))


def skip_jpeg_header(file: BufferedReader) -> Shape | None:
    """Move on to the coded pixels. Gives the shape, unless an EXIF tag may turn the image."""
    shape, plain = None, True
    file.seek(len(JPEG_START))
    while len(head := file.read(9)) == 9 and head[0] == 0xFF and head[1] != _JPEG_SCAN:
        plain &= head[1] != _JPEG_EXIF
        if head[1] in _JPEG_FRAMES:
            shape = struct.unpack_from(">HH", head, 5)
        length = 1 if head[1] == 0xFF else 2 + int.from_bytes(head[2:4], "big")  # 0xFF is padding
        file.seek(length - len(head), 1)
    return shape if plain else None


def _png(file: BufferedReader) -> tuple[Shape | None, bytes]:
    """The shape, unless an EXIF tag may turn the image, and the first coded pixels."""
    size, plain = file.read(33)[16:24], True
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        if kind == b"IDAT":
            width, height = struct.unpack(">II", size)
            return (height, width) if plain else None, file.read(min(length, _GLIMPSE_BYTES))
        plain &= kind != b"eXIf"
        file.seek(length + 4, 1)
    return None, b""
