"""What earlier releases pickled, as `pickles/write.py` made it with each of them."""

import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from torch.testing import assert_close

from rsdet_blocks import fuse

STORED = {
    f"{file.stem}: {name}": entry
    for file in sorted(Path(__file__).with_name("pickles").glob("*.xz"))
    for name, entry in pickle.loads(lzma.decompress(file.read_bytes())).items()
}


@pytest.mark.parametrize("name", STORED)
def test_it_gives_its_old_outputs(name):
    stored, x, expected = STORED[name]
    loaded = pickle.loads(stored)
    for version in (loaded, fuse(loaded), pickle.loads(pickle.dumps(loaded))):
        assert_close([*version(x)], expected, rtol=1e-3, atol=1e-3)  # fp32, through many layers


def test_a_class_that_has_gone_is_found_before_anything_is_imported():
    code = "import pickle; print(pickle.loads(b'crsdet_blocks.fast.dyt\\nFastDyT\\n.').__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "DyT"


@pytest.mark.parametrize("release", ["30cbad3", "ac52496"])
def test_a_fused_block_keeps_the_default_layout(release):
    stored, x, _ = STORED[f"{release}: blocks, fused"]
    assert pickle.loads(stored)[1:](x).is_contiguous()


@pytest.mark.parametrize("release", ["30cbad3", "ac52496"])
def test_the_choice_of_kernels_is_kept(release):
    chosen, plain = (
        pickle.loads(STORED[f"{release}: blocks, {form}"][0]) for form in ("with kernels", "fused")
    )
    kinds = [type(part).__name__ for part in chosen if getattr(part, "uses_kernel", False)]
    assert kinds == ["FCM", "EUCB", "DyT2d", "EUCB", "DyT"]
    assert not any(getattr(part, "uses_kernel", False) for part in plain)
