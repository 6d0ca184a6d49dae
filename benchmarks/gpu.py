"""Runs the GPU tests and the step benchmark: `python -m benchmarks.gpu`."""

import subprocess
import sys

import torch

from benchmarks.steps import ROWS

if not torch.cuda.is_available():
    sys.exit("There is no CUDA device here.")
files = ["tests/training/test_graph.py", "tests/tasks/images/data/test_batches.py"]
tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", *files], check=False)
steps = [sys.executable, "-m", "benchmarks.steps", "--device", "cuda", "--rows", *ROWS]
sys.exit(subprocess.run(steps, check=False).returncode or tests.returncode)
