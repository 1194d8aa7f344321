"""The examples in the docs and the docstrings run as they are written."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rsdet_blocks
from rsdet_reference import cli, training
from rsdet_reference.data.formats.nwpu import CLASS_NAMES
from rsdet_reference.training.settings import Settings
from tests.reference.datasets import TINY, coco_document, write_json, write_nwpu, write_yolo
from tests.reference.layers import as_shapes, write_layer, write_scene
from tests.reference.rasters import write_raster

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ULTRALYTICS = ROOT / "docs/integrations/ultralytics.md"
EXPORT = ROOT / "docs/export.md"  # tested with the exports
SLOW = ("ablate", "demo", "download", "export")  # only parsed, as they have their own tests
MODULES = [module.name for module in pkgutil.walk_packages(rsdet_blocks.__path__, "rsdet_blocks.")]


@pytest.fixture(scope="session")
def one_run(tmp_path_factory):
    data = write_nwpu(tmp_path_factory.mktemp("docs") / "nwpu")
    return training.train(data, data.parent / "run", **TINY, epochs=1).parent


@pytest.fixture
def small_world(tmp_path, monkeypatch, one_run):
    """A stand-in for the dataset. Training checks its options, and then copies one tiny run."""
    monkeypatch.chdir(tmp_path)
    write_nwpu(tmp_path / "datasets/nwpu-vhr-10")
    write_yolo(tmp_path / "datasets/yolo")
    for name in ("ships", "ssdd"):
        write_nwpu(tmp_path / "datasets" / name)
    for first, split in enumerate(("train", "val", "test")):  # as the real one has
        folder = tmp_path / "datasets/aerial-airport" / split
        document = coco_document(folder, range(first, 18, 3))
        for category, name in zip(document["categories"], CLASS_NAMES, strict=False):
            category["name"] = name
        write_json(folder / "_annotations.coco.json", document)
    (tmp_path / "scenes").mkdir(exist_ok=True)
    write_raster(tmp_path / "scenes/harbour.tif", np.full((3, 64, 96), 200, np.uint8))
    boxes, names = [[10, 10, 30, 30], [50, 20, 70, 40]], {"class": ["airplane"] * 2}
    write_scene(tmp_path / "datasets/town/scene.tif", boxes, width=96, height=64)
    for layer in ("datasets/town/building.geojson", "corrected.gpkg"):
        write_layer(tmp_path / layer, as_shapes(boxes), **names)
    write_layer(tmp_path / "districts.gpkg", as_shapes([[0, 0, 80, 50]]))

    def copy_a_run(job, _):
        settings = None if job.resume else Settings.from_options(job.options)
        assert settings.read(job.data) if settings else Path(job.out).exists()
        out = shutil.copytree(one_run, job.out or "runs/train", dirs_exist_ok=True)
        return Path(out, "model.safetensors")

    monkeypatch.setattr(training.run._Job, "run", copy_a_run)


def code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_ultralytics_guide(small_world, yolo_class):
    """In its own process, since the host's trainer changes torch's global settings."""
    code = "\n".join(code for language, code in code_blocks(ULTRALYTICS) if language == "python")
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(Path().rglob("*.onnx"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p not in (ULTRALYTICS, EXPORT)], ids=lambda page: page.stem
)
def test_examples(page, small_world):
    namespace = {}
    for language, code in code_blocks(page):
        if language == "python":
            exec(code, namespace)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "rsdet" and arguments[0] in SLOW:
                cli.app.parse_args(arguments, exit_on_error=False)
            elif program == "rsdet":
                assert cli.run(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_docstrings():
    names = [*MODULES, "rsdet_reference.models.presets"]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)
