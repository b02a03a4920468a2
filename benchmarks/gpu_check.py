"""Runs the CUDA tests and the benchmark within eight minutes, and writes what happened to a JSON file."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import pandas as pd
import torch

BUDGET = 460  # seconds, which leaves time to start and to write


def check(out: Path, budget: float = BUDGET) -> bool:
    """Whether both parts passed. One that is stopped by the budget fails, and keeps the rows that it finished."""
    deadline = monotonic() + budget
    report = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "torch": torch.__version__,
    }
    with TemporaryDirectory() as scratch:
        table = Path(scratch, "benchmark.csv")
        parts = {
            "tests": ["pytest", "-q", "tests/test_devices.py", "tests/test_paper_profile.py"],
            "benchmark": ["benchmarks", "--repeats", "1", "--only", "U-Net|SegFormer|DeepLab", "--out", str(table)],
        }
        for name, words in parts.items():
            start = monotonic()
            try:
                done = subprocess.run(
                    [sys.executable, "-m", *words], capture_output=True, text=True, timeout=deadline - start
                )
                status, output = "failed" if done.returncode else "passed", done.stdout[-3000:] + done.stderr[-1000:]
            except subprocess.TimeoutExpired:
                status, output = "out of time", ""
            report[name] = {"status": status, "seconds": round(monotonic() - start), "output": output}
        report["rows"] = json.loads(pd.read_csv(table).to_json(orient="records")) if table.exists() else []
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(report, indent=1) + "\n")
    return all(report[name]["status"] == "passed" for name in parts)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA GPU.")
    passed = check(Path(sys.argv[1]))
    print(f"{'Passed' if passed else 'Failed'}: see {sys.argv[1]}")
    sys.exit(not passed)
