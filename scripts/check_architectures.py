"""Compare our numbers with transformers' own, for every text architecture that it has.

    python scripts/check_architectures.py [--only vectors|decoders] [--jobs N] [MODEL_TYPE ...]

Each architecture is built small with random weights, and saved. Its vectors, in a padded batch and
in the store, must be those that transformers gives each text alone, at every layer. A decoder's
pair scores, erasure at every layer and steering must be those of a plain script with hooks.
The exit status is 0 if every one was built, and none is wrong.
"""

import argparse
import gc
import logging
import multiprocessing
import sys
import tempfile
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers as hf
from decoder_check import judge_decoder
from encoder_check import NOT_BUILT, RIGHT, WRONG, judge_encoder
from small_models import decoder_architectures, text_architectures

from probing.encoder.library import one_line

CHECKS = {
    "vectors": (judge_encoder, text_architectures),
    "decoders": (judge_decoder, decoder_architectures),
}


def judge(case: tuple[str, str]) -> tuple[str, str, float]:
    """For a model type and a check: the verdict, its details, and the seconds that it took."""
    model_type, check = case
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        try:
            verdict, details = CHECKS[check][0](model_type, folder)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            verdict, details = WRONG, f"{type(error).__name__} at {place}: {one_line(error)}"
    return verdict, details, time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE", help="default: all")
    parser.add_argument("--only", choices=CHECKS, help="default: both checks")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the work")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    hf.utils.logging.disable_progress_bar()
    torch.set_num_threads(1)
    checks = [arguments.only] if arguments.only else CHECKS
    cases = [(name, check) for check in checks for name in CHECKS[check][1](arguments.types)]
    if unknown := sorted({*arguments.types} - {name for name, _ in cases}):
        parser.error(f"these checks have no architecture {unknown[0]}")
    gc.freeze()  # or collections over transformers' many objects take much of the time

    verdicts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    judged: Iterator[tuple[str, str, float]] = map(judge, cases)
    if arguments.jobs > 1:
        judged = multiprocessing.get_context("fork").Pool(arguments.jobs).imap(judge, cases)
    total = 0.0
    for (name, check), (verdict, details, seconds) in zip(cases, judged, strict=True):
        verdicts[check][verdict].append(name)
        total += seconds
        line = f"{name:28} {check:8} {seconds:4.1f} s  {verdict:10} {details[:260]}"
        print(line.rstrip(), flush=True)
    for check, by_verdict in verdicts.items():
        print(f"\n{check}: {sum(map(len, by_verdict.values()))} architectures")
        for verdict, names in sorted(by_verdict.items()):
            print(f"{len(names):4} {verdict}", *([] if verdict == RIGHT else names))
    print(f"\ntransformers {hf.__version__}, {total:.0f} s of CPU")
    return int(any(WRONG in each or NOT_BUILT in each for each in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
