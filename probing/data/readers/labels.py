"""One spelling for a label, however a file writes it."""

import math
import re

from probing.data.textfile import TextFile, shown

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")


def label_text(text: str) -> str:
    """Without the spaces around it, or the `.0` that data frames add to whole numbers."""
    text = text.strip()
    whole = text.endswith("0") and _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def json_label(value: object, file: TextFile, line: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    if (is_number or isinstance(value, str)) and (label := label_text(str(value))):
        return label
    raise file.error(line, f"the label is {shown(value)}; give a name or a number")
