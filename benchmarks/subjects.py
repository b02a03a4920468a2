"""Briefly trained models, with the images that they are explained on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from xaipaper.data.splits import load_splits
from xaipaper.data.walls import generate_walls
from xaipaper.fracture.series import normalise, simulate_series
from xaipaper.models.checkpoints import Checkpoint, ModelSpec
from xaipaper.models.preprocessing import IMAGENET
from xaipaper.runtime.devices import best_device
from xaipaper.runtime.jobs import Jobs
from xaipaper.studies.cracktip.settings import PROTOCOLS
from xaipaper.studies.cracktip.training import Setup, network_spec, pretrain
from xaipaper.studies.masonry.models import ATTENTION, NESTED, SEGFORMER, plans
from xaipaper.studies.masonry.settings import StudySettings
from xaipaper.studies.settings import runs_folder
from xaipaper.training.segmenter import train_segmenter


@dataclass(frozen=True)
class Subject:
    name: str
    model: nn.Module
    images: Tensor  # 16, as the model takes them
    photos: Tensor | None = None
    masks: Tensor | None = None
    whole_target: float | None = None  # speed-up aimed at for the whole masonry evaluation


def subjects(data: Path | None, full: bool) -> Iterator[Subject]:
    """The masonry models, one that none of our rewrites was made for, and the crack-tip U-Net; or the full SegFormer."""
    size, jobs, device = 640 if full else 256, Jobs(runs_folder() / "cache"), best_device()
    splits = load_splits(data / "bricks", size) if data else generate_walls((8, 2, 6), size)
    photos = torch.cat([splits.test.photos, splits.val.photos, splits.train.photos])[:16]
    sizes = (
        {"models": "full", "pretrained": False, "epochs": 2, "epoch_size": 16}
        if full
        else {"epochs": 4, "epoch_size": 64}
    )
    chosen = plans(StudySettings.resolve(sizes))
    if full:
        chosen = {"SegFormer-B2, 640 px": chosen[SEGFORMER]}
    else:
        other = ModelSpec(family="smp", options={"arch": "deeplabv3plus", "encoder_name": "tu-resnet18"})
        chosen["DeepLabV3+ (not tuned on)"] = replace(chosen[NESTED], spec=other)
    for name, plan in chosen.items():
        weights = jobs.run(train_segmenter, plan=plan, train=splits.train, val=splits.val)["weights"]
        target = 6 if full else 3 if name in (ATTENTION, NESTED) else None
        inputs = IMAGENET(photos).contiguous().to(device)
        yield Subject(name, Checkpoint(plan.spec, weights).model(device), inputs, photos, splits.test.masks, target)
    if not full:
        train, val = (simulate_series(role, 16, 256, 0) for role in ("train", "val"))
        setup = Setup(PROTOCOLS["paper"], network_spec(16, "bilinear"), train, val, 3e-3)
        weights = jobs.run(pretrain, setup=setup, epochs=20, seed=0)["best"]
        yield Subject(
            "crack-tip U-Net", Checkpoint(setup.spec, weights).model(device), normalise(val.displacements).to(device)
        )
