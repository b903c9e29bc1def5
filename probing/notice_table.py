"""Every notice that a user can be given, by name.

A notice states a fact beside a right number, and never asks for a key. Where a key is needed to get
the right number, choose a right default or raise `UserError`. What changes no number is a line in
the log, `logger.info`.

    self.notify(Notice.PAIRS_CUT(count=3, split="val", limit=128))
"""

from enum import Enum, unique


@unique
class Notice(Enum):
    """Each value is a wording, with `str.format`'s fields. Call a member to fill them in."""

    def __call__(self, **values: object) -> str:
        return self.value.format(**values)

    # Configs and commands
    BLOCK_WINS = (
        "{key} is {value}: in a config of jiant's, a task's block wins over the override of "
        "{override}"
    )
    FROZEN_PRETRAINING = (
        "transfer_paradigm is frozen, so pretraining trains heads and not the encoder"
    )

    # Data files

    # Overlap and selection

    # Models and texts
    OWN_CODE = (
        "{source} names code of its own in auto_map ({classes}), which is never run here: it is "
        "read as transformers' {stock}, which may compute something else"
    )
    WEIGHTS_DROPPED = (
        "input_module has weights that transformers' {stock} has no place for, and runs without: "
        "{names}"
    )
    UNFINGERPRINTED = (
        "the model runs code that can't be fingerprinted ({code}), so it shares no stored "
        "vectors, probes or signature with any other run"
    )
    WEIGHTS_IN_BF16 = "the model's weights are in bf16, as fp32 doesn't fit"
    TEXTS_CUT = (
        "{count} of {total} texts in {split} are cut to {limit} pieces, keeping their {kept}"
    )
    UNKNOWN_PIECES = (
        "{count:,} of the {total:,} {unit} in {split} ({share:.1%}) are unknown to the tokenizer, "
        "so the model can't tell them apart"
    )
    SPELT_SPECIAL_TOKEN = "{place} has the special token {token}, which is read as plain text"
    DATED_TEMPLATE = "the chat template asks for today's date, and is told {date:%Y-%m-%d}"
    READ_AS_THE_SOURCE = "{source}'s probes read its texts by their own {keys}"

    # Solvers

    # Analyses and erasure
    WHOLLY_ERASED = (
        "at layer {layers} the concept takes every direction in which the training vectors vary, "
        "so no control can differ from it, and its use isn't tested there"
    )
    HALF_PRECISION_SCORES = "the language model's scores are those in {dtype}, as fp32 doesn't fit"

    # Labels
    HIDDEN_TEST_LABELS = (
        "every label in test is {label}, which training never has, so the test set counts as "
        "unlabelled, and is not scored"
    )
    UNSEEN_LABELS = (
        "{count} gold labels in {split} never occur in training, and count as misses: {labels}"
    )
    ONE_LABEL = (
        "every target in {split} has {labels}, so its scores can't tell a probe from a constant "
        "answer"
    )
    UNTESTED_LABELS = "no target in {split} has {labels}, which its scores therefore don't test"

    # Scores and their uncertainty
    FEW_NEGATIVES = (
        "{split} has no recall_at_1pct_fpr, which takes at least {least} negatives for each probe "
        "that is scored{choice}"
    )
    FEW_RECORDS = (
        "{split} has only {count} independent record(s), too few to tell how its scores vary, so "
        "they have no {lacking}"
    )
    ONE_CLASS = "every target in {split} has the same class, so its scores have no interval or p"
    SMALL_CLASS = (
        "{split} has under {least} {side} targets, on which {metric} is too high on average, so it "
        "has no interval or p"
    )
    SOME_WITHOUT_INTERVAL = (
        "some scores on {split} rest on too few of its records to have an interval"
    )
    UNDEFINED_SHARE = (
        "{metric} is undefined on {split}, which lacks a class or has nothing to score"
    )
    CONSTANT_LABELS = "{metric} is undefined on {split}, as its labels are constant"
    CONSTANT_PREDICTIONS = (
        "{metric} is undefined on {split} where the predictions are constant: {names}"
    )

    # Shaping
    PAIRS_CUT = "{count} pairs in {split} are cut to {limit} pieces"
    BLANK_TEST_TRANSLATIONS = "the test set's translations are all blank, so it is not scored"
    OTHER_PREFIX = "source_prefix is {prefix!r}, but the model was trained with {learnt!r}"
    BLEU_OF_PHRASES = (
        "the references have no spaces between words, and the tokenizer that was asked for, "
        "{tokenizer}, adds none, so BLEU counts whole phrases"
    )
    QUESTIONS_CUT = "{count} questions in {split} are cut to max_question_len, or to half a window"
    ANSWERS_IN_NO_WINDOW = (
        "{count} answers in {split} lie whole in no window, so they can't be found"
    )
    NO_TEST_ANSWERS = "the test set has no answers, so it is not scored"
    F1_OF_PHRASES = (
        "the contexts have no spaces between words, and words were asked for, so an answer's F1 "
        "counts whole phrases"
    )
    INSTANCES_UNKNOWN = "{count} instances in {split} have no known piece, and are left out"
    SCORED_TEXT_LEFT_OUT = (
        "{count:,} of the {total:,} {unit} in {split} hold text of {later}, so they don't {use}"
    )
    SCORED_TEXT_KEPT = (
        "{count:,} of the {total:,} {unit} in {split} hold text of {later}, and are used all the "
        "same, as `overlap` is `keep`"
    )
    TWO_MODELS = (
        "its scores are from {model}, and other tasks' from another model, so the run has no "
        "averages"
    )
