"""Vector layers for tests, and scenes of bright squares for them to label."""

import json

import numpy as np
import pyogrio
import shapely
from rasterio.transform import Affine
from rasterio.warp import transform_geom
from shapely.geometry import mapping, shape

from tests.reference.rasters import UTM, write_raster


def on_the_map(shapes, crs=UTM["crs"]):
    """From the pixels of a raster that has the tests' usual corner."""
    moved = shapely.transform(shapes, lambda xy: xy * [0.5, -0.5] + [404_000, 3_285_000])
    if crs == UTM["crs"]:
        return list(moved)
    return [shape(transform_geom(UTM["crs"], crs, own)) for own in moved]


def write_layer(path, shapes, crs=UTM["crs"], layer=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = [
        np.array(own, None if isinstance(own[0], int) else object) for own in columns.values()
    ]
    wkb, options = shapely.to_wkb(shapes), {"layer": layer, "geometry_type": "Unknown", "crs": crs}
    pyogrio.raw.write(path, wkb, values, list(columns), **options)
    return path


def write_geojson(path, shapes, **members):
    features = [{"type": "Feature", "geometry": own and mapping(own)} for own in shapes]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def read_layer(path):
    about, _, wkb, values = pyogrio.raw.read(path)
    columns = {name: own.tolist() for name, own in zip(about["fields"], values, strict=True)}
    return about["crs"], shapely.from_wkb(wkb), columns


def write_scene(path, boxes=(), left=0, width=200, height=200, shades=None):
    """The ground from `left` on. It is dark and uneven, and the boxes are bright."""
    ground = np.random.default_rng(0).integers(1, 30, (3, height, left + width), np.uint8)
    for index, (x1, y1, x2, y2) in enumerate(np.array(boxes, int).reshape(-1, 4)):
        ground[:, y1:y2, x1:x2] = 255 if shades is None else shades[index]
    moved = Affine(0.5, 0, 404_000 + left / 2, 0, -0.5, 3_285_000)
    return write_raster(path, ground[:, :, left:], transform=moved)


def as_shapes(boxes, crs=UTM["crs"]):
    return on_the_map(shapely.box(*np.transpose(boxes)), crs)
