"""Rasters of several pages, and those that name other files."""

import socket

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.vrt import WarpedVRT

from rsdet_reference import InputError
from rsdet_reference.imagery import open_scene
from rsdet_reference.imagery.drawing import preview
from tests.reference.datasets import write_text
from tests.reference.rasters import write_raster

PIXELS = np.random.default_rng(0).integers(256, size=(6, 40, 50), dtype=np.uint8)


def read(path):
    with open_scene(path) as scene:
        scene.mask(scene.whole)
        preview(scene, 10)
        return scene.read(scene.whole)


def vrt(source, side=40):
    return (
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">'
        f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand></VRTDataset>'
    )


def source(name):
    name = f'<SourceFilename relativeToVRT="1">{name}</SourceFilename>'
    return f"<SimpleSource>{name}<SourceBand>1</SourceBand></SimpleSource>"


def test_pages_are_bands_unless_they_differ(tmp_path):
    first, *others = map(Image.fromarray, PIXELS)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert np.array_equal(read(tmp_path / "a.tif"), PIXELS)
    first.save(tmp_path / "a.tif", save_all=True, append_images=[first.convert("RGB")])
    with pytest.raises(InputError, match="has 2 pages"):
        read(tmp_path / "a.tif")


def test_overviews_are_no_pages_and_local_mosaics_and_warps_are_read(tmp_path):
    with rasterio.open(write_raster(tmp_path / "a.tif", PIXELS), "r+") as file:
        file.build_overviews([2])
    assert np.array_equal(read(tmp_path / "a.tif"), PIXELS)
    write_text(tmp_path / "inner.vrt", vrt(source("a.tif")))
    outer = write_text(tmp_path / "outer.vrt", vrt(source("inner.vrt")))
    assert np.array_equal(read(outer), PIXELS[:1, :, :40])
    with rasterio.open(tmp_path / "a.tif") as file, WarpedVRT(file) as warped:
        rasterio.shutil.copy(warped, tmp_path / "warp.vrt", driver="VRT")
    assert np.array_equal(read(tmp_path / "warp.vrt"), PIXELS)


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
@pytest.mark.parametrize("way", ["a.tif", "a.vrt", "nested", "a.tif.ovr", "a.tif.msk", "attribute"])
def test_no_file_makes_gdal_fetch_anything(tmp_path, monkeypatch, way, prefix):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"{prefix}http://127.0.0.1:{server.getsockname()[1]}/b.tif"
        path, remote = write_raster(tmp_path / "a.tif", PIXELS[:1]), vrt(source(address))
        if way == "nested":
            write_text(tmp_path / "inner.tif", remote)
            path = write_text(tmp_path / "a.vrt", vrt(source("inner.tif")))
        elif way == "attribute":
            text = vrt(f'<SimpleSource SourceFilename="{address}"/>{source("a.tif")}')
            path = write_text(tmp_path / "a.vrt", text)
        else:
            write_text(tmp_path / way, remote)
            path = tmp_path / way[:5]
        with pytest.raises(InputError, match=path.name):
            read(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_empty_or_endless_mosaic_is_refused(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS)
    for inside, message in {"": "names no source", source("a.tif"): "which is the limit"}.items():
        with (
            pytest.raises(InputError, match=message),
            open_scene(write_text(tmp_path / "a.vrt", vrt(inside, 10**6))),
        ):
            pass
