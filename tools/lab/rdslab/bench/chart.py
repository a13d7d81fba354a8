# SPDX-License-Identifier: GPL-2.0
"""An SVG chart of each subject against the C module, on a logarithmic axis."""

import math
from itertools import groupby
from xml.etree import ElementTree

from .plan import C_TO_RUST, RUST, RUST_TCP, RUST_TO_C, SIW, TCP, VERBS
from .results import Result

_COLOURS = {
    RUST.name: "#d55e00",
    SIW.name: "#e69f00",
    RUST_TO_C.name: "#cc79a7",
    C_TO_RUST.name: "#009e73",
    VERBS.name: "#0072b2",
    RUST_TCP.name: "#56b4e9",
    TCP.name: "#999999",
}
_WIDTH, _LEFT, _RIGHT, _TOP = 860, 340, 790, 56
_LINE, _GAP = 15, 8


def draw(results: list[Result]) -> str:
    bars = [(r, r.versus_c) for r in results if r.versus_c and r.subject in _COLOURS]
    doublings = [0, 1, *(math.log2(ratio) for _, ratio in bars)]
    low, high = math.floor(min(doublings)), math.ceil(max(doublings))
    height = _TOP + _LINE * len(bars) + _GAP * (len({result.row for result, _ in bars}) + 1)

    def x_of(ratio: float) -> int:
        return round(_LEFT + (math.log2(ratio) - low) / (high - low) * (_RIGHT - _LEFT))

    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
    _set(svg, width=_WIDTH, height=height, font_family="sans-serif", font_size=11)
    _add(svg, "rect", width=_WIDTH, height=height, fill="white")
    title = "Times better than the C module (medians; further right is better)"
    _add(svg, "text", title, x=10, y=22, font_size=14)
    for ratio in (2.0**power for power in range(low, high + 1)):
        x, stroke = x_of(ratio), "black" if ratio == 1 else "#dddddd"
        _add(svg, "line", x1=x, x2=x, y1=_TOP - 4, y2=height - _GAP, stroke=stroke)
        _add(svg, "text", f"{ratio:g}x", x=x, y=_TOP - 10, text_anchor="middle")

    y = _TOP
    for label, group in groupby(bars, lambda bar: f"{bar[0].work} ({bar[0].clock})"):
        _add(svg, "text", label, x=10, y=y + 10, font_weight="bold")
        for result, ratio in group:
            start, end = sorted((x_of(1), x_of(ratio)))
            _add(svg, "text", result.subject, x=_LEFT - 8, y=y + 10, text_anchor="end")
            colour = _COLOURS[result.subject]
            _add(svg, "rect", x=start, y=y, width=end - start, height=_LINE - 3, fill=colour)
            _add(svg, "text", f"{ratio:.2f}x", x=end + 4, y=y + 10)
            y += _LINE
        y += _GAP
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> None:
    element = ElementTree.SubElement(parent, tag)
    element.text = text
    _set(element, **attributes)


def _set(element: ElementTree.Element, **attributes: object) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), str(value))
