"""The intervals of an ablation are those of the textbook, and cover as often as they say."""

import json

import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from rsdet_reference import InputError, cli, compare_results, read_dataset
from rsdet_reference.ablation.statistics import JACKKNIFE, scores_of, summarise
from rsdet_reference.ablation.summary import as_latex, as_markdown
from rsdet_reference.evaluation.coco_metrics import coco_metrics
from rsdet_reference.evaluation.matching import compare
from tests.reference.datasets import write_json
from tests.reference.evaluation.test_coco_metrics import random_image


def runs_of(table):
    return [
        {"variant": f"v{row}", "seed": seed, "AP": score, "AP50": None, "APs": None}
        for row, scores in enumerate(table)
        for seed, score in enumerate(scores)
    ]


@pytest.mark.parametrize(("paired", "test"), [(False, ttest_ind), (True, ttest_rel)])
def test_two_rows_get_students_interval(paired, test):
    table = [[0.50, 0.52, 0.47, 0.49], [0.55, 0.61, 0.58, 0.56]]
    _, row, failed = rows = summarise([*runs_of(table), {"variant": "x", "error": "!"}], paired)
    expected = test(*table[::-1])
    assert row["AP_p"] == pytest.approx(expected.pvalue)
    ends = [row["AP_change"] + sign * row["AP_margin"] for sign in (-1, 1)]
    assert ends == pytest.approx(expected.confidence_interval())
    assert (row["AP_std"], failed["seeds"], failed["AP"]) == (
        pytest.approx(0.0265, abs=1e-4),
        0,
        None,
    )
    assert "| v1 | 4 | 57.5 | +8.0 |" in as_markdown(rows)


@pytest.mark.parametrize("paired", [False, True])
def test_rows_that_change_nothing_cover_zero_95_times_in_100(paired):
    random, each, every, with_images = np.random.default_rng(0), [], [], []
    for _ in range(500):
        table = random.normal(0.5, 0.004, (5, 3)) + paired * random.normal(0, 0.02, 3)
        rows = summarise(runs_of(table), paired)[1:]
        each += [abs(row["AP_change"]) < row["AP_margin"] for row in rows]
        every.append(all(abs(row["AP_change"]) < row["AP_margin_all_rows"] for row in rows))

        # Now each row also has its luck on each of ten images, in every seed.
        luck = random.normal(0, 0.03, (5, 10))
        runs = runs_of(table + luck.mean(axis=1, keepdims=True))
        for run, own in zip(runs, luck.repeat(3, axis=0), strict=True):
            run[JACKKNIFE] = run["AP"] - own.mean() + (own.sum() - own) / 9
        rows = summarise(runs, paired)[1:]
        with_images.append(all(abs(r["AP_change"]) < r["AP_margin_with_images"] for r in rows))
    assert np.mean(each) == pytest.approx(0.95, abs=0.02)
    assert 0.93 < np.mean(every) < 0.985
    assert 0.93 < np.mean(with_images) < 0.985


def test_leaving_images_out_equals_scoring_the_others():
    samples, found = zip(*map(random_image, [5, 9, 0, 12]), strict=True)
    expected = coco_metrics(compare(samples[:3], found[:3], 3)).summary["AP"]
    assert scores_of(compare(samples, found, 3))[JACKKNIFE][3] == pytest.approx(expected)


def test_a_name_stays_text_in_latex():
    rows = summarise([run | {"variant": r"a_b&\x{%}"} for run in runs_of([[0.5]])])
    assert r"a\_b\&\textbackslash{}x\{\%\} & 1 & 50.0 \\" in as_latex(rows, "95%")


def test_another_trainers_results_are_compared(coco, tmp_path, capsys):
    data = read_dataset(coco)
    perfect = [
        {"image_id": s.id, "category_id": data.class_ids[s.labels[0]], "score": 1, "bbox": box}
        for s in data.split("test")
        for box in [[*s.boxes[0, :2].tolist(), 24, 16]]
    ]
    files = [str(write_json(tmp_path / f"{n}.json", perfect[:n])) for n in (1, 2, 3, 4)]
    assert cli.run(["compare", str(coco), "--base", *files[:2], "--new", *files[2:], "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    # Of three classes, the first has two of the four objects.
    assert [run["AP"] for run in report["runs"]] == pytest.approx([1 / 6, 0.5, 5 / 6, 1], abs=0.01)
    assert report["variants"][1]["AP_margin_with_images"] > 0
    for change, cause in (({"image_id": 0}, "no test image"), ({"category_id": 0}, "3, 17, 90")):
        with pytest.raises(InputError, match=rf"odd\.json: result 1.*{cause}"):
            compare_results(coco, files, [write_json(tmp_path / "odd.json", [perfect[0] | change])])
