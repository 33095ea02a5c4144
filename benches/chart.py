"""Draws the load tool's --json results as an SVG bar chart of the ratio to the best peer.

The chart has no background, and its colours stand out against both white and near-black.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

TEXT_COLOR = "#777c84"
BETTER_COLOR = "#2f81d6"
WORSE_COLOR = "#cf6a1d"


@dataclass(frozen=True)
class Bar:
    broker: str
    label: str
    ratio: float


def read_bars(path: Path) -> list[Bar]:
    """A bar for each workload that the first broker finished every time, and a peer at all."""
    report = json.loads(path.read_text(encoding="utf-8"))
    suffix = "" if report["transport"] == "tcp" else f" ({report['transport']})"
    bars = []
    for row in report["rows"]:
        first, label = row["results"][0], row["workload"] + suffix
        if first["failures"] or (row["ratio"] or 0) <= 0:
            print(f"{path}: left out {label}, which failed or has no peer", file=sys.stderr)
        else:
            bars.append(Bar(first["broker"], label, row["ratio"]))
    return bars


def draw_chart(bars: list[Bar]) -> Figure:
    """Bars start at 1 on a log scale, so that half as good is as long as twice as good."""
    matplotlib.rc("text", color=TEXT_COLOR)
    matplotlib.rc("axes", labelcolor=TEXT_COLOR, edgecolor=TEXT_COLOR)
    matplotlib.rc("xtick", color=TEXT_COLOR)
    matplotlib.rc("ytick", color=TEXT_COLOR)
    # With a fixed salt, the same results give the same file.
    matplotlib.rc("svg", hashsalt="weirmq")

    figure = Figure(figsize=(7.5, 0.8 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    ratios = [bar.ratio for bar in bars]
    container = axes.barh(
        range(len(bars)),
        [ratio - 1 for ratio in ratios],
        left=1,
        height=0.68,
        color=[BETTER_COLOR if ratio >= 1 else WORSE_COLOR for ratio in ratios],
        tick_label=[bar.label for bar in bars],
    )
    labels = [f"{ratio:.{1 if ratio >= 2 else 2}f}x" for ratio in ratios]
    axes.bar_label(container, labels, padding=4)
    axes.axvline(1, color=TEXT_COLOR, linewidth=1)

    axes.set_xscale("log")
    axes.set_xlim(min(1, *ratios) / 1.5, max(2, *ratios) * 1.5)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.set_xlabel(f"{bars[0].broker} against the best peer; above 1x it is ahead")
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files written by --json")
    parser.add_argument("-o", "--output", required=True, type=Path, help="the SVG file to write")
    arguments = parser.parse_args()

    bars = []
    for path in arguments.results:
        try:
            bars += read_bars(path)
        except OSError as error:
            parser.error(str(error))
        except (ValueError, LookupError, TypeError) as error:
            parser.error(f"{path} was not written by the load tool's --json: {error!r}")
    if not bars:
        parser.error("no workload has a ratio; run the load tool with two brokers or more")

    try:
        draw_chart(bars).savefig(arguments.output, transparent=True, metadata={"Date": None})
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
