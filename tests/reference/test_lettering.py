import numpy as np
import pytest
import torch
from fontTools.ttLib import TTFont

from rsdet_reference import Detections
from rsdet_reference.imagery import lettering
from rsdet_reference.inference import draw_detections

NAMES = ("Öl", "飞机", "油罐")


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(lettering, "findSystemFonts", lambda: fonts)
    lettering.lettering_of.cache_clear()
    yield (fonts := [])
    lettering.lettering_of.cache_clear()


def drawn(label):
    found = Detections(torch.tensor([[20.0, 60, 60, 90]]), torch.ones(1), torch.tensor([label]))
    return np.asarray(draw_detections(np.zeros((100, 100, 3), np.uint8), found, NAMES)).any(axis=2)


def test_without_a_font_names_become_numbers_with_a_legend(installed):
    assert lettering.lettering_of(*NAMES)[1:] == (["Öl", "#2", "#3"], {"#2": "飞机", "#3": "油罐"})
    assert (drawn(1) != drawn(2)).any()
    assert drawn(0)[:30].any()


def test_an_installed_font_that_has_the_letters_is_used(installed, tmp_path):
    font = TTFont(lettering._OWN_FONT)
    for table in (table for table in font["cmap"].tables if table.isUnicode()):
        table.cmap |= dict(zip(map(ord, "飞机油罐"), "ABCD", strict=True))
    font.save(tmp_path / "wide.ttf")
    (tmp_path / "broken.ttf").write_text("no font")
    installed += [str(tmp_path / "broken.ttf"), str(tmp_path / "wide.ttf")]
    assert lettering.lettering_of(*NAMES) == (str(tmp_path / "wide.ttf"), NAMES, {})
    assert (drawn(1) != drawn(2)).any()
