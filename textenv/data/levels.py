"""How people write a reading level."""

import math
import re

from textenv.errors import InputError

CEFR = {"a1": 1.0, "a2": 2.0, "b1": 3.0, "b2": 4.0, "c1": 5.0, "c2": 6.0}
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")


def parse_level(level: object, where: str) -> float:
    """A number, with a decimal point or comma, or a CEFR level from A1 = 1 to C2 = 6. An error begins with `where`."""
    text = str(level).strip().lower()
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise InputError(f"{where}: the comma in {text} could mark thousands or decimals. Use a point, or nothing.")
    try:
        value = CEFR.get(text) or float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where}: {level!r:.40} is not a level. Write a number, or one of A1 to C2.")
    return value
