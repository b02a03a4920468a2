"""Runs the contests and writes their table."""

import argparse
import platform
import re
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import pandas as pd
import torch

from benchmarks import others
from benchmarks.explainers import explainer_contests
from benchmarks.subjects import subjects
from benchmarks.timing import convolution_peak, run_contest
from xaipaper.reporting.tables import write_csv
from xaipaper.runtime.devices import best_device, reduced_dtype
from xaipaper.studies.settings import runs_folder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data", type=Path, help="the folder that holds bricks/ and crack500/; by default images are generated"
)
parser.add_argument("--out", type=Path, default=runs_folder() / "benchmark.csv")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", default="", help="run the rows whose work or subject matches this pattern")
parser.add_argument("--full", action="store_true", help="the paper's model sizes at 640 px; takes hours on a CPU")
arguments = parser.parse_args()

peak, rows, device = convolution_peak(), [], best_device()
hardware = (
    torch.cuda.get_device_name()
    if device.type == "cuda"
    else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
)
packages = ", ".join(
    f"{name} {version(name)}" for name in ("torch", "captum", "lime", "grad-cam", "scipy", "scikit-image", "skan")
)
setting = f"{'real' if arguments.data else 'generated'} images; {hardware}; {reduced_dtype(device)} peak {peak / 1e9:.0f} GFLOP/s; {packages}"
contests = chain(
    [] if arguments.full else [others.guided_step(), others.gridding(), *others.measuring(arguments.data)],
    chain.from_iterable(map(explainer_contests, subjects(arguments.data, arguments.full))),
)
for contest in contests:
    if re.search(arguments.only, f"{contest.work} {contest.subject}"):
        rows.append(row := run_contest(contest, arguments.repeats, peak))
        print(
            f"{row['work']}, {row['subject']}: {row['speed_up']:.1f}x of {row['target']}x, agreement {row['agrees_with_peer']:.4f}",
            flush=True,
        )
        write_csv(pd.DataFrame(rows).round(4).assign(setting=setting), arguments.out)
