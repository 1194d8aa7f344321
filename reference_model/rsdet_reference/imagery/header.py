"""An image's height and width, fast enough for datasets of a hundred thousand."""

import struct
from pathlib import Path

from rsdet_reference.imagery.opening import open_scene

_HEAD_BYTES = 4096
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
_JPEG_EXIF = 0xE1


def image_shape(path: Path) -> tuple[int, int]:
    """What `open_scene` would give. Pillow takes ten times as long, so plain files go without."""
    with path.open("rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x89PNG") and b"IDAT" in head[24:] and b"eXIf" not in head:
        width, height = struct.unpack_from(">II", head, 16)
        return height, width
    at = 2 if head.startswith(b"\xff\xd8") else len(head)
    while at + 9 < len(head) and head[at] == 0xFF and head[at + 1] not in (_JPEG_EXIF, 0xFF):
        if head[at + 1] in _JPEG_FRAMES:
            return struct.unpack_from(">HH", head, at + 5)
        at += 2 + int.from_bytes(head[at + 2 : at + 4], "big")
    with open_scene(path) as scene:
        return scene.height, scene.width
