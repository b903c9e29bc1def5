"""Record the inputs, weights and outputs of AllenNLP 2.10.1's span extractors, as a test fixture.

AllenNLP needs an old torch, so this runs in an environment of its own:

    micromamba create -y -p ./allennlp-env -c conda-forge python=3.10 pip \\
        "pytorch=1.12.*=cpu*" "torchvision=0.13.*=cpu*" "numpy<2"
    ./allennlp-env/bin/pip install --prefer-binary \\
        allennlp==2.10.1 "typing-extensions<4.6" "numpy<2"
    ./allennlp-env/bin/python scripts/record_allennlp_spans.py tests/fixtures/allennlp_spans.json
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from allennlp.modules import span_extractors
from allennlp.version import VERSION

DIM = 4
COMBINATIONS = ("x,y", "y,x", "x", "x,y,x*y,x+y,x-y,x/y", "y*x,y+x,y-x,y/x")


def rounded(tensor: torch.Tensor) -> Any:
    return tensor.detach().double().round(decimals=7).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description="Record AllenNLP's span extractors.")
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output

    torch.manual_seed(0)
    states = torch.randn(2, 8, DIM).round(decimals=3).requires_grad_()
    sequence_mask = torch.arange(8) < torch.tensor([[8], [5]])
    # The second row has a span that runs into its padding, and a masked one.
    spans = torch.tensor(
        [[[0, 0], [0, 7], [2, 4], [3, 6], [7, 7]], [[1, 2], [4, 4], [0, 0], [3, 6], [0, 3]]]
    )
    span_mask = torch.tensor([[True] * 5, [True, True, False, True, True]])

    extractors = {
        "attn": span_extractors.SelfAttentiveSpanExtractor(DIM),
        "max": span_extractors.MaxPoolingSpanExtractor(DIM),
    } | {terms: span_extractors.EndpointSpanExtractor(DIM, terms) for terms in COMBINATIONS}
    cases = {}
    for pooling, extractor in extractors.items():
        vectors = extractor(states, spans, sequence_mask, span_mask)
        (gradient,) = torch.autograd.grad(vectors.tanh().sum(), states)
        cases[pooling] = {
            "weights": {name: rounded(value) for name, value in extractor.state_dict().items()},
            "output": rounded(vectors),
            "gradient_of_sum_of_tanh": rounded(gradient),
        }
    record = {
        "made_with": f"allennlp {VERSION}, torch {torch.__version__}",
        "sequence_tensor": rounded(states),
        "span_indices": spans.tolist(),
        "sequence_mask": sequence_mask.tolist(),
        "span_indices_mask": span_mask.tolist(),
        "cases": cases,
    }
    output.write_text(json.dumps(record) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
