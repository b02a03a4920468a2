"""Contests between the explainers."""

from collections.abc import Callable, Iterator
from functools import partial
from math import nan
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import xaipaper as xp
from benchmarks import peers
from benchmarks.subjects import Subject
from benchmarks.timing import Contest, in_16_bits, seconds
from xaipaper.metrics.localisation import spearman

FIVE = ["grad_cam", "grad_cam_plus", "grad_cam_pp", "hires_cam", "layer_cam"]


def best_batch(model: nn.Module, images: Tensor, backward: bool) -> int:
    """The batch size at which the stock model is fastest per image."""

    def step(size: int) -> None:
        with torch.set_grad_enabled(backward):
            x = images[:size].clone().requires_grad_(backward)
            total = model(x).sum()
            if backward:
                torch.autograd.grad(total, x)

    sizes = (1, 2, 4, 8, 16) if images.shape[-1] <= 256 else (1, 2)
    return min(sizes, key=lambda size: min(seconds(partial(step, size)) for _ in range(3)) / size)


def lowest_correlation(ours: Tensor, theirs: Tensor) -> float:
    """Over the maps. Two blank maps agree, and a blank one disagrees with any other."""
    return min(spearman(a, b) if a.any() and b.any() else float(a.any() == b.any()) for a, b in zip(ours, theirs))


def explainer_contests(subject: Subject) -> Iterator[Contest]:
    """Ours is timed from the stock model, with its preparation."""
    model, images, image = subject.model, subject.images, subject.images[:1]
    forward, backward = (best_batch(model, images, flag) for flag in (False, True))
    (name,) = xp.explain(model, image).layers
    layer = model.get_submodule(name)

    def contest(
        work: str,
        target: float,
        ours: Callable[..., Any],
        peer: Callable[[nn.Module], Any],
        agreement: Any = lowest_correlation,
    ) -> Contest:
        return Contest(
            work,
            subject.name,
            target,
            ours,
            partial(peer, model),
            agreement,
            partial(peer, in_16_bits(model)),
            partial(ours, precision="fp32"),
        )

    def our_maps(x: Tensor, methods: list[str], **settings: Any) -> Tensor:
        return torch.cat(
            [found.maps for found in xp.explain_all(model, x, methods, layers=[name], **settings).values()]
        )

    def peer_cams(x: Tensor, methods: list[str], batch: int, net: nn.Module) -> Tensor:
        return torch.cat([peers.cam(net, x, method, layer, batch) for method in methods])

    integrate = partial(peers.integrated_gradients, image=image, batch=backward)
    yield contest("Integrated Gradients", 3, partial(our_maps, image, ["integrated_gradients"]), integrate)
    for work, target, x, methods, batch, reduction in [
        ("Grad-CAM, 16 images", 3, images, FIVE[:1], backward, "sum"),
        ("Five gradient CAMs, 16 images", 10, images, FIVE, backward, "sum"),
        ("Score-CAM", 3, image, ["score_cam"], forward, "mean"),
        ("Ablation-CAM", 4, image, ["ablation_cam"], forward, "sum"),
    ]:
        yield contest(
            work, target, partial(our_maps, x, methods, reduction=reduction), partial(peer_cams, x, methods, batch)
        )
    if subject.photos is None or subject.masks is None:
        return
    photo, mask = subject.photos[:1], subject.masks[0]
    perturb = partial(peers.lime, image=image, photo=photo, batch=forward)
    yield contest("SLIC-LIME", 3, partial(our_maps, image, ["lime"], photos=photo), perturb)

    def our_scores(**settings: Any) -> list[float]:
        table = xp.evaluate(
            model, image, mask, ["grad_cam", "integrated_gradients", "lime"], layers=[name], photos=photo, **settings
        )
        return table[~table.metric.isin(["pointing_game", "spearman"])].value.tolist()

    def peer_scores(net: nn.Module) -> list[float]:
        return peers.scores(
            net, image, mask, [peer_cams(image, FIVE[:1], 1, model), integrate(net), perturb(net)], forward
        )

    def closeness(ours: list[float], theirs: list[float]) -> float:
        return 1 - float(np.nanmean(np.abs(np.subtract(ours, theirs)))) if np.isfinite(ours).any() else nan

    if subject.whole_target:
        yield contest("Whole masonry evaluation", subject.whole_target, our_scores, peer_scores, closeness)
