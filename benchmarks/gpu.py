"""All GPU tests and benchmarks, offline, on synthetic data. It stops itself after 8 minutes.

python -m benchmarks.gpu
"""

import subprocess
import sys
import time

import torch

LIMIT = 470
PAPER = ("cnn5", "resnet20", "transformer")
STEPS = [
    ("pytest", "-q", "-m", "gpu"),
    ("benchmarks.speed", "--seconds=2", *PAPER),
    ("benchmarks.accuracy", "digits"),
    ("benchmarks.speed", "--seconds=2", "mlp", "mnist-cnn", "lstm", "resnet18", "depthwise"),
]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; `python -m benchmarks.speed` times the CPU")
    deadline, failed = time.monotonic() + LIMIT, False
    for step in STEPS:
        try:
            ran = subprocess.run([sys.executable, "-m", *step], timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            sys.exit(f"out of time in {' '.join(step)}; run what is left by itself")
        failed |= ran.returncode != 0
    sys.exit(failed)


if __name__ == "__main__":
    main()
