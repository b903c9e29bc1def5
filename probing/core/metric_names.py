"""The main metrics that a probing task may choose, by the labels that they suit."""

OF_CLASSES = ("accuracy", "f1", "balanced_accuracy")
OF_TWO_CLASSES = ("auroc", "average_precision", "recall_at_1pct_fpr")
OF_VALUES = ("pearson", "r2", "spearman")
