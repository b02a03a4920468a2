"""The same work as ours, done with the tools that people use today."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pytorch_grad_cam as grad_cam
import torch
from captum.attr import IntegratedGradients
from lime.lime_image import LimeImageExplainer
from skimage.segmentation import slic
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from xaipaper.explainers.integrated_gradients import CLIP, magnitude
from xaipaper.explainers.lime import draw_samples
from xaipaper.explainers.result import finish_maps
from xaipaper.metrics.curves import area, equal_steps, ranks
from xaipaper.metrics.localisation import mask_iou, pointing_game, spearman
from xaipaper.metrics.overlap import count


class GradCAMPlus(grad_cam.GradCAM):
    def get_cam_weights(self, _input, _layer, _targets, _activations, gradients):
        return gradients.clip(0).mean((2, 3))


class GradCAMPlusPlus(grad_cam.GradCAM):
    """Without the stabilising constant, like ours."""

    def get_cam_weights(self, _input, _layer, _targets, activations, gradients):
        positive = gradients.clip(0)
        return (positive / (2 + positive * activations.sum((2, 3), keepdims=True).clip(0))).sum((2, 3))


class AblationLayer(grad_cam.AblationLayer):
    """Zeroes a channel, as the paper does; grad-cam's own sets it to -1e7 in a layer that has negative values."""

    def __call__(self, *_):
        self.activations[range(len(self.activations)), list(self.indices[: len(self.activations)])] = 0
        return self.activations


CAMS = {
    "grad_cam": grad_cam.GradCAM,
    "grad_cam_plus": GradCAMPlus,
    "grad_cam_pp": GradCAMPlusPlus,
    "hires_cam": grad_cam.HiResCAM,
    "layer_cam": grad_cam.LayerCAM,
    "score_cam": grad_cam.ScoreCAM,
    "ablation_cam": partial(grad_cam.AblationCAM, ablation_layer=AblationLayer()),
}


def cam(model: nn.Module, images: Tensor, method: str, layer: nn.Module, batch: int) -> Tensor:
    # The sum, because grad-cam's scaling adds 1e-7, which would swamp the maps of a mean. Score-CAM's softmax needs the mean.
    reduce = torch.mean if method == "score_cam" else torch.sum
    # An in-place ReLU would overwrite the activations that grad-cam has recorded.
    with (
        CAMS[method](model, [layer]) as explainer,
        layer.register_forward_hook(lambda _layer, _inputs, output: output.clone()),
    ):
        explainer.batch_size = batch
        maps = [explainer(part, [lambda logits: reduce(logits.sigmoid())] * len(part)) for part in images.split(batch)]
    return torch.from_numpy(np.concatenate(maps))


def integrated_gradients(model: nn.Module, image: Tensor, batch: int) -> Tensor:
    explainer = IntegratedGradients(lambda x: model(x).sigmoid().sum((1, 2, 3)))
    raw = explainer.attribute(image, n_steps=50, method="riemann_middle", internal_batch_size=batch)
    return finish_maps(magnitude(raw.detach().float().cpu()).log1p(), [""], CLIP)[0]


class OurSamples(np.random.RandomState):
    """Gives lime our perturbations, so that the maps can be compared. It replaces an extra first by the whole image."""

    def randint(self, _low, _high, size):
        kept = draw_samples(300, size // 301, 0).astype(int)
        return np.concatenate([kept[:1], kept]).ravel()


@torch.no_grad()
def lime(model: nn.Module, image: Tensor, photo: Tensor, batch: int) -> Tensor:
    def respond(pixels):
        return model(torch.from_numpy(pixels).permute(0, 3, 1, 2).to(image.device)).sigmoid().mean((2, 3)).cpu().numpy()

    pixels = image[0].permute(1, 2, 0).cpu().numpy()
    labels = slic(photo[0].permute(1, 2, 0).float().numpy(), 32, compactness=20, sigma=2, start_label=0)
    explainer = LimeImageExplainer(
        kernel=lambda d, kernel_width: 1.0 * (np.arange(len(d)) > 0),
        feature_selection="none",
        random_state=OurSamples(),
    )
    options = {
        "hide_color": pixels.mean((0, 1)),
        "segmentation_fn": lambda _: labels,
        "model_regressor": Ridge(0.1),
        "random_seed": 0,
    }
    found = explainer.explain_instance(pixels, respond, top_labels=1, num_samples=301, batch_size=batch, **options)
    weights = torch.tensor([weight for _, weight in sorted(found.local_exp[0])], dtype=torch.float32)
    return finish_maps(weights[labels].relu()[None], [""])[0]


@torch.no_grad()
def scores(model: nn.Module, image: Tensor, mask: Tensor, maps: Sequence[Tensor], batch: int) -> list[float]:
    """Deletion AUC, insertion AUC and Mask IoU of each map, by a plain batched loop. The other two scores are computed too."""
    shares, found, probability = equal_steps(), [], model(image)[0, 0].sigmoid()
    for (heat,) in maps:
        top = (ranks(heat) < (torch.tensor(shares) * heat.numel()).round()[:, None, None, None]).to(image.device)
        for kept in (~top, top):
            masks = torch.cat([model(image * part)[:, 0].cpu() > 0 for part in kept.split(batch)])
            found.append(area(shares, count(masks, mask).dice().tolist()))
        found.append(mask_iou(heat, mask))
        pointing_game(heat, mask)
        spearman(heat, probability)
    return found
