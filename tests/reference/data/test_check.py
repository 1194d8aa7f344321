import shutil

import numpy as np
from PIL import Image

from rsdet_reference import check_dataset
from rsdet_reference.tables import print_check
from tests.reference.datasets import write_labelled


def test_counts_problems_and_the_contact_sheet(tmp_path, capsys):
    files = write_labelled(tmp_path, "dota", "images", "labelTxt", range(5))
    tanks = "".join(f"{x} 0 40 0 40 40 {x} 40 [red]tank 0\n" for x in range(3))
    files[0].write_text(tanks + "1 1 5 1 5 5 1 5 ship 1")
    shutil.copy(tmp_path / "images/1.png", tmp_path / "images/2.png")
    (cut := tmp_path / "images/3.png").write_bytes(cut.read_bytes()[:100])
    report = check_dataset(tmp_path, tmp_path / "out", queries=2)

    assert [report[key] for key in ("images", "objects", "ignored", "unreadable")] == [5, 7, 1, 1]
    tanks, ships = report["classes"]
    assert (tanks["medium"], ships["small"], ships["train"] + ships["test"]) == (3, 4, 4)
    unusable, copies, crowded = (problem["names"] for problem in report["problems"])
    assert "3.png" in unusable[0]
    assert (copies, crowded) == (["images/1.png = images/2.png"], ["images/0.png"])
    sheet = np.asarray(Image.open(report["contact_sheet"])).astype(int)
    assert (np.ptp(sheet, axis=2) > 100).sum() > 200  # only the boxes have a colour
    print_check(report)
    assert "[red]tank" in capsys.readouterr().out
