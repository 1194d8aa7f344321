"""GIS layers, whose features label every scene that they lie on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from rsdet_reference.boxes import ENOUGH
from rsdet_reference.config import ReadingOptions
from rsdet_reference.console import progress_bar
from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.class_column import class_column
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.layer_scenes import (
    Home,
    homes_of,
    refuse_names_of_places,
    refuse_other_dates,
    refuse_zones,
)
from rsdet_reference.data.formats.listing import users_files
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.errors import InputError
from rsdet_reference.files import is_our_picture
from rsdet_reference.geo.layers import (
    LAYER_SUFFIXES,
    VectorLayer,
    as_text,
    read_layers,
    read_polygons,
)
from rsdet_reference.geo.place import Place
from rsdet_reference.imagery.footprint import footprint_of
from rsdet_reference.imagery.header import read_header

AS_JSON = rb'"Feature(Collection)?"'


def find(tree: Tree) -> list[Path]:
    as_json = [f for f in tree.paths(".json") if starts_like(f, AS_JSON)]
    return users_files([*tree.paths(*LAYER_SUFFIXES), *as_json])


def read(path: Path, tree: Tree, files: Sequence[Path], options: ReadingOptions) -> Labels:
    labels = Labels(path, unit_is_certain=True)
    areas = read_polygons(source, "--areas") if (source := options.areas_layer) else None
    layers = [layer for file in files for layer in read_layers(file) if not _same(layer, areas)]
    scenes = _scenes(tree, labels)
    homes = homes_of(layers, scenes)
    names = _class_names(homes, options, labels)
    refuse_other_dates(homes, names)
    if not options.labels:
        refuse_zones(homes, next(iter(scenes.values())).crs)

    found: dict[Path, list[Annotation]] = {}
    with progress_bar(quiet=len(scenes) < 50) as bar:
        task = bar.add_task("Placing the features", total=sum(len(h.rows) for h in homes.values()))
        for layer in layers:
            unused = shapely.get_num_coordinates(layer.shapes) > 0
            labels.note("Left out features without a shape", str(layer), (~unused).sum())
            features, own = unused.sum(), homes[layer].rows
            found |= {scene: [] for scene in own if not features and scene not in found}
            for scene in own:
                for row, annotation in _objects(layer, scene, scenes[scene], names[layer], options):
                    found.setdefault(scene, []).append(annotation)
                    unused[row] = False
                bar.advance(task)
            if features and not own:
                raise layer.touches_no_scene(next(iter(scenes.values())))
            what = "Left out features that have no area on the data of any scene"
            labels.note(what, str(layer), unused.sum())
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


def _class_names(
    homes: Mapping[VectorLayer, Home], options: ReadingOptions, labels: Labels
) -> dict[VectorLayer, list[str]]:
    """Each feature's, from a column or else from its layer's name."""
    names = {layer: _in_a_column(layer, options, labels) for layer in homes}
    by_name = {layer: home for layer, home in homes.items() if not names[layer]}
    if not (options.class_field or options.class_name):
        refuse_names_of_places(by_name)
        _refuse_to_merge(by_name, options)
        for layer, home in by_name.items():
            labels.note("Took a layer's name as its class", f"{home.name} for {layer}")
    for layer, home in by_name.items():
        names[layer] = [options.class_name or home.name] * len(layer.shapes)
    return names


def _in_a_column(layer: VectorLayer, options: ReadingOptions, labels: Labels) -> list[str]:
    """Each feature's class, or none if no column has them."""
    texts = {name: [*map(str.strip, as_text(values))] for name, values in layer.columns.items()}
    if not (len(layer.shapes) and (field := class_column(layer, texts, options, spare=False))):
        return []
    values = texts[field]
    if not options.class_field:
        labels.note("Took the classes from a column", f"{field} of {layer}")
    # A feature that was added to a layer of one class can only be of that class.
    if len(known := set(values) - {""}) == 1:
        return [*known] * len(values)
    for row in np.flatnonzero(shapely.get_num_coordinates(layer.shapes)).tolist():
        if not values[row]:
            raise InputError(f"feature {row + 1} of {layer} has no class in {field}; fill it in")
    return values


def _refuse_to_merge(homes: Mapping[VectorLayer, Home], options: ReadingOptions) -> None:
    """A column may have one value in each tile's layer, and still tell classes apart."""
    by_name: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for layer, home in homes.items():
        for field, values in layer.columns.items():
            by_name[home.name][field] += as_text(values)
    for name, columns in by_name.items():
        class_column(f"the layers of {name}", columns, options, spare=False)


def _objects(
    layer: VectorLayer, scene: Path, place: Place, names: Sequence[str], options: ReadingOptions
) -> Iterator[tuple[int, Annotation]]:
    """Each object on a scene, cut to its data, with the row of its feature."""
    rows, shapes = layer.shapes_on(place)
    shapes, which = _pieces(shapes)
    if (flat := shapely.get_dimensions(shapes) < 2).any():
        if not (options.box_size and place.pixel_size):
            raise InputError(
                f"{layer} has points or lines; give the side of their boxes in metres as --box-size"
            )
        shapes[flat] = _widened(shapes[flat], options.box_size / np.array(place.pixel_size[::-1]))
    shapely.prepare(data := footprint_of(scene))
    whole, cut = shapely.area(shapes), ~shapely.covers(data, shapes)
    shapes[cut] = shapely.buffer(shapely.intersection(shapes[cut], data), 0)
    shown = shapely.area(shapes)
    kept = np.flatnonzero(shown > np.where(cut, 0.5, 0))  # a reprojected edge is not exact
    points, owners = shapely.get_coordinates(shapely.convex_hull(shapes[kept]), return_index=True)
    values, ends = points.round(3).ravel().tolist(), 2 * np.cumsum(np.bincount(owners))
    slivers = (shown < ENOUGH * whole)[kept].tolist()  # which may be found or missed
    for row, start, end, sliver in zip(rows[which[kept]], [0, *ends], ends, slivers, strict=False):
        yield row, Annotation.outlined(values[start:end], names[row]).difficult_if(sliver)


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
    widened = shapely.buffer(in_sides, 0.5, cap_style="square")
    return shapely.transform(widened, lambda xy: xy * sides)
