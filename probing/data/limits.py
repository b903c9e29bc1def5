"""Bounds on input, far above real use, so that a wrong or damaged file is refused quickly."""

MAX_LINE = 16 * 2**20
"""Characters in a line, or in a JSON record; and bytes in a row of Parquet."""
MAX_NESTING = 500
"""Levels of brackets in a tree or a JSON record."""
MAX_CHAT_NESTING = 100
"""Levels of lists and objects in a chat, or in its tools, which a template walks by recursion."""
MAX_WORDS = 100_000
"""Words in a sentence."""
MAX_MENTIONS = 1_000
"""Coreference mentions in a sentence, each pair of which is a target."""
MAX_EXPANSION = 200
"""How many times its compressed size a file may grow to. Text grows 3 to 20 times."""
FREE_EXPANSION = 16 * 2**20
"""The decompressed size below which `MAX_EXPANSION` does not apply."""
MAX_DOWNLOAD = 2**30
"""Bytes in a downloaded file."""
MAX_DOCUMENT = 2**30
"""Bytes of text in a file that is one JSON value, as SQuAD's are."""
MAX_WIDTH = 2**16
"""Units in a layer of a probe, or of a model made from scratch."""
MAX_COUNT = 2**10
"""Layers or heads of a model made from scratch, beams, or pieces on each side of a projection."""
MAX_POSITIONS = 2**20
"""Positions of a model made from scratch."""
MAX_FOLDS = 100
"""Of cross-validation."""
