"""More bands and deeper pixels, from training to prediction."""

import numpy as np
import pytest
import rasterio
import torch
from rasterio.enums import ColorInterp
from safetensors.torch import load_file

from rsdet_reference import Detector, InputError, predict_files, train
from rsdet_reference.imagery import RGB, load_image, open_scene
from rsdet_reference.imagery.bands import fit_bands
from rsdet_reference.models.starting_weights import start_model
from tests.reference.datasets import ROWS, TINY, patch_of, png_file, write_text
from tests.reference.rasters import write_raster


def scene(count, dtype, box=(8, 8, 30, 30)):
    pixels = np.random.default_rng(box).uniform(290, 310, (count, 64, 96))
    pixels[-1, box[1] : box[3], box[0] : box[2]] = 3000
    return (pixels / 16 if dtype == "uint8" else pixels).astype(dtype)


def write_scenes(folder, count, dtype):
    for number in range(6):
        write_raster(folder / f"{number}.tif", scene(count, dtype, patch_of(number)))
        write_text(folder / f"{number}.xml", ROWS["voc"](*patch_of(number)))
    return folder


@pytest.fixture(scope="module")
def deep_weights(tmp_path_factory):
    data = write_scenes(tmp_path_factory.mktemp("deep"), 5, "uint16")
    return train(data, data / "run", **TINY, epochs=1, bands=(5, 2))


@pytest.mark.parametrize(
    ("count", "dtype", "options"),
    [(1, "uint16", {}), (4, "uint8", {"recipe": "paper"}), (6, "float32", {"model": "yolov5s"})],
)
def test_from_training_to_prediction(tmp_path, count, dtype, options):
    data = write_scenes(tmp_path / "data", count, dtype)
    detector = Detector.load(train(data, tmp_path / "run", **TINY | options, epochs=1))
    assert list(detector.card.bands.chosen) == list(range(1, count + 1))
    from_array = detector.predict(scene(count, dtype, patch_of(0)).transpose(1, 2, 0), 0)
    torch.testing.assert_close(vars(detector.predict(data / "0.tif", 0)), vars(from_array))
    report = predict_files(detector, data, tmp_path / "out", mosaic=False).report
    assert (len(report["images"]), report["failures"]) == (6, [])


def test_rare_bright_values_stay_apart_and_gaps_are_zero(tmp_path):
    pixels = scene(1, "float32", (0, 0, 0, 0))
    pixels[0, 30, 30:34] = 3000, 30_000, np.nan, -9999
    path = write_raster(tmp_path / "a.tif", pixels, nodata=-9999)
    image = load_image(path, fit_bands([path]))
    assert 0.4 < image[0, 0].mean() < 0.6
    bright, brighter, *gaps = image[0, 30, 30:34].tolist()
    assert (2 < bright < brighter - 1 < 10, gaps) == (True, [0, 0])


def test_a_16_bit_colour_png_keeps_its_depth(tmp_path):
    path = png_file(tmp_path / "a.png", 2, 1, [300] * 3 + [3000] * 3)
    assert fit_bands([path]).high == (3000,) * 3


def test_transparency_is_no_band_and_colours_are_put_in_order(real_data, tmp_path):
    assert fit_bands([real_data / "geotiff/RGBA.uint16.tif"]).chosen == (3, 2, 1)
    assert fit_bands([real_data / "geotiff/sample_geotiff.tif"]).channels == 3
    assert fit_bands([write_raster(tmp_path / "a.tif", np.full((4, 9, 9), 255, "uint8"))]) == RGB


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (scene(3, "uint16"), "has 3 bands of uint16, but the model reads images with 5 bands"),
        (scene(5, "float32"), "has 5 bands of float32, but .* of uint16"),
        (scene(5, "uint16") // 250, "has values from 1 to 12, but the model was trained on 290"),
    ],
)
def test_a_scene_that_does_not_fit_is_told_how(deep_weights, pixels, message):
    with pytest.raises(InputError, match=message):
        Detector.load(deep_weights).predict(torch.from_numpy(pixels))


