"""Showing the text so far."""

import textwrap

import numpy as np

from textenv.errors import require

RENDER_MODES = ["ansi", "human", "rgb_array"]


def checked_render_mode(mode: str | None) -> str | None:
    require(mode is None or mode in RENDER_MODES, f"render_mode is one of {RENDER_MODES}, not {mode!r}.")
    return mode


def render(text: str, mode: str | None) -> str | np.ndarray | None:
    """`ansi` returns the text, `human` prints it, and `rgb_array` draws its last lines, for video recorders."""
    if mode == "human":
        print(text)
    if mode == "rgb_array":
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (640, 128), "white")
        ImageDraw.Draw(image).text((8, 8), "\n".join(textwrap.wrap(text, 70)[-5:]), "black", font_size=16)
        return np.array(image)
    return text if mode == "ansi" else None
