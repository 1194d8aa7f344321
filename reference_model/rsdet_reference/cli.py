"""The commands. Each turns its options into one call, and prints the result."""

import re
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import rsdet_reference as api
from rsdet_reference.config import (
    AblationOptions,
    DetectorOptions,
    Format,
    ReadingOptions,
    TrustOptions,
    check_sides,
)
from rsdet_reference.config.flags import ModelFlags, RunFlags
from rsdet_reference.config.groups import given
from rsdet_reference.console import say
from rsdet_reference.errors import InputError, TrainingError
from rsdet_reference.tables import (
    print_check,
    print_evaluation,
    print_export,
    print_info,
    print_legend,
)

# torch and oneDNN have no class for it.
_NO_MEMORY = "DefaultCPUAllocator|bad_alloc|annot allocate memory|could not create a primitive$"

app = App(
    name="rsdet",
    help="Train, score and run small-object detectors for aerial images.",
    version=lambda: version("rsdet-blocks"),
    default_parameter=Parameter(consume_multiple=True, negative_iterable=()),
    result_action="return_value",
)

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Loading = Annotated[DetectorOptions | None, Parameter(name="*")]
Model = Annotated[ModelFlags | None, Parameter(name="*")]
Reading = Annotated[ReadingOptions | None, Parameter(name="*", group="Dataset")]
Run = Annotated[RunFlags | None, Parameter(name="*")]
Study = Annotated[AblationOptions | None, Parameter(name="*", group="Ablation")]
Trust = Annotated[TrustOptions | None, Parameter(name="*")]


@app.command
def demo(
    *, out: Path | None = None, epochs: int = 4, scenes: int = 600, json: Flag = False
) -> None:
    """Train and score a small model on generated scenes, with no download.

    Parameters
    ----------
    out
        An empty folder; by default a new one under runs/.
    epochs
        Passes over the scenes.
    scenes
        How many scenes to train on.
    json
        Print the scores as JSON.
    """
    result = api.run_demo(out, epochs=epochs, scenes=scenes)
    (_print_json if json else print_evaluation)(result.evaluation.report())
    say(f"Detections on unseen scenes: {result.picture}\nWeights: {result.weights}")


@app.command
def info(
    model: str,
    *,
    classes: int = 10,
    size: int = 640,
    options: Model = None,
    json: Flag = False,
) -> None:
    """Show a model's parameters and GFLOPs, by part.

    Parameters
    ----------
    model
        aerial-detr, aerial-detr-light, orsso-detr, orsso-detr-small, orsso-detr-nano, rtdetr-r18,
        i-yolo-v5 or yolov5s.
    classes
        The number of classes.
    size
        The side of the image, in pixels.
    json
        Print the figures as JSON.
    """

    from rsdet_reference.config.run_options import run_options
    from rsdet_reference.models.info import default_backbone  # late, as --help needs no torch

    def figures(cost: Any) -> dict[str, Any]:
        return {"parameters": cost.parameters, "gmacs": cost.macs / 1e9, "gflops": cost.flops / 1e9}

    check_sides(size)
    changes = run_options(**_given(options)).model_changes
    cost = api.model_info(model, classes, size, **changes)
    report = {"model": model, "classes": classes, "size": size, **figures(cost)}
    report["parts"] = {name: figures(part) for name, part in cost.parts.items()}
    report["uncounted"] = cost.uncounted
    (_print_json if json else print_info)(report)
    if "backbone" not in changes and (swapped_in := default_backbone(model)):
        say(f"By default, train puts in another backbone. --backbone {swapped_in} counts that.")


@app.command
def check(
    data: Path,
    *,
    out: Path | None = None,
    format: Format | None = None,
    queries: int = 300,
    reading: Reading = None,
    json: Flag = False,
) -> int:
    """Show what a dataset holds and what is wrong with it, and draw some of its boxes.

    Parameters
    ----------
    data
        A dataset's folder, its one file of labels or data.yaml, or one labelled image or scene.
    out
        The folder for the contact sheet; by default a new one under runs/.
    format
        The labels' format; by default it is recognised from the files.
    queries
        List the images that have more objects than this.
    json
        Print the report as JSON, with every file that a problem concerns.
    """
    report = api.check_dataset(data, out, format=format, queries=queries, **_given(reading))
    (_print_json if json else print_check)(report)
    return 1 if report["unreadable"] else 0


