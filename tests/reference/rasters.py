"""GeoTIFFs for tests."""

import rasterio
from rasterio.transform import Affine

UTM = {"crs": "EPSG:32617", "transform": Affine(0.5, 0, 404_000, 0, -0.5, 3_285_000)}


def open_for_writing(path, shape, dtype="uint8", **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = shape
    return rasterio.open(path, "w", "GTiff", width, height, count, dtype=dtype, **UTM | profile)


def write_raster(path, pixels, **profile):
    with open_for_writing(path, pixels.shape, pixels.dtype, **profile) as file:
        file.write(pixels)
    return path
