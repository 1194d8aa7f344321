"""Vector layers: GeoJSON, GeoPackage and Shapefile. Needs the `geo` extra.

GDAL picks a driver by a file's content, and some drivers fetch the addresses that a file names, as
GeoJSON's does for a CRS. So GeoJSON is read as JSON, and GDAL gets only true files of the others.
"""

import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape

from rsdet_reference.errors import InputError, require_geo
from rsdet_reference.files import any_failure_as_os_error, writing
from rsdet_reference.geo.place import WGS84, Place, crs_named
from rsdet_reference.geo.regions import Region
from rsdet_reference.parsing import read_json

_SIGNATURES = {".gpkg": rb"SQLite format 3\0.{52}GP", ".shp": rb"\0\0\x27\x0a"}
LAYER_SUFFIXES = (".geojson", *_SIGNATURES)

Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class VectorLayer:
    file: Path
    name: str
    shapes: np.ndarray  # of shapely's geometries, with None for a feature that has none
    columns: Columns
    crs: Any  # rasterio's. A layer that states none is taken to have that of each scene

    def __str__(self) -> str:
        return str(self.file) + f":{self.name}" * (self.name != self.file.stem)

    def shapes_on(self, place: Place) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the features that touch a scene, and their shapes in its pixels."""
        rows = np.unique(self.index.query(_views_of(place, self.crs))[1])
        return rows, self._in_pixels(self.shapes[rows], place)

    def areas_on(self, place: Place) -> tuple[np.ndarray, np.ndarray]:
        """The same for polygons that may be far larger than the scene, which are cut to it."""
        views, frame = _views_of(place, self.crs), place.frame
        which, rows = self.index.query(views)
        if not len(rows):
            return rows, self.shapes[rows]
        # Cut first, as the scene's CRS may not reach their far ends, and bends their long sides.
        parts = shapely.intersection(shapely.make_valid(self.shapes[rows]), views[which])
        parts = self._in_pixels(shapely.segmentize(parts, views[0].length / 100 or 1), place)
        parts = shapely.intersection(shapely.make_valid(parts), frame)
        kept = shapely.area(parts) > 1
        return rows[kept], shapely.buffer(parts[kept], 0)  # which drops stray points and lines

    def region_on(self, place: Place) -> Region:
        return shapely.union_all(self.areas_on(place)[1])

    def shares_on(self, regions: Sequence[tuple[Place, Region]]) -> np.ndarray:
        """How much of each polygon these regions of scenes cover, from 0 to 1."""
        crs, shapes = self.crs or regions[0][0].crs, shapely.make_valid(self.shapes)
        parts = (_turns(place.on_the_map(region, crs), crs) for place, region in regions)
        ground = shapely.union_all(np.concatenate(list(parts)))
        shapely.prepare(ground)
        shares = shapely.covers(ground, shapes).astype(float)
        cut = shapely.intersects(ground, shapes) & (shares == 0) & (shapely.area(shapes) > 0)
        shares[cut] = shapely.area(shapely.intersection(shapes[cut], ground))
        shares[cut] /= shapely.area(shapes[cut])
        return shares

    def touches_no_scene(self, place: Place) -> InputError:
        """The error for a layer that lies elsewhere, with one scene to compare it to."""
        crs, bounds = self.crs or place.crs, shapely.total_bounds(self.shapes)
        footprint = place.footprint(crs)
        where = "its CRS has no way to the scenes'"
        if not footprint.is_empty:
            where = f"it spans {_span(bounds)}, and a scene {_span(footprint.bounds)}"
        cause = f"Check that its coordinates are in {_named(crs)}, east first"
        if not crs.is_geographic and (abs(bounds) <= [180, 90] * 2).all():
            cause = f"Its coordinates look like degrees, which those of {_named(crs)} are not"
        if not self.crs:
            cause = "It states no CRS, so that of the scenes was tried; set its own in a GIS"
        return InputError(f"{self} touches no scene: {where}. {cause}")

    @cached_property
    def index(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def _in_pixels(self, shapes: np.ndarray, place: Place) -> np.ndarray:
        moved = shapely.transform(shapes, partial(place.in_pixels, crs=self.crs or place.crs))
        if not np.isfinite(shapely.get_coordinates(moved)).all():
            raise InputError(f"{self} has a feature that reaches beyond the CRS of a scene")
        return moved


def scenes_under(layers: Iterable[VectorLayer], places: Sequence[Place]) -> Iterator[np.ndarray]:
    """For each layer, rows of a feature and the number of a scene that it lies on or near."""
    by_crs = {}  # so that a layer's time doesn't grow with the number of scenes
    for layer in layers:
        if (name := layer.crs.to_wkt() if layer.crs else "") not in by_crs:
            views = [_views_of(place, layer.crs) for place in places]
            owners = np.repeat(np.arange(len(views)), list(map(len, views)))
            by_crs[name] = shapely.STRtree(np.concatenate(views)), owners
        index, owners = by_crs[name]
        rows, found = index.query(layer.shapes)
        yield np.column_stack([rows, owners[found]])


def _views_of(place: Place, crs: Any) -> np.ndarray:
    """A little more than a scene's ground."""
    footprint = place.footprint(crs := crs or place.crs)
    return _turns(footprint.envelope.buffer(footprint.length / 100).envelope, crs)