@app.command
def download(dataset: Literal["nwpu"], *, out: Path | None = None, url: str | None = None) -> None:
    """Fetch a dataset, check it and unpack it.

    Parameters
    ----------
    dataset
        nwpu is NWPU VHR-10.
    out
        An empty folder; by default datasets/nwpu-vhr-10.
    url
        A mirror of the same archive.
    """
    say(f"The dataset is in {api.download(dataset, out, url=url)}")


@app.command
def train(
    data: Path,
    *,
    out: Path | None = None,
    config: Path | None = None,
    options: Run = None,
    resume: Flag = False,
    overwrite: Flag = False,
    stop_after: int | None = None,
) -> None:
    """Train a detector, and write OUT/model.safetensors.

    Parameters
    ----------
    data
        A dataset's folder, its one file of labels or data.yaml, or one labelled image or scene.
    out
        The run's folder; by default a new one under runs/.
    config
        A TOML file of options, such as an earlier run's run.toml. Flags win over it.
    resume
        Go on with the run in OUT from where it was last saved.
    overwrite
        Replace the run in OUT.
    stop_after
        Stop after this many more epochs, to resume later.
    """
    weights = api.train(
        data,
        out,
        config=config,
        resume=resume,
        overwrite=overwrite,
        stop_after=stop_after,
        **_given(options),
    )
    say(f"The weights are in {weights}")


@app.command(name="eval")
def evaluate(
    weights: Path,
    data: Path,
    *,
    split: str | None = None,
    threshold: float | None = None,
    plots: Path | None = None,
    errors: Path | None = None,
    dota: Path | None = None,
    format: Format | None = None,
    reading: Reading = None,
    loading: Loading = None,
    json: Flag = False,
) -> None:
    """Score a trained model on a dataset.

    Parameters
    ----------
    weights
        A model.safetensors, an exported file, or the run's folder.
    data
        A dataset's folder, its one file of labels or data.yaml, or one labelled image or scene.
    split
        train, val, test, or any list or folder of the dataset; by default test, or else val.
    threshold
        The lowest score that counts for precision, recall and miss rates; by default each class's.
    plots
        A folder for pictures of the precision-recall curves and the confusion matrix.
    errors
        A folder for hits, misses and false alarms: pictures, worst first, and a layer.
    dota
        A folder for the detections as DOTA's Task 1 files.
    format
        The labels' format; by default it is recognised from the files.
    json
        Print the scores as JSON, from 0 to 1.
    """
    from rsdet_reference.evaluation.error_views import refuse_used  # late, as --help needs no torch

    if errors:
        refuse_used(errors)
    detector = api.Detector.load(weights, **_given(loading))
    evaluation = api.evaluate(
        detector, data, split=split, threshold=threshold, format=format, **_given(reading)
    )
    (_print_json if json else print_evaluation)(evaluation.report())
    if dota:
        evaluation.save_dota(dota)
    if plots:
        evaluation.save_plots(plots)
        say(f"The plots are in {plots}")
    if errors:
        evaluation.save_errors(errors)
        say(f"The hits, misses and false alarms are in {errors}")
    if plots or errors:
        _print_legend(evaluation.dataset.class_names)


@app.command
def predict(
    weights: Path,
    source: list[Path],
    *,
    out: Path | None = None,
    threshold: float | None = None,
    zones: str | None = None,
    mosaic: bool | None = None,
    resume: Flag = False,
    overwrite: Flag = False,
    loading: Loading = None,
    json: Flag = False,
) -> int:
    """Find objects in images or scenes, and write them as JSON, CSV, map layers and pictures.

    Parameters
    ----------
    weights
        A model.safetensors, an exported file, or the run's folder.
    source
        Images, rasters and folders with all below them, or a COCO JSON file that lists them.
    out
        The folder for the results; by default a new one under runs/.
    threshold
        The lowest score to keep; by default the one that training chose for each class.
    zones
        A layer of polygons. Only their ground is scanned, and counts.csv has the objects in each.
    mosaic
        Whether scenes of the same ground show the same objects, as those of one date do.
    resume
        Keep the images and tiles that are done in OUT, and go on with the rest.
    overwrite
        Replace the predictions in OUT.
    json
        Also print predictions.json.
    """
    detector = api.Detector.load(weights, **_given(loading))
    result = api.predict_files(
        detector,
        source,
        out,
        threshold=threshold,
        zones=zones,
        mosaic=mosaic,
        overwrite=overwrite,
        resume=resume,
    )
    if json:
        with (result.out / "predictions.json").open() as report:
            sys.stdout.writelines(report)
        print()
    for failure in result.failures:
        say(f"rsdet: {failure}")
    _print_legend(detector.class_names)
    say(f"Images: {result.images}. Objects: {result.objects}. The results are in {result.out}")
    return 1 if result.failures else 0


