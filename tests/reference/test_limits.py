"""Input past a stated limit is refused before it takes memory."""

import subprocess
import sys

import pytest

from tests.reference.datasets import png_file, write_labelled, write_text
from tests.reference.rasters import open_for_writing

SCRIPT = """
import os, resource, sys
import rasterio
from rsdet_reference import InputError, read_dataset
from rsdet_reference.imagery import load_image
held = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (held + 200 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        (load_image if path.endswith((".png", ".tif")) else read_dataset)(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_under_a_memory_cap(tmp_path):
    def voc(name, text):
        write_labelled(tmp_path / name, "voc", ".", ".", [0])[0].write_text(text)
        return tmp_path / name

    def sparse(path, size):
        with path.open("ab") as file:
            file.truncate(size)
        return path

    with open_for_writing(tmp_path / "wide.tif", (3, 20_000, 20_000), tiled=True, sparse_ok=True):
        pass
    sparse(voc("long", "<annotation>") / "0.xml", 64 * 2**20 + 1)
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    cases = {
        png_file(tmp_path / "huge.png", 60_000, 60_000): "170,000,000 pixels",
        png_file(tmp_path / "over.png", 13_100, 13_100): "170,000,000 pixels",
        tmp_path / "wide.tif": "170,000,000 pixels",
        sparse(tmp_path / "long.json", 2**30 + 1): "larger than 1024 MiB",
        tmp_path / "long": "larger than 64 MiB",
        write_text(tmp_path / "deep.json", "[" * 10**7): "100 levels",
        write_text(tmp_path / "deep.yaml", "[" * 10**5): "100 levels",
        voc("deep", "<annotation>" + "<a>" * 10**7): "256",
        voc("entity", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'): "entity",
        write_text(tmp_path / "aliases.yaml", f"a0: &a0 x\n{aliases}names: *a30"): "`names`",
    }
    run = subprocess.run([sys.executable, "-c", SCRIPT, *cases], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for (path, reason), message in zip(cases.items(), run.stdout.splitlines(), strict=True):
        assert str(path) in message
        assert reason in message
