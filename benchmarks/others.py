"""Contests for guided training, gridding and measuring."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import torch
from scipy.interpolate import griddata
from skan import Skeleton, summarize
from skimage.morphology import medial_axis

import xaipaper as xp
from benchmarks.timing import Contest, Work
from xaipaper.data.cracks import generate_crack
from xaipaper.data.masks import read_mask
from xaipaper.fracture.grids import Gridder, Window
from xaipaper.fracture.series import normalise, simulate_series
from xaipaper.fracture.simulator import Experiment, Specimen
from xaipaper.models.checkpoints import build_model
from xaipaper.runtime.devices import best_device
from xaipaper.runtime.memory import reusing_memory
from xaipaper.studies.cracktip.settings import PROTOCOLS
from xaipaper.studies.cracktip.targets import target_maps, tip_masks
from xaipaper.studies.cracktip.training import ENCODER, network_spec
from xaipaper.training.losses import dice_loss

STEPS = 15


def guided_step() -> Contest:
    """Both in float32. Ours is channels-last and reuses memory, as in our training loop."""
    fields, device = simulate_series("train", 16, 128, 0), best_device()
    labels = (
        tip_masks(fields.tips, 128, 5).to(device),
        target_maps("GW", fields.tips, 128, PROTOCOLS["paper"]).to(device),
    )

    def stepper(layout: torch.memory_format, plain: bool) -> Work:
        model = build_model(network_spec(16, "bilinear").with_options(dropout=0)).to(device, memory_format=layout)
        inputs = normalise(fields.displacements).to(device, memory_format=layout)

        def steps(_turn: int) -> torch.Tensor:
            with patch("xaipaper.training.guidance.second_order", nullcontext) if plain else reusing_memory():
                for _ in range(STEPS):
                    logits, penalty = xp.GuidedLoss(model, ENCODER)(inputs, labels[1])
                    loss = dice_loss(logits[:, 0], labels[0]) + penalty
                    gradients = torch.autograd.grad(loss, list(model.parameters()))
            return torch.cat([gradient.flatten() for gradient in gradients])

        return steps

    ours, peer = stepper(torch.channels_last, False), stepper(torch.contiguous_format, True)
    return Contest(
        f"Guided training, {STEPS} steps",
        "crack-tip U-Net, 16 x 128 px",
        2,
        ours,
        peer,
        lambda a, b: torch.cosine_similarity(a.double(), b.double(), 0).item(),
    )


def gridding() -> Contest:
    """Twenty stages with as many nodes as a real nodemap, all on the same nodes."""
    first = Specimen(Experiment(), Window(175), 0).stage(30)
    stages = [replace(first, displacements=load * first.displacements) for load in np.linspace(0.5, 1, 20)]
    points = tuple(np.meshgrid(np.linspace(0, 70, 256), np.linspace(-35, 35, 256)))
    return Contest(
        "Gridding 20 stages",
        f"{len(first.positions)} nodes",
        10,
        lambda _: np.stack(list(map(Gridder(Window()), stages))),
        lambda _: np.stack(
            [griddata(stage.positions, stage.displacements, points).transpose(2, 0, 1) for stage in stages]
        ),
        lambda ours, theirs: 1 - float(np.abs(ours - theirs).max() / np.abs(theirs).max()),
    )


def _peer_length(mask: np.ndarray) -> float:
    axis, distance = medial_axis(mask, return_distance=True, rng=0)
    return summarize(Skeleton(axis * distance), separator="_").branch_distance.sum()


def measuring(data: Path | None) -> Iterator[Contest]:
    """The agreement is our total length over the peer's, which counts every spur and stair step."""
    paths = sorted((data / "crack500/testcrop").glob("*.png"))[::6] if data else []
    crops = [read_mask(path) for path in paths] or [generate_crack(seed, 480).mask for seed in range(50)]
    tiles = [cv2.resize(crop.view(np.uint8), (1000, 750), interpolation=cv2.INTER_NEAREST) > 0 for crop in crops[:16]]
    large = np.block([tiles[row : row + 4] for row in range(0, 16, 4)])
    for name, masks in [("50 crops", crops), ("12 megapixels", [large])]:

        def ours(_turn: int, masks=masks) -> float:
            return sum(xp.measure(mask).cracks.length.sum() for mask in masks)

        yield Contest("xp.measure", name, 2, ours, lambda _, masks=masks: sum(map(_peer_length, masks)), np.divide)