@app.command
def export(
    weights: Path,
    *,
    format: Literal["onnx", "openvino"] | None = None,
    out: Path | None = None,
    int8: Flag = False,
    data: Path | None = None,
    data_format: Format | None = None,
    max_loss: float = 1.0,
    size: int | None = None,
    queries: int | None = None,
    reading: Reading = None,
    trusted: Trust = None,
    json: Flag = False,
) -> None:
    """Write a model for ONNX Runtime or OpenVINO, and check it against PyTorch.

    Parameters
    ----------
    weights
        A model.safetensors, or the run's folder.
    format
        By default that of OUT's suffix, or else onnx.
    out
        An .onnx or .xml file, or a folder; by default beside the weights.
    int8
        Quantize the convolutions. Needs --data.
    data
        The dataset whose training images calibrate int8, and check the result.
    data_format
        That dataset's format; by default it is recognised from the files.
    max_loss
        The most AP, in percentage points, that int8 may lose.
    size
        The side that images are fitted to; by default that of training.
    queries
        The most objects to find in one look at an image; by default that of training.
    json
        Print the path and the check's figures as JSON.
    """
    choices: dict[str, Any] = {
        "int8": int8,
        "data": data,
        "max_loss": max_loss,
        "size": size,
        "queries": queries,
    }
    report = api.export(
        weights, out, format=format, data_format=data_format, **_given(reading, trusted) | choices
    )
    (_print_json if json else print_export)(report)


@app.command
def ablate(
    data: Path,
    *,
    out: Path = Path("runs/ablation"),
    study: Study = None,
    config: Path | None = None,
    options: Run = None,
    json: Flag = False,
) -> int:
    """Train combinations of switches over several seeds, and compare them in one table.

    Parameters
    ----------
    data
        A dataset's folder, its one file of labels or data.yaml, or one labelled image or scene.
    out
        The ablation's folder. The same command goes on where it stopped.
    config
        A TOML file of options for every run. Flags win over it.
    json
        Print ablation.json in place of the table.
    """
    from rsdet_reference.ablation.summary import summary_text  # late, as --help needs no torch

    report = api.ablate(data, out, config=config, **_given(study, options))
    if json:
        _print_json(report)
    else:
        print(summary_text(report), end="")
    missing = [run for run in report["runs"] if "AP" not in run]
    failed = sum("error" in run for run in missing)
    if missing:
        say(f"{len(missing)} runs are not done, of which {failed} failed; repeat the command.")
    say(f"The table and its plot are in {out}")
    return 1 if failed else 0


@app.command
def compare(
    data: Path,
    *,
    base: list[Path],
    new: list[Path],
    split: Literal["train", "val", "test"] | None = None,
    format: Format | None = None,
    reading: Reading = None,
    json: Flag = False,
) -> None:
    """Compare two detectors from any trainer, by their COCO results over several seeds.

    Parameters
    ----------
    data
        A dataset's folder, or its one file of labels or data.yaml.
    base
        The baseline's results, as a JSON file for each seed.
    new
        Those of the detector to compare with it.
    split
        The images that they are for; by default test, or else val.
    format
        The labels' format; by default it is recognised from the files.
    json
        Print all the figures as JSON.
    """
    from rsdet_reference.ablation import summary  # late, as --help needs no torch

    report = api.compare_results(data, base, new, split=split, format=format, **_given(reading))
    if json:
        _print_json(report)
    else:
        print(f"{summary.as_markdown(report['variants'])}\n{summary.INTERVALS}")


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (CycloptsError, InputError, TrainingError, OSError) as error:
        say(f"rsdet: {error}")
        return 2 if isinstance(error, CycloptsError) else 1
    except (MemoryError, RuntimeError) as error:
        if type(error).__name__ == "OutOfMemoryError":  # by name, so that --help needs no torch
            say("rsdet: the GPU is out of memory; lower --batch or --size, or use --device cpu")
        elif isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)):
            say("rsdet: out of memory; lower --batch, --size, --tile or --workers")
        else:
            raise
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _given(*groups: Any) -> dict[str, Any]:
    return {name: value for group in groups if group for name, value in given(group).items()}


def _print_legend(class_names: Sequence[str]) -> None:
    from rsdet_reference.imagery.lettering import lettering_of  # late, as --help needs no torch

    print_legend(lettering_of(*class_names).legend)


def _print_json(report: dict[str, Any]) -> None:
    print(dumps(report, indent=2))
