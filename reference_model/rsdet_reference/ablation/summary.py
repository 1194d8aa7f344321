"""An ablation's rows as tables for people, for programs and for a paper, and as a forest plot."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from rsdet_reference.ablation.statistics import Row, contrast, p_value
from rsdet_reference.config.recipe import LENGTHS
from rsdet_reference.files import save_figure, writing

_MARGINS = {
    "AP_margin": "seeds",
    "AP_margin_all_rows": "all rows",
    "AP_margin_with_images": "images",
}
INTERVALS = (
    "After each change come three 95% margins: for the choice of seeds, the same for all rows at "
    "once, and for all rows with the choice of images too."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
}


def as_markdown(rows: Sequence[Row]) -> str:
    header, *body = _cells(rows)
    lines = [header, ["---"] * len(header), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: Sequence[Row], caption: str) -> str:
    def text(plain: str) -> str:
        return re.sub(r"[\\~^<>|±–&%$#_{}]", lambda own: _LATEX.get(own[0], "\\" + own[0]), plain)

    header, *body = (" & ".join(map(text, line)) + r" \\" for line in _cells(rows))
    table = [
        rf"\begin{{tabular}}{{l{'r' * header.count(' & ')}}}",
        r"\toprule",
        header,
        r"\midrule",
    ]
    opening = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering"]
    closing = [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*opening, rf"\caption{{{text(caption)}}}", *table, *body, *closing])


def summary_text(report: Row) -> str:
    return f"{as_markdown(report['variants'])}{_against_ours(report)}\n{_caption(report)}\n"


def save_summary(folder: Path, report: Row) -> None:
    rows = report["variants"]
    for name, text in (("md", summary_text(report)), ("tex", as_latex(rows, _caption(report)))):
        with writing(folder / f"ablation.{name}") as partial:
            partial.write_text(text, encoding="utf-8")
    with (
        writing(folder / "ablation.csv") as partial,
        partial.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def save_plots(folder: Path, rows: Sequence[Row]) -> None:
    def column(name: str, scale: float = 1) -> list[float]:
        return [math.nan if row.get(name) is None else scale * row[name] for row in rows]

    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        figure = Figure(figsize=(8, 1.4 + 0.32 * len(rows)), layout="constrained")
        effect, time = figure.subplots(1, 2, sharey=True, width_ratios=(5, 2))
        places, changes = range(len(rows)), [0, *column("AP_change", 100)[1:]]
        effect.axvline(0, color="grey", linewidth=1)
        for name, width, label in (
            ("AP_margin_with_images", 1, "all rows, over seeds and images"),
            ("AP_margin", 3, "each row, over seeds"),
        ):
            effect.errorbar(
                changes, places, None, column(name, 100), "ok", elinewidth=width, label=label
            )
        effect.set_yticks(places, [row["variant"] for row in rows])
        effect.set(xlabel="change in AP, with 95% intervals", ylim=(len(rows) - 0.5, -0.5))
        time.errorbar(column("latency_ms"), places, None, column("latency_iqr_ms", 0.5), "ok")
        time.set(xlabel="ms, with\nthe middle half")
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        save_figure(figure, folder / "ablation.png", dpi=130)
        with writing(folder / "ablation.pdf") as partial:
            figure.savefig(partial, format="pdf", metadata={"CreationDate": None})


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header and the rows, without the columns that are empty."""

    def column(name: str, form: str, scale: float = 100) -> list[str]:
        cells = ("–" if row.get(name) is None else form.format(scale * row[name]) for row in rows)
        return ["+0.0" if cell == "-0.0" else cell for cell in cells]

    columns = {
        "Row": [row["variant"] for row in rows],
        "Seeds": column("seeds", "{}", 1),
        "AP50": column("AP50", "{:.1f}"),
        "AP": column("AP", "{:.1f}"),
        "Change": column("AP_change", "{:+.1f}"),
        **{f"± {heading}": column(name, "{:.1f}") for name, heading in _MARGINS.items()},
        "Parameters": column("parameters", "{:,}", 1),
        "ms": column("latency_ms", "{:.1f}", 1),
    }
    filled = ([name, *own] for name, own in columns.items() if {*own} != {"–"})
    return list(map(list, zip(*filled, strict=True)))


def _against_ours(report: Row) -> str:
    """The table tests each row against the baseline. A user's block also meets ours."""
    names, lines = (
        {frozenset(row["variant"].split("+")): row["variant"] for row in report["variants"]},
        [],
    )
    for name in (name for name in names.values() if "=" in name):
        ours = names.get(frozenset(name.partition("=")[0].split("+")), name)
        change, *rest = contrast(report["runs"], "AP", name, ours, paired=True)
        if change is not None:
            test = f", p = {p:.2g}" if (p := p_value(change, *rest)) else ""  # type: ignore[arg-type]
            lines.append(f"\n{name} against {ours}: {100 * change:+.1f} AP{test}.\n")
    return "".join(lines)


def _caption(report: Row) -> str:
    own = report["settings"]
    length = " or ".join(f"{own[name]:g} {name}" for name in LENGTHS if own[name])
    has_backbones = any("backbone=" in row["variant"] for row in report["variants"])
    sentences = [
        f"{own['model']} with the {own['recipe_name']} recipe, {length} at {own['size']} px, from "
        f"the starting weights {own['init']}"
        + ", or those of a row's own backbone" * (own["init"] != "none" and has_backbones)
        + ".",
        "Each row then went on from its seed's model for a fifth as long, so the table shows what "
        "helps when it is added to a trained model." * own["branch"],
        f"Scored on the {own['split']} images, in percent"
        + f", averaged over {own['views']} flipped and turned views" * (own["views"] > 1)
        + ".",
        "They also chose each run's epoch." * (own["split"] == "val" and own["weights"] == "best"),
        INTERVALS,
    ]
    return " ".join(filter(None, sentences))
