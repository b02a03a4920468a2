"""Contests between the explainers."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from math import nan
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import xaipaper as xp
from benchmarks import peers
from benchmarks.subjects import Subject
from benchmarks.timing import Contest, in_16_bits, timed
from xaipaper.metrics.localisation import spearman

FIVE = ["grad_cam", "grad_cam_plus", "grad_cam_pp", "hires_cam", "layer_cam"]
ROUNDED = ("Integrated Gradients", "Score-CAM", "Whole masonry evaluation")  # where ours uses 16 bits


def best_batch(model: nn.Module, images: Tensor, backward: bool) -> int:
    """The batch size at which the stock model is fastest per image."""

    def step(size: int) -> None:
        with torch.set_grad_enabled(backward):
            x = images[:size].clone().requires_grad_(backward)
            total = model(x).sum()
            if backward:
                torch.autograd.grad(total, x)

    large = images.shape[-1] > 256
    sizes, tries = ((1, 2), 1) if large and images.is_cpu else ((1, 2, 4, 8, 16), 2)
    return min(sizes, key=lambda size: min(timed(step, size)[0] for _ in range(tries)) / size)


def lowest_correlation(ours: Tensor, theirs: Tensor) -> float:
    """Over the maps. Two blank maps agree, and a blank one disagrees with any other."""
    return min(spearman(a, b) if a.any() and b.any() else float(a.any() == b.any()) for a, b in zip(ours, theirs))


def closeness(ours: list[float], theirs: list[float]) -> float:
    """One minus the mean difference of the scores."""
    return 1 - float(np.nanmean(np.abs(np.subtract(ours, theirs)))) if np.isfinite(ours).any() else nan


def explainer_contests(subject: Subject) -> Iterator[Contest]:
    """Ours is timed from the stock model, with its preparation. A contest on one image takes another in each turn."""
    model, batch = subject.model, cache(partial(best_batch, subject.model, subject.images))
    (name,) = xp.explain(model, subject.images[:1]).layers
    layer = model.get_submodule(name)
    batch(False), batch(True)

    def one(turn: int) -> slice:
        return slice(turn % 6, turn % 6 + 1)

    def contest(
        work: str, target: float, ours: Callable, peer: Callable, agreement: Any = lowest_correlation
    ) -> Contest:
        reduced, exact = partial(peer, in_16_bits(model)), partial(ours, precision="fp32") if work in ROUNDED else None
        return Contest(work, subject.name, target, ours, partial(peer, model), agreement, reduced, exact)

    def our_maps(part: Callable, methods: list[str], turn: int, **settings: Any) -> Tensor:
        photos = None if subject.photos is None else subject.photos[part(turn)]
        found = xp.explain_all(model, subject.images[part(turn)], methods, layers=[name], photos=photos, **settings)
        return torch.cat([explanation.maps for explanation in found.values()])

    def cams(part: Callable, methods: list[str], net: nn.Module, turn: int) -> Tensor:
        size = batch(methods[0] in FIVE)
        return torch.cat([peers.cam(net, subject.images[part(turn)], method, layer, size) for method in methods])

    def integrate(net: nn.Module, turn: int) -> Tensor:
        return peers.integrated_gradients(net, subject.images[one(turn)], batch(True))

    def perturb(net: nn.Module, turn: int) -> Tensor:
        return peers.lime(net, subject.images[one(turn)], subject.photos[one(turn)], batch(False))

    def our_scores(turn: int, **settings: Any) -> list[float]:
        image, mask, photo = (tensor[one(turn)] for tensor in (subject.images, subject.masks, subject.photos))
        methods = ["grad_cam", "integrated_gradients", "lime"]
        table = xp.evaluate(model, image, mask, methods, layers=[name], photos=photo, **settings)
        return table[~table.metric.isin(["pointing_game", "spearman"])].value.tolist()

    def peer_scores(net: nn.Module, turn: int) -> list[float]:
        maps = [cams(one, FIVE[:1], model, turn), integrate(net, turn), perturb(net, turn)]
        return peers.scores(net, subject.images[one(turn)], subject.masks[one(turn)][0], maps, batch(False))

    yield contest("Integrated Gradients", 3, partial(our_maps, one, ["integrated_gradients"]), integrate)
    for work, target, part, methods, reduction in [
        ("Grad-CAM, 16 images", 3, lambda _: slice(16), FIVE[:1], "sum"),
        ("Five gradient CAMs, 16 images", 10, lambda _: slice(16), FIVE, "sum"),
        ("Score-CAM", 3, one, ["score_cam"], "mean"),
        ("Ablation-CAM", 4, one, ["ablation_cam"], "sum"),
    ]:
        yield contest(work, target, partial(our_maps, part, methods, reduction=reduction), partial(cams, part, methods))
    if subject.photos is not None:
        yield contest("SLIC-LIME", 3, partial(our_maps, one, ["lime"]), perturb)
    if subject.whole_target:
        yield contest("Whole masonry evaluation", subject.whole_target, our_scores, peer_scores, closeness)
