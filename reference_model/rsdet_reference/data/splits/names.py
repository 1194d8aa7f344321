"""The split that the name of a folder or file stands for."""

import re

from rsdet_reference.data.sample import Split

_SPLITS: dict[str, Split] = {
    "train|training|trainval|trn|训练集?": "train",
    "val|valid|validation|eval|evaluation|验证集?": "val",
    "test|testing|holdout|heldout|tst|测试集?": "test",
}
_FILLER = "(?:data|sets?|splits?|lists?|images?|imgs?|files?|names?|ids?)"
_WORDS = {re.compile(f"(?:{words}){_FILLER}*"): split for words, split in _SPLITS.items()}


def split_named(name: str) -> Split | None:
    """From a word in a name, as in val2017, TrainData, hold_out or VisDrone2019-DET-test-dev."""
    return next(filter(None, map(_split_of_word, reversed(_words(name)))), None)


def split_plainly_named(name: str) -> Split | None:
    """From a name that says nothing else, as train_list does and test_inshore doesn't."""
    words = [word for word in _words(name) if not re.fullmatch(_FILLER, word)]
    plain = len(words) == 1 and not re.search(r"[^a-zA-Z一-鿿 _-]", name)
    return _split_of_word(words[0]) if plain else None


def _words(name: str) -> list[str]:
    text = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[一-鿿]+", name)).lower()
    return re.sub(r"(?<=h[oe]ld) (?=out)|(?<=train) (?=val\b)", "", text).split()


def _split_of_word(word: str) -> Split | None:
    return next((split for words, split in _WORDS.items() if words.fullmatch(word)), None)
