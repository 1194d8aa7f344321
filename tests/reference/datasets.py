"""Tiny datasets in the real formats. Each object is a white patch on a dark image."""

import json
import struct
import zlib

import numpy as np
from PIL import Image

TINY = {"model": "orsso-detr-nano", "init": "none", "size": 64, "batch": 4, "device": "cpu"}


def patch_of(number):
    """A box that differs from image to image."""
    x, y = 4 + 3 * (number % 11), 4 + 5 * (number % 7)
    return [x, y, x + 24, y + 16]


def write_image(path, box=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (96, 64), (20, 30, 20))
    if box:
        image.paste((255, 255, 255), box)
    image.save(path)


def write_nwpu(root, count=12):
    (root / "ground truth").mkdir(parents=True)
    for number in range(1, count + 1):
        x1, y1, x2, y2 = box = patch_of(number)
        write_image(root / f"positive image set/{number:03}.jpg", box)
        line = f"({x1:3},{y1:3}),({x2:3},{y2:3}),{number % 2 + 1} \n"
        (root / f"ground truth/{number:03}.txt").write_text(line)
    write_image(root / "negative image set/001.jpg")
    return root


def coco_document(image_folder, numbers, ids=(1, 2, 3)):
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": id_, "name": name} for id_, name in zip(ids, "abc", strict=True)],
    }
    for number in numbers:
        x1, y1, x2, y2 = box = patch_of(number)
        write_image(image_folder / f"{number}.png", box)
        document["images"].append({"id": number, "file_name": f"{number}.png"})
        box = [x1, y1, x2 - x1, y2 - y1]
        annotation = {"id": number, "image_id": number, "category_id": ids[number % 3], "bbox": box}
        document["annotations"].append(annotation)
    return document


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def write_coco(root, ids=(1, 2, 3), **splits):
    for split, numbers in (splits or {"train": range(8), "test": range(8, 12)}).items():
        write_json(root / split / "labels.json", coco_document(root / split, numbers, ids))
    return root


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


ROWS = {
    "voc": lambda x1, y1, x2, y2: (
        "<annotation>\n<object><name>ship</name><bndbox>"
        f"<xmin>{x1}</xmin><ymin>{y1}.0</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        "</bndbox></object>\n</annotation>\n"
    ),
    "dota": lambda x1, y1, x2, y2: (
        f"gsd:0.3\n{x1} {y1 + 2} {x2 - 2} {y1} {x2}.0 {y2 - 2} {x1 + 2} {y2} ship 0\n"
    ),
    "visdrone": lambda x1, y1, x2, y2: f"{x1},{y1},{x2 - x1},{y2 - y1},1,4,0,0\n",
    "yolo": lambda x1, y1, x2, y2: (
        f"0 {(x1 + x2) / 192} {(y1 + y2) / 128} {(x2 - x1) / 96} {(y2 - y1) / 64}\n"
    ),
}


def write_labelled(root, format, images, labels, numbers, offset=0):
    """Images in one folder, and a label file for each in another. Returns the label files."""
    files = []
    for number in numbers:
        write_image(root / images / f"{number}.png", box := patch_of(number + offset))
        file = root / labels / f"{number}.{'xml' if format == 'voc' else 'txt'}"
        files.append(write_text(file, ROWS[format](*box)))
    if format == "yolo":
        write_text(root / "data.yaml", f"train: {images}\nval: {images}\nnames: [patch]\n")
    return files


def write_noise(folder, names, suffix="png"):
    """Images and VOC boxes that depend on the name alone, and differ for each."""
    for name in names:
        random = np.random.default_rng(list(str(name).encode()))
        x, y, width, height = random.integers(4, 16, 4)
        write_text(folder / f"{name}.xml", ROWS["voc"](x, y, x + width, y + height))
        pixels = random.integers(100, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}.{suffix}")
    return folder


def write_yolo(root):
    write_labelled(root, "yolo", "images", "labels", range(8))
    return root / "data.yaml"


def png_file(path, width, height, values=()):
    """A 16-bit colour PNG with one row of values; without them, an 8-bit one that is cut short."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16 if values else 8, 2, 0, 0, 0)
    row = b"IDAT" + zlib.compress(struct.pack(f">B{len(values)}H", 0, *values))
    chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, row, b"IEND")
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path