def _turns(ground: shapely.Geometry, crs: Any) -> np.ndarray:
    """In degrees, the same ground also lies on the other side of the antimeridian."""
    return np.array([translate(ground, x) for x in ((0, -360, 360) if crs.is_geographic else [0])])


def as_text(column: np.ndarray) -> list[str]:
    """Each value with all of its digits, or nothing where it is missing."""
    if column.dtype.kind == "f":
        return ["" if np.isnan(v) else str(v).removesuffix(".0") for v in column.tolist()]
    return ["" if value is None else str(value) for value in column.tolist()]


def file_and_layer(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """FILE.gpkg:NAME is one layer of a file."""
    match = re.fullmatch(r"(.+\.gpkg):(.+)", str(source), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def read_layers(source: str | os.PathLike[str]) -> list[VectorLayer]:
    file, name = file_and_layer(source)
    require_geo("pyogrio", file)
    if not file.is_file():
        raise InputError(f"{file} does not exist; give a GeoPackage, Shapefile or GeoJSON file")
    is_json = file.suffix.lower() in (".geojson", ".json")
    layers = [_read_geojson(file)] if is_json else _read_with_gdal(file, name)
    for layer in layers:
        _check_coordinates(layer)
    return layers


def read_polygons(source: str | os.PathLike[str], option: str) -> VectorLayer:
    layers = read_layers(source)
    if len(layers) != 1:
        raise InputError(f"{option} takes one layer; name one of {', '.join(map(str, layers))}")
    if not (shapely.get_dimensions(layers[0].shapes) == 2).any():
        raise InputError(f"{option} needs polygons, and {layers[0]} has none")
    return layers[0]


def write_layer(path: Path, shapes: np.ndarray, columns: Columns, crs: Any, kind: str) -> None:
    """A GeoPackage with one layer of the file's name. `shapes` holds WKB."""
    from pyogrio.raw import write

    # GDAL reads meaning into a path's suffix and punctuation, so it gets a plain one.
    with TemporaryDirectory() as scratch, writing(path) as partial:
        with any_failure_as_os_error(path):
            write(
                plain := Path(scratch, "layer.gpkg"),
                shapes,
                list(map(np.ma.getdata, columns.values())),
                list(columns),
                field_mask=list(map(np.ma.getmaskarray, columns.values())),
                layer=path.stem,
                geometry_type=kind,
                crs=crs.to_wkt(),
                promote_to_multi=kind.startswith("Multi"),
                dataset_options={"VERSION": "1.2"},  # older GIS warn of a newer one
            )
        shutil.copyfile(plain, partial)


def _read_with_gdal(file: Path, only: str | None) -> list[VectorLayer]:
    import pyogrio
    from pyogrio.util import vsi_path

    with file.open("rb") as opened:
        signature = _SIGNATURES.get(file.suffix.lower())
        if not (signature and re.match(signature, opened.read(100), re.DOTALL)):
            raise InputError(f"{file} is no GeoPackage, Shapefile or GeoJSON; export it as one")
    if vsi_path(path := str(file.resolve())) != path:
        raise InputError(f"GDAL would take {path} for an address; leave out any ! ? # or ;")
    layers = []
    try:
        names = [name for name, kind in pyogrio.list_layers(path) if kind]  # not styles or tables
        if not names or only not in (None, *names):
            raise InputError(f"{file} has no layer {only or 'of shapes'}; it has {names}")
        for name in [only] if only else names:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of heights, measures and open rings
                about, _, wkb, values = pyogrio.raw.read(
                    path, name, force_2d=True, datetime_as_string=True
                )
            columns = dict(zip(about["fields"], values, strict=True))
            for field, kind in zip(about["fields"], about["dtypes"], strict=True):
                if kind.startswith("int") and columns[field].dtype.kind == "f":
                    columns[field] = _whole_numbers(path, name, field, np.isnan(columns[field]))
            stated = about["crs"] and "undefined" not in about["crs"][:40].lower()
            crs = crs_named(about["crs"]) if stated else None
            shapes = shapely.from_wkb(wkb, on_invalid="fix")
            layers.append(VectorLayer(file, name, shapes, columns, crs))
    except (RuntimeError, UnicodeError, ShapelyError) as error:
        parts = ". A Shapefile needs its .shx and .dbf beside it" * (file.suffix.lower() == ".shp")
        raise InputError(f"cannot read the layer {file}: {error}{parts}") from error
    return layers


def _whole_numbers(path: str, layer: str, field: str, empty: np.ndarray) -> np.ndarray:
    """pyogrio gives floats where a value is missing, and those round long ids."""
    from pyogrio.raw import read

    column = np.ma.array(np.zeros(len(empty), np.int64), mask=empty.copy())
    where = '"{}" IS NOT NULL'.format(field.replace('"', '""'))
    _, ids, _, (values,) = read(
        path, layer, columns=[field], where=where, read_geometry=False, return_fids=True
    )
    column[~empty] = values[ids.argsort()]
    return column


def _read_geojson(file: Path) -> VectorLayer:
    document = read_json(file)
    kind = document.get("type") if isinstance(document, dict) else None
    if kind not in ("Feature", "FeatureCollection"):
        raise InputError(f"{file} is not GeoJSON, with a FeatureCollection")
    shapes, rows = [], []
    try:
        for feature in document.get("features", [document]):
            geometry = feature["geometry"]
            own = shape(geometry) if geometry else None
            rows.append(dict(feature.get("properties") or {}))
            shapes.append(own)
    except (AttributeError, LookupError, TypeError, ValueError, ShapelyError) as error:
        raise InputError(f"{file}: feature {len(shapes) + 1} can't be read: {error!r}") from error
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    flat = shapely.force_2d(np.array(shapes, object))
    return VectorLayer(file, file.stem, flat, columns, _crs_of(file, document.get("crs")))


def _column(values: list[Any]) -> np.ndarray:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int} and all(abs(value or 0) < 2**63 for value in values):
        return np.ma.array([value or 0 for value in values], mask=[v is None for v in values])
    if float in kinds and kinds <= {int, float}:
        return np.array(values, float)
    return np.array([None if value is None else str(value) for value in values], object)


def _crs_of(file: Path, stated: Any) -> Any:
    """GeoJSON is in WGS 84, unless it names a CRS in the older way, as QGIS and GDAL do."""
    from rasterio import Env

    if not stated or "CRS84" in str(stated):
        return crs_named(WGS84)
    code = re.search(r"\b(EPSG|ESRI|IAU_2015)(?:[:/][\d.]*[:/]|:|', .*'code': )(\d+)", str(stated))
    if code:
        with Env(), suppress(ValueError):
            return crs_named(":".join(code.groups()))
    raise InputError(
        f"{file} names its CRS by no known EPSG code, but as {str(stated)[:100]}. Nothing is "
        "fetched; export it as a GeoPackage"
    )


def _check_coordinates(layer: VectorLayer) -> None:
    points = shapely.get_coordinates(layer.shapes)
    if not np.isfinite(points).all():
        raise InputError(f"{layer} has coordinates that are not finite")
    if layer.crs and layer.crs.is_geographic and (abs(points) > [360, 90]).any():
        raise InputError(
            f"{layer} spans {_span(shapely.total_bounds(layer.shapes))}, which can't be degrees "
            f"east and north in its CRS, {_named(layer.crs)}. Set the right CRS in a GIS and "
            "export it again; GeoJSON that names none counts as WGS 84"
        )


def _span(bounds: Any) -> str:
    return "x {0:.8g} to {2:.8g} and y {1:.8g} to {3:.8g}".format(*bounds)


def _named(crs: Any) -> str:
    return ":".join(crs.to_authority() or ()) or crs.to_wkt().split('"')[1]
