"""The main metrics that a probing task may choose, by the labels that they suit."""

OF_CLASSES = ("accuracy", "f1", "micro_f1", "balanced_accuracy")
OF_A_POSITIVE_CLASS = ("average_precision", "recall_at_1pct_fpr")
"""These change if the two classes change places. AUROC doesn't."""
OF_TWO_CLASSES = ("auroc", *OF_A_POSITIVE_CLASS)
OF_VALUES = ("pearson", "r2", "spearman")
STAND_INS = {"recall_at_1pct_fpr": "auroc"}
"""What chooses among probes where the main metric is undefined for all of them."""
