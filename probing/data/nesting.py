"""How deep lists and dicts go, found without recursion, which a deep value would exhaust."""

from typing import Any

_NESTING = (dict, list, tuple)


def is_deeper(value: Any, levels: int) -> bool:
    """Whether it has over so many levels, as one that holds itself has."""
    level = [value] if isinstance(value, _NESTING) else []
    for _ in range(levels):
        if not level:
            break
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        nested = (each for values in inside for each in values if isinstance(each, _NESTING))
        level = list({id(each): each for each in nested}.values())
    return bool(level)
