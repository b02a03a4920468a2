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
parser.add_argument("--data", type=Path, help="the folder that holds bricks/ and crack500/; else images are generated")
parser.add_argument("--out", type=Path, default=runs_folder() / "benchmark.csv")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", default="", help="run the rows whose work or subject matches this pattern")
parser.add_argument("--full", action="store_true", help="the whole evaluation of SegFormer-B2 at 640 px, once")
parser.add_argument("--no-bf16", action="store_true", help="act as on a CPU without bfloat16")
arguments = parser.parse_args()

if arguments.no_bf16:
    torch.cpu._is_avx512_bf16_supported = lambda: False
peak, rows, device = convolution_peak(), [], best_device()
cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
packages = ("torch", "captum", "lime", "grad-cam", "scipy", "scikit-image", "skan")
setting = [
    f"{'real' if arguments.data else 'generated'} images",
    torch.cuda.get_device_name() if device.type == "cuda" else cpu,
    f"{reduced_dtype(device)} peak {peak / 1e9:.0f} GFLOP/s",
    ", ".join(f"{name} {version(name)}" for name in packages),
]
contests = chain.from_iterable(map(explainer_contests, subjects(arguments.data, arguments.full)))
if not arguments.full:
    contests = chain([others.guided_step(), others.gridding(), *others.measuring(arguments.data)], contests)
for contest in contests:
    if re.search("Whole" if arguments.full else arguments.only, f"{contest.work} {contest.subject}"):
        brief = arguments.full and device.type == "cpu"
        rows.append(row := run_contest(contest, 1 if arguments.full else arguments.repeats, peak, brief))
        print(
            "{work}, {subject}: {speed_up:.1f}x of {target}x, agreement {agrees_with_peer:.4f}".format(**row),
            flush=True,
        )
        write_csv(pd.DataFrame(rows).round(4).assign(setting="; ".join(setting)), arguments.out)
