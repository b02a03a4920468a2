"""Times the public functions, and what the studies spend their time on, at two sizes: python -m benchmarks.functions OUT.csv"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

import xaipaper as xp
from benchmarks.timing import timed
from xaipaper.data.cracks import generate_crack
from xaipaper.data.splits import load_splits
from xaipaper.data.walls import generate_walls
from xaipaper.explainers.method import METHODS
from xaipaper.fracture.grids import Window
from xaipaper.fracture.nodemaps import write_nodemap
from xaipaper.fracture.series import simulate_series
from xaipaper.fracture.simulator import Experiment, Specimen
from xaipaper.metrics.statistics import mean_interval, paired_test
from xaipaper.models.checkpoints import ModelSpec, build_model
from xaipaper.models.preprocessing import IMAGENET
from xaipaper.morphology.labels import extend
from xaipaper.reporting.pictures import png_bytes
from xaipaper.training.loop import Recipe
from xaipaper.training.segmenter import Plan, train_segmenter

Case = tuple[str, str, Callable[[], object]]
SPEC = ModelSpec(family="unet", options={"widths": [12, 24, 48, 96], "gates": True})


def image_cases(count: int, side: int, folder: Path) -> Iterator[Case]:
    label, walls = f"{count} x {side} px", generate_walls((count, 2, 2), side, 7)
    model, x, masks = build_model(SPEC).eval(), IMAGENET(walls.train.photos), walls.train.masks
    for kind in ("images", "masks"):
        (folder / kind).mkdir()
    for index, (photo, mask) in enumerate(zip(walls.train.photos, masks)):
        Image.fromarray(photo.permute(1, 2, 0).numpy()).save(folder / f"images/{index}.jpg")
        Image.fromarray(mask.numpy()).save(folder / f"masks/{index}.png")
    plan = Plan(SPEC, Recipe(epochs=1, batch_size=4, learning_rate=1e-3))
    yield "generate_walls", label, partial(generate_walls, (count, 1, 1), side)
    yield "generate_crack", label, lambda: [generate_crack(seed, side) for seed in range(count)]
    yield "simulate_series", label, partial(simulate_series, "val", count, side, 7)
    yield "load_splits", label, partial(load_splits, folder, side)
    yield "extend (crack labels)", label, partial(extend, walls.train)
    yield "train_segmenter, one epoch", label, partial(train_segmenter, plan, walls.train, walls.val)
    yield "regions", label, lambda: xp.regions(model, x).piece()
    yield "evaluate, layer_cam", f"1 x {side} px", partial(xp.evaluate, model, x[:1], masks[:1], "layer_cam")
    yield "GuidedLoss, one step", f"2 x {side} px", lambda: xp.GuidedLoss(model)(x[:2], masks[:2].float())[1].backward()
    for method in METHODS:
        yield f"explain, {method}", f"1 x {side} px", partial(xp.explain, model, x[:1], method)
    found = xp.explain(model, x, "layer_cam")
    yield "Explanation.plot", label, lambda: png_bytes(found.plot())


def other_cases(scale: int, folder: Path) -> Iterator[Case]:
    crack = generate_crack(7, 700, "complex")
    photo, mask = np.tile(crack.photo, (scale, scale, 1)), np.tile(crack.mask, (scale, scale))
    yield "find_cracks", f"{700 * scale} px", partial(xp.find_cracks, photo)
    yield "measure", f"{700 * scale} px", lambda: xp.measure(mask).cracks
    nodemap = Specimen(Experiment(), Window(80 * scale**0.5), 7).stage(30)
    write_nodemap(nodemap, path := folder / "nodes.txt")
    label = f"{len(nodemap.positions)} nodes"
    yield "read_nodemap", label, partial(xp.read_nodemap, path)
    yield "find_tip", label, partial(xp.find_tip, nodemap)
    yield "fit_williams", label, partial(xp.fit_williams, nodemap, (30, 0))
    first, second = np.random.default_rng(7).random((2, 12 * scale**4))
    yield "paired_test", f"{len(first)} pairs", partial(paired_test, first.round(1), second.round(1))
    yield "mean_interval", f"{len(first)} values", partial(mean_interval, first)


def cases() -> Iterator[Case]:
    for count, side, scale in [(8, 96, 1), (16, 416, 5)]:
        with TemporaryDirectory() as name:
            yield from image_cases(count, side, Path(name))
            yield from other_cases(scale, Path(name))


if __name__ == "__main__":
    rows: dict[str, list] = {}
    for function, label, work in cases():
        if function not in rows:
            work()  # imports and first-call set-up are in the commands' table
        rows.setdefault(function, []).extend([label, round(timed(work)[0], 3)])
    columns = ["small_input", "small_s", "large_input", "large_s"]
    pd.DataFrame.from_dict(rows, "index", columns=columns).to_csv(sys.argv[1], index_label="function")
