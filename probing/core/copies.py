"""What makes two texts copies of each other."""

import unicodedata


def folded(text: str) -> str:
    """The same for all texts that are equal apart from case, spaces and Unicode form."""
    caseless = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return "".join(caseless.split())
