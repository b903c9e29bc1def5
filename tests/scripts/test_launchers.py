import subprocess
import sys

from tests.processes import ROOT, arguments, environment


def test_compare_devices(defaults):
    settings = defaults | {
        "target_tasks": "edges-spr2",
        "transfer_paradigm": "finetune",
        "lr": 0.003,
    }
    command = [sys.executable, ROOT / "scripts/compare_devices.py", "2", *arguments(settings)]
    variables = environment(CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "2 processes, cpu" in done.stdout
    assert "The runs agree to within 0.002" in done.stdout


def test_the_loop_goes_on_past_a_task_that_fails(defaults):
    command = [
        ROOT / "scripts/loop_tasks.sh",
        *arguments(defaults)[1::2],
        "edges-nope",
        "edges-dpr",
    ]
    done = subprocess.run(
        command, env=environment(PYTHON=sys.executable), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "failed: edges-nope")
    assert (defaults["project_dir"] / "my-experiment/edges-dpr/results.json").exists()
