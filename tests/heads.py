"""Every kind of head, as a task and its overrides, for the suites that all of them must pass."""

import torch

from probing.models.spans import SpanExtractor

REAL = "label_type=real"
HEADS = [
    ("edges-spr2", "classifier_span_pooling=attn"),
    ("edges-spr2", "edgeprobe_cnn_context=2, edgeprobe_symmetric=1, transformers_output_mode=mix"),
    ("edges-dpr", "classifier_span_pooling=x,y,x*y, span_classifier_loss_fn=softmax"),
    ("edges-dpr", "classifier_span_pooling=tests.heads.NextPiece"),
    ("edges-ner-ontonotes", "classifier_span_pooling=mean, classifier=log_reg, standardize=1"),
    ("edges-ner-ontonotes", "classifier_span_pooling=max, transformers_output_mode=cat"),
    ("edges-coref-ontonotes", f"{REAL}, exclude_labels=none, classifier=fancy_mlp"),
    ("se-probing-bigram-shift", "pool_type=first, classifier=log_reg"),
    ("se-probing-bigram-shift", "pool_type=max, transformers_output_mode=mix, d_proj=8"),
    ("se-probing-past-present", "pool_type=final, classifier=sigmoid_mlp"),
    ("se-probing-sentence-length", f"{REAL}, pool_type=mean"),
]


class NextPiece(SpanExtractor):
    """An outside extractor that reads beyond its span, as AllenNLP's bidirectional one does."""

    def forward(self, sequence_tensor, span_indices, sequence_mask=None, span_indices_mask=None):
        return torch.take_along_dim(sequence_tensor, span_indices[..., 1:] + 1, dim=1)

    def _extract(self, states, index):
        raise NotImplementedError
