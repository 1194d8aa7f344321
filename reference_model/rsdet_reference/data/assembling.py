"""From what a reader gives, and each image's header, to a `Dataset`."""

import torch

from rsdet_reference.config import LabelSize
from rsdet_reference.data.dataset import Dataset, Problem, Sample
from rsdet_reference.data.fitting import fitted, refuse_other_units
from rsdet_reference.data.labels import Entry, Labels
from rsdet_reference.errors import InputError
from rsdet_reference.imagery.header import Header, read_header
from rsdet_reference.text import folded

UNOPENED = "Images that can't be opened"


def assemble(labels: Labels, format: str, label_size: LabelSize | None) -> Dataset:
    classes, entries = labels.classes or _named_classes(labels), labels.entries
    if not labels.classes:  # so that rows which differ only in a name's case are repeats
        index = {folded(name): label for label, name in enumerate(classes.values())}
        entries = [_with_labels(entry, index) for entry in entries]
    headers = [_header(labels, entry) for entry in entries]
    kept = [fitted(labels, e, h.shape, label_size) for e, h in zip(entries, headers, strict=True)]

    # Three tensors in all, since making small ones would take most of the time.
    flat, counts = [a for annotations in kept for a in annotations], list(map(len, kept))
    columns = (
        torch.tensor([a.box for a in flat], dtype=torch.float32).reshape(-1, 4),
        torch.tensor([a.label or 0 for a in flat], dtype=torch.int64),
        torch.tensor([bool(a.ignore) for a in flat], dtype=torch.bool),
    )
    if label_size != "real":
        refuse_other_units(labels, columns[0], [header.shape for header in headers])
    parts = zip(*(column.split(counts) for column in columns), strict=True)
    samples = [
        Sample(
            entry.image,
            boxes,
            class_labels,
            ignore,
            entry.split or "train",
            header.shape,
            any_class=[row for row, a in enumerate(annotations) if a.label is None],
            id=entry.id,
            difficult=[row for row, a in enumerate(annotations) if a.ignore == "difficult"],
            place=header.place,
            glimpse=header.glimpse,
        )
        for entry, header, annotations, (boxes, class_labels, ignore) in zip(
            entries, headers, kept, parts, strict=True
        )
    ]
    problems = [Problem(*item) for item in labels.problems.items()]
    names, ids, own_split = list(classes.values()), list(classes), any(e.split for e in entries)
    return Dataset(labels.path, format, names, ids, samples, problems, own_split, labels.missing)


def _named_classes(labels: Labels) -> dict[int, str]:
    """In the order of the alphabet, from 1. Names that differ only in case are one class."""
    spellings = {str(a.label) for entry in labels.entries for a in entry.annotations}
    names = {folded(name): name for name in sorted(spellings)}
    return {number: names[key] for number, key in enumerate(sorted(names), start=1)}


def _with_labels(entry: Entry, index: dict[str, int]) -> Entry:
    annotations = [type(a)(a.box, index[folded(a.label)], a.ignore) for a in entry.annotations]
    return entry._replace(annotations=annotations)


def _header(labels: Labels, entry: Entry) -> Header:
    try:
        return read_header(entry.image)
    except (InputError, OSError):
        # It stays, to be refused where it is used: a test split must not shrink unseen.
        labels.note(UNOPENED, entry.image)
        return Header((0, 0), None, 0)
