"""Times each command from a shell, at a usual size and at ten times that: python -m benchmarks.scaling OUT.csv"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from PIL import Image

from xaipaper.data.cracks import generate_crack
from xaipaper.fracture.grids import Window
from xaipaper.fracture.nodemaps import write_nodemap
from xaipaper.fracture.simulator import Experiment, Specimen
from xaipaper.runtime.files import asset

# A small process starts the command, because a child's peak memory begins at its parent's.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
rows = []


def run(label: str, *words: object) -> None:
    start = perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", LAUNCHER, "xaipaper", *map(str, words)]))
    rows.append(
        {"command": words[0], "input": label, "seconds": round(perf_counter() - start, 2), "peak_mb": kilobytes // 1000}
    )
    print(rows[-1], flush=True)


def copies(source: Path, count: int, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for number in range(count):
        os.link(source, folder / f"stage_{number}{source.suffix}")
    return folder


with TemporaryDirectory() as name:
    root, crack, small = Path(name), generate_crack(10**6, 1000, "complex"), generate_crack(10**6, 96)
    out = ["--out", root / "out"]
    run("", "--help")
    for pixels, repeats in [(12, (3, 4)), (120, (10, 12))]:
        Image.fromarray(np.tile(crack.photo, (*repeats, 1))).save(root / "photo.jpg", quality=90)
        Image.fromarray(np.tile(crack.mask, repeats)).save(root / "mask.png")
        run(f"photo of {pixels} megapixels", "measure", root / "photo.jpg", *out)
        run(f"mask of {pixels} megapixels", "measure", root / "mask.png", "--masks", *out)
    Image.fromarray(generate_crack(1, 480, "branched").mask).save(root / "crop.png")
    Image.fromarray(small.photo).save(root / "small.png")
    write_nodemap(Specimen(Experiment(), Window(175), 10**6).stage(30), root / "nodes.txt")
    for factor in (1, 10):
        run(
            f"{100 * factor} masks of 480 px",
            "measure",
            copies(root / "crop.png", 100 * factor, root / f"m{factor}"),
            "--masks",
            *out,
        )
        run(
            f"{25 * factor} nodemaps of 37,000 nodes",
            "tip",
            copies(root / "nodes.txt", 25 * factor, root / f"n{factor}"),
            *out,
        )
        data = [
            "--data",
            copies(root / "small.png", 10 * factor, root / f"a{factor}"),
            "--limit",
            1000,
            "--methods",
            "grad_cam",
        ]
        run(f"{10 * factor} photos of 96 px, Grad-CAM", "audit", asset("weights/cracks.safetensors"), *data, *out)
pd.DataFrame(rows).sort_values("command", kind="stable").to_csv(sys.argv[1], index=False)
