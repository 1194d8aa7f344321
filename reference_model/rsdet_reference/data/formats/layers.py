"""GIS layers, whose features label every scene that they lie on."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import numpy as np
import shapely

from rsdet_reference.config import ReadingOptions
from rsdet_reference.console import progress_bar
from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.class_column import class_column
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import users_files
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.errors import InputError
from rsdet_reference.files import is_our_picture
from rsdet_reference.geo.layers import LAYER_SUFFIXES, VectorLayer, read_layers, read_polygons
from rsdet_reference.geo.place import Place, reprojected
from rsdet_reference.imagery.header import read_header
from rsdet_reference.text import folded

AS_JSON = rb'"Feature(Collection)?"'
_SLIVER = 0.3  # an object of which a scene shows less may be found or missed there


def find(tree: Tree) -> list[Path]:
    as_json = [f for f in tree.paths(".json") if starts_like(f, AS_JSON)]
    return users_files([*(f for suffix in LAYER_SUFFIXES for f in tree.paths(suffix)), *as_json])


def read(path: Path, tree: Tree, files: Sequence[Path], options: ReadingOptions) -> Labels:
    labels = Labels(path, unit_is_certain=True)
    areas = read_polygons(options.areas, "--areas") if options.areas else None
    layers = [layer for file in files for layer in read_layers(file) if not _same(layer, areas)]
    scenes = _scenes(tree, labels)
    homes = {layer: _home(layer, scenes if len(layers) > 1 else {}) for layer in layers}
    if not options.labels:
        _refuse_zones([layer for layer in layers if len(homes[layer][0]) != 1])
    names = {layer: _classes(layer, homes[layer][1], options, labels) for layer in layers}

    found: dict[Path, list[Annotation]] = {}
    with progress_bar(quiet=len(scenes) < 50) as bar:
        for layer in layers:
            unused = shapely.get_num_coordinates(layer.shapes) > 0
            for _ in range((~unused).sum()):
                labels.note("Left out features without a shape", str(layer))
            features, own = unused.sum(), homes[layer][0]
            found |= {scene: [] for scene in own if not features and scene not in found}
            for scene in bar.track(own or scenes, description=f"Placing {layer.name}"):
                for row, annotation in _objects(layer, scenes[scene], names[layer], options):
                    found.setdefault(scene, []).append(annotation)
                    unused[row] = False
            if features and unused.sum() == features:
                raise layer.touches_no_scene(scenes[next(iter(own or scenes))])
            for _ in range(unused.sum()):
                labels.note("Left out features that have no area on any scene", str(layer))
    for scene in scenes:
        if scene in found or areas:  # in a labelled area, no feature means no object
            labels.entries.append(Entry(scene, found.get(scene, []), tree.split_of(scene.parent)))
        else:
            labels.note("Left out scenes that no feature lies on", scene)
    return labels


def _same(layer: VectorLayer, other: VectorLayer | None) -> bool:
    return other is not None and layer.name == other.name and layer.file.samefile(other.file)


def _scenes(tree: Tree, labels: Labels) -> dict[Path, Place]:
    scenes = {}
    for image in (image for image in tree.paths("image") if not is_our_picture(image)):
        if place := read_header(image).place:
            scenes[image] = place
        else:
            labels.note("Left out images without a CRS and a geotransform", image)
    if not scenes:
        raise InputError(
            f"{labels.path} has no raster with a CRS and a geotransform, which a layer needs. "
            "Give the scenes as the dataset, and the layer as --labels"
        )
    return scenes


def _home(layer: VectorLayer, scenes: dict[Path, Place]) -> tuple[list[Path], str]:
    """A layer that is named after a scene, as in may_cars, labels no other date of that ground.

    Gives those scenes, and the rest of the name.
    """
    name = folded(layer.name)
    for end in reversed([match.start() for match in re.finditer(r"[\W_]|$", name)]):
        if own := [scene for scene in scenes if folded(scene.stem) == name[:end]]:
            beside = [scene for scene in own if scene.parent == layer.file.parent]
            return beside or own, name[end + 1 :] or "object"
    return [], layer.name


def _refuse_zones(layers: Sequence[VectorLayer]) -> None:
    """Parcels, labelled areas or a copy that lie among the labels must not become a class."""
    for outer, inner in permutations(layers, 2):
        centres = shapely.get_coordinates(shapely.centroid(inner.shapes[:1000]))
        if outer.crs and inner.crs:
            centres = reprojected(centres, inner.crs, outer.crs)
        with suppress(shapely.errors.GEOSException):  # from invalid polygons
            inside, _ = shapely.STRtree(outer.shapes).query(shapely.points(centres), "intersects")
            if 4 * len(set(inside)) > len(centres):
                raise InputError(
                    f"many features of {inner} lie in those of {outer}. Name the layers of objects "
                    "with --labels, and one of labelled areas with --areas"
                )


def _classes(layer: VectorLayer, name: str, options: ReadingOptions, labels: Labels) -> list[str]:
    if not (column := class_column(layer, options.class_field)):
        labels.note("Took a layer's name as its class", f"{name} for {layer}")
        return [name] * len(layer.shapes)
    field, values = column
    if not options.class_field:
        labels.note("Took the classes from a column", f"{field} of {layer}")
    # A feature that was added to a layer of one class can only be of that class.
    if len(known := set(values) - {""}) == 1:
        return [*known] * len(values)
    for row in np.flatnonzero(shapely.get_num_coordinates(layer.shapes)).tolist():
        if not values[row]:
            raise InputError(f"feature {row + 1} of {layer} has no class in {field}; fill it in")
    return values


def _objects(
    layer: VectorLayer, place: Place, names: Sequence[str], options: ReadingOptions
) -> Iterator[tuple[int, Annotation]]:
    """Each object on a scene, cut to it, with the row of its feature."""
    rows, shapes = layer.shapes_on(place)
    shapes, which = _pieces(shapes)
    if (flat := shapely.get_dimensions(shapes) < 2).any():
        if not (options.box_size and place.pixel_size):
            raise InputError(
                f"{layer} has points or lines; give the side of their boxes in metres as --box-size"
            )
        shapes[flat] = _widened(shapes[flat], options.box_size / np.array(place.pixel_size[::-1]))
    frame, whole = shapely.box(0, 0, place.width, place.height), shapely.area(shapes)
    bounds = shapely.bounds(shapes)
    cut = ((bounds < 0) | (bounds > frame.bounds[2:] * 2)).any(axis=1)
    shapes[cut] = shapely.buffer(shapely.intersection(shapes[cut], frame), 0)
    shown = shapely.area(shapes)
    kept = np.flatnonzero(shown > np.where(cut, 0.5, 0))  # a reprojected edge is not exact
    points, owners = shapely.get_coordinates(shapely.convex_hull(shapes[kept]), return_index=True)
    values, ends = points.round(3).ravel().tolist(), 2 * np.cumsum(np.bincount(owners))
    slivers = (shown < _SLIVER * whole)[kept].tolist()
    for row, start, end, sliver in zip(rows[which[kept]], [0, *ends], ends, slivers, strict=False):
        yield (
            row,
            Annotation.outlined(values[start:end], names[row], "difficult" if sliver else None),
        )


def _pieces(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each part of a feature is an object, and parts that touch are one. Also gives its feature."""
    pieces, which = shapely.get_parts(shapes, return_index=True)
    several = np.flatnonzero(shapely.get_num_geometries(shapes) > 1)
    if len(several):
        single = ~np.isin(which, several)
        # Rounding closes the seam of an object that the antimeridian cuts.
        valid = shapely.make_valid(shapely.transform(shapes[several], lambda xy: xy.round(3)))
        joined = [shapely.union_all(shapely.get_parts(own)) for own in valid]
        parts, theirs = shapely.get_parts(joined, return_index=True)
        pieces, which = np.r_[pieces[single], parts], np.r_[which[single], several[theirs]]
    broken = ~shapely.is_valid(pieces)  # such as a polygon that crosses itself
    hulls = shapely.convex_hull(pieces[broken])
    pieces[broken] = np.where(shapely.area(hulls) > 0, hulls, shapely.Polygon())
    kept = ~shapely.is_empty(pieces)
    return pieces[kept], which[kept]


def _widened(shapes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Points become boxes with these sides in pixels, and lines strips of that width."""
    in_sides = shapely.transform(shapes, lambda xy: xy / sides)
    return shapely.transform(
        shapely.buffer(in_sides, 0.5, cap_style="square"), lambda xy: xy * sides
    )
