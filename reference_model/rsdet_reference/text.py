"""Names as people type them."""

import hashlib
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """Equal for names that differ only in spacing, case, or how macOS stores their accents."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def text_hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def as_cell(text: str) -> str:
    """For a CSV file: an apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def from_cell(text: str) -> str:
    return text[1:] if text and as_cell(text[1:]) == text else text
