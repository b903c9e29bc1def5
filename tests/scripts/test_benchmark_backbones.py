import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

SCRIPT = Path(__file__).parents[2] / "scripts/benchmark_backbones.py"
VOCABULARY, WIDTH = 200_000, 32
WEIGHTS_MIB = VOCABULARY * WIDTH * 4 / 2**20


def benchmark(folder, options, launcher=()):
    config = {
        "model_type": "bert",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [*launcher, sys.executable, SCRIPT, folder, "--output", folder / "rows.csv"]
    command += f"--random-weights --device cpu --warmup 1 --steps 1 --lengths 8 {options}".split()
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    status = subprocess.run(command, env=environment, check=False).returncode
    lines = (folder / "rows.csv").read_text().splitlines()
    assert lines[0].startswith("model,batch_size,sequence_length,latency,memory,")
    return status, list(csv.DictReader(lines))


def test_running_out_of_memory_is_a_row_and_the_next_workload_is_measured(tmp_path):
    # The large batch's embeddings alone take 4 GB.
    options = "--modes training --precisions fp16 --batch-sizes 4000000 2 --memory-limit 3000"
    status, (large, small) = benchmark(tmp_path, options)
    assert status == 0
    assert (large["status"], large["latency"], large["memory"]) == ("out_of_memory", "", "")
    assert (small["status"], small["batch_size"], small["sequence_length"]) == ("ok", "2", "8")
    assert float(small["latency"]) > 0
    # Weights, gradients and AdamW's two moments, but nothing left from the large batch.
    assert 4 * WEIGHTS_MIB < float(small["memory"]) - float(small["baseline"]) < 16 * WEIGHTS_MIB


def test_a_killed_workload_is_a_row(tmp_path):
    # After a second of processor time, the kernel sends the worker SIGKILL.
    launcher = ["sh", "-c", 'ulimit -t 1 && exec "$@"', "sh"]
    status, rows = benchmark(
        tmp_path, "--modes inference --batch-sizes 1 --steps 9999999", launcher
    )
    assert (status, [row["status"] for row in rows]) == (0, ["killed"])


def test_another_failure_is_not_taken_for_lack_of_memory(tmp_path):
    status, (row,) = benchmark(tmp_path, "--modes inference --batch-sizes 1 --device nonesuch")
    assert (status, row["status"]) == (1, "error")
    assert "nonesuch" in row["detail"]
