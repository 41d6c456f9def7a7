"""What the experiments share: their command line, their figures' frame, and how results are written."""

import argparse
import tempfile
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

FIGURES = Path(__file__).resolve().parent.parent / "figures"


def options(description, folder=""):
    """`quick` says whether to use small sizes, and `out` is the folder to write to."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="use small sizes, and leave figures/ alone")
    parser.add_argument(
        "--out", type=Path, help="where to write (default: figures/, or with --quick a temporary folder)"
    )
    found = parser.parse_args()
    found.out = found.out or (Path(tempfile.mkdtemp(prefix="bayesapprox-")) if found.quick else FIGURES / folder)
    return found


def panels(rows=1, columns=1, size=(11, 4.8), **shared):
    """A figure that needs no display, and its axes."""
    figure = Figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08, w_pad=0.06)
    return figure, figure.subplots(rows, columns, **shared)


def legend_below(figure, columns=6, omit=()):
    """Replace the panels' legends with one beneath them, which holds each label once.

    A label is left out if it contains one of the strings in `omit`.
    """
    entries = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        if own := ax.get_legend():
            handles, labels = own.legend_handles, [text.get_text() for text in own.get_texts()]
            own.remove()
        entries |= {
            label.replace("-\n", "-").replace("\n", " "): handle for label, handle in zip(labels, handles, strict=True)
        }
    entries = {label: handle for label, handle in entries.items() if not any(part in label for part in omit)}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, handlelength=3)


def listed(names):
    """Names as a sentence lists them: a, b and c."""
    *most, last = list(names) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def save(options, name, figure, table, finding=None):
    """Write `name`.png, titled with the `finding`, and the DataFrame behind it as `name`.csv."""
    if finding:
        lines = [textwrap.fill(line, int(9 * figure.get_figwidth())) for line in finding.splitlines()]
        figure.suptitle("\n".join(lines), fontsize=13, fontweight="bold")
        print(finding)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / f"{name}.png", dpi=110, metadata={"Software": None})
    # Seconds differ from run to run, and everything else follows from the seeds.
    table.drop(columns="seconds", errors="ignore").to_csv(options.out / f"{name}.csv", index=False, float_format="%.5g")
    print(f"Wrote {name}.png and {name}.csv to {options.out}")


def save_table(options, name, table):
    """Print a benchmark's DataFrame, and write it as `name`.csv."""
    print(table.to_string(index=False, float_format="{:.4g}".format))
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / f"{name}.csv", index=False, float_format="%.4g")
