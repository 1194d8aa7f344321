"""Letting GDAL open local files alone.

GDAL picks a driver by a file's content, and several drivers fetch the addresses that a file
names. So the suffix decides, and all that a raster draws on is checked before GDAL sees it.
"""

from collections.abc import Iterator
from pathlib import Path

from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from rsdet_reference.errors import InputError
from rsdet_reference.parsing import read_xml

# These formats hold their own pixels.
_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "BMP", "WEBP", "HFA", "NITF"]
_COMPANIONS = (".ovr", ".OVR", ".msk", ".MSK")  # which GDAL opens with any driver
_SOURCE_TAGS = ("sourcefilename", "sourcedataset")


def open_local(path: Path, checked: set[Path] | None = None) -> DatasetReader:
    """`checked` holds the files that need no second look, since a mosaic names each per band."""
    checked = set() if checked is None else checked
    checked.add(path.resolve())
    is_vrt = path.suffix.lower() == ".vrt"
    companions = [Path(f"{path}{suffix}") for suffix in _COMPANIONS]
    for other in [*filter(Path.exists, companions), *(_sources(path) if is_vrt else ())]:
        if other.resolve() not in checked:
            open_local(other, checked).close()
    if not path.is_file():
        raise RasterioIOError(f"{path} does not exist")
    file = DatasetReader(path.absolute(), driver=["VRT"] if is_vrt else _DRIVERS)
    if file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        file.close()
        raise InputError(f"{path} names another file for its overviews; build them with gdaladdo")
    return file


def _sources(path: Path) -> Iterator[Path]:
    document, count = read_xml(path), 0
    for element in document.iter():
        tag = element.tag.rpartition("}")[2].lower()
        attributes = {name.lower(): value for name, value in element.items()}
        # GDAL takes an attribute for an element, and a warp may name a DEM or geolocation rasters.
        if tag in ("rpctransformer", "geoloctransformer", "processingsteps") or any(
            name in attributes for name in _SOURCE_TAGS
        ):
            raise InputError(f"{path} is no plain mosaic or warp; convert it with gdal_translate")
        if tag in _SOURCE_TAGS:
            name, count = element.text or "", count + 1
            relative = attributes.get("relativetovrt", "0")
            source = path.resolve().parent / name if relative == "1" else Path(name)
            plain = relative in ("0", "1") and not len(element) and ":" not in name[2:]
            if not plain or name.startswith("/vsi") or not source.is_file():
                raise InputError(
                    f"{path} draws on {name}, which is no file on this computer. Nothing is "
                    "fetched; download the scene, or convert it with gdal_translate"
                )
            yield source
    if not count:
        raise InputError(f"{path} names no source, so it holds no pixels")