def test_bands_can_be_named_in_a_scene_of_another_order(deep_weights):
    pixels = scene(5, "uint16")
    expected = Detector.load(deep_weights).predict(torch.from_numpy(pixels), 0)
    moved = torch.from_numpy(pixels[[1, 0, 4]])
    torch.testing.assert_close(
        vars(Detector.load(deep_weights, bands=[3, 1]).predict(moved, 0)), vars(expected)
    )
    with pytest.raises(InputError, match="from 1 to 3"):
        Detector.load(deep_weights, bands=[4, 1]).predict(moved)


def test_weights_from_rgb_spread_over_more_bands(weights):
    stem = start_model("orsso-detr-nano", str(weights), ["a"], in_channels=6).backbone.stem[0].conv
    rgb, x = load_file(weights)["backbone.stem.0.conv.weight"], torch.rand(1, 3, 8, 8)
    torch.testing.assert_close(stem(x.repeat(1, 2, 1, 1)), torch.conv2d(x, rgb, None, 2, 1))


def test_transparency_never_passes_for_a_fourth_band(tmp_path):
    blank = write_raster(tmp_path / "blank.tif", np.zeros((4, 9, 9), "uint8"))
    bands = fit_bands([blank, write_raster(tmp_path / "infrared.tif", scene(4, "uint8"))])
    assert bands.chosen == (1, 2, 3, 4)
    rgba = write_raster(tmp_path / "a.tif", np.full((4, 9, 9), 255, "uint8"))
    with open_scene(rgba) as opened, pytest.raises(InputError, match=r"band 4 .* is transparency"):
        bands.check_values(opened)


def test_images_with_and_without_transparency_train_together(tmp_path):
    rgba, rgb = (
        write_raster(tmp_path / f"{n}.tif", np.full((n, 9, 9), 255, "uint8")) for n in (4, 3)
    )
    assert fit_bands([rgba, rgb]) == fit_bands([rgb, rgba]) == RGB


def test_marked_colours_are_found_among_more_bands(tmp_path):
    pixels, marks = scene(4, "uint16"), np.array(["red", "green", "blue", "undefined"])
    for name, order in {"rgbn": [0, 1, 2, 3], "bgrn": [2, 1, 0, 3]}.items():
        with rasterio.open(write_raster(tmp_path / f"{name}.tif", pixels[order]), "r+") as file:
            file.colorinterp = [ColorInterp[mark] for mark in marks[order]]
    bands = fit_bands([tmp_path / "rgbn.tif"])
    assert torch.equal(*(load_image(tmp_path / f"{name}.tif", bands) for name in ("rgbn", "bgrn")))


def test_pixels_under_a_mask_do_not_set_the_range(tmp_path):
    pixels = scene(1, "uint16")
    pixels[..., 50:] = 0
    with rasterio.open(path := write_raster(tmp_path / "a.tif", pixels), "r+") as file:
        file.write_mask(pixels[0] > 0)
    assert fit_bands([path]).low == (290,)


def test_decibels_and_linear_power_do_not_pass_for_each_other():
    power = 300 * torch.rand(1, 64, 64) ** 4
    for scale in (1, 1e-3):
        pair = scale * power, 10 * (scale * power).log10()
        for trained, given in (pair, pair[::-1]) if scale < 1 else [pair]:
            with open_scene(given) as other, pytest.raises(InputError, match="decibels"):
                fit_bands([trained]).check_values(other)


def test_shares_do_not_pass_for_floats_up_to_255():
    pixels = torch.linspace(0, 1, 64 * 64).view(1, 64, 64)
    bands = fit_bands([255 * pixels])
    with open_scene(pixels) as shares, pytest.raises(InputError, match="from 0 to 1, but"):
        bands.check_values(shares)


@pytest.mark.parametrize(("divisor", "doubted"), [(1, False), (40, True)])
def test_a_dark_scene_is_predicted_with_a_question(
    deep_weights, tmp_path, capsys, divisor, doubted
):
    path = write_raster(tmp_path / "a.tif", scene(5, "uint16") // divisor)
    assert not predict_files(Detector.load(deep_weights), path, tmp_path).report["failures"]
    assert ("another unit" in capsys.readouterr().err) == doubted
