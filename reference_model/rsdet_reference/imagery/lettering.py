"""Class names in pictures, in any script."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

_OWN_FONT = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


class Lettering(NamedTuple):
    font_file: str
    names: Sequence[str]  # as they are drawn: a number stands for one that no font can show
    legend: dict[str, str]  # the name behind each such number

    def font(self, size: int) -> ImageFont.FreeTypeFont:
        return ImageFont.truetype(self.font_file, size)

    @property
    def drawn_legend(self) -> list[str]:
        """With escapes such as \\u98de, the one spelling that every font has."""
        return [f"{number} = {name!a}" for number, name in self.legend.items()]


@lru_cache(maxsize=16)
def lettering_of(*names: str) -> Lettering:
    """The first font that has all the letters, or else ours with numbers."""
    letters = "".join(names)
    if _covers(_OWN_FONT, letters):
        return Lettering(_OWN_FONT, names, {})
    if font := next((f for f in sorted(findSystemFonts()) if _covers(f, f"{letters}0.")), None):
        return Lettering(font, names, {})
    drawn = [name if _covers(_OWN_FONT, name) else f"#{n}" for n, name in enumerate(names, start=1)]
    return Lettering(_OWN_FONT, drawn, {a: b for a, b in zip(drawn, names, strict=True) if a != b})


def _covers(font_file: str, text: str) -> bool:
    try:
        font = FT2Font(font_file)
    except (OSError, RuntimeError):  # a bitmap font, or a damaged one
        return False
    # A font of last resort has a placeholder for every letter.
    real = "lastresort" not in font.family_name.replace(" ", "").lower()
    return real and all(font.get_char_index(ord(c)) for c in set(text) if not c.isspace())
