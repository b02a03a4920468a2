"""Prints the scores in the model cards: python -m benchmarks.model_cards DATA"""

import sys
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import xaipaper as xp
from xaipaper.data.layouts import Sample, labelled_samples
from xaipaper.fracture.grids import Window
from xaipaper.fracture.simulator import Experiment, Specimen


def pooled(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> str:
    sums = [
        [(found & mask).sum(), found.sum(), mask.sum()] for photo, mask in pairs for found in [xp.find_cracks(photo)]
    ]
    both, found, true = np.sum(sums, 0)
    return f"{len(sums)} images, F1 {2 * both / (found + true):.3f}, precision {both / found:.3f}, recall {both / true:.3f}"


def resized(samples: Iterable[Sample], factor: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for photo, mask in map(Sample.load, samples):
        photo, mask = (
            cv2.resize(item, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
            for item in (photo, np.float32(mask))
        )
        yield photo, mask >= 0.5


def false_alarms(samples: Iterable[Sample], side: int) -> str:
    """On every square of a grid that has no labelled crack, each given to the model alone."""
    marked = [
        xp.find_cracks(photo[top : top + side, left : left + side]).mean()
        for photo, mask in map(Sample.load, samples)
        for top, left in product(*(range(0, length - side + 1, side) for length in mask.shape))
        if not mask[top : top + side, left : left + side].any()
    ]
    return f"{len(marked)} patches of {side} px, {np.mean(np.array(marked) > 0):.1%} with a detection, {np.mean(marked):.2%} of pixels"


data = Path(sys.argv[1])
pavement = [sample for sample in labelled_samples(data / "crack500") if sample.split == "test"]
masonry = labelled_samples(data / "masonry-cracks")
for factor in (1, 0.5, 2):
    print(f"CRACK500 test at scale {factor}:", pooled(resized(pavement, factor)))
print("masonry:", pooled(resized(masonry, 1)))
print("crack-free pavement:", false_alarms(pavement, 180))
print("crack-free masonry:", false_alarms(masonry, 112))

measured = np.load(data / "dic/s160_4.7_right.npz")
for field, truth in zip(measured["displacement"], measured["tip_xy_mm"]):
    tip = xp.find_tip(field)
    print(f"measured field: {np.hypot(*(truth - (tip.x_mm, tip.y_mm))):.2f} mm")
errors, phantoms = [], 0
for number, length in enumerate(np.linspace(8, 62, 100)):
    specimen = Specimen(Experiment(), Window(), 10**6 + number)
    tip = xp.find_tip(specimen.stage(length))
    errors.append(np.hypot(*(specimen.tip(length) - (tip.x_mm, tip.y_mm))) if tip else np.inf)
    phantoms += xp.find_tip(specimen.stage(length, load=0)) is not None
print(
    f"100 new simulated specimens: median {np.median(errors):.2f} mm, worst {max(errors):.2f} mm; {phantoms} tips when unloaded"
)
