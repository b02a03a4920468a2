"""Agreement with peers, identities, and 16 bits against 32."""

import numpy as np
import pytest
import pytorch_grad_cam as peer
import segmentation_models_pytorch as smp
import torch
from captum.attr import IntegratedGradients
from nets import Wrapped, images, small_net
from torch import nn
from torch.testing import assert_close

import xaipaper as xp
from xaipaper.data.cracks import generate_crack
from xaipaper.explainers.lime import superpixels
from xaipaper.metrics.localisation import spearman
from xaipaper.models.preprocessing import IMAGENET
from xaipaper.runtime.files import asset

PEERS = {
    "grad_cam": peer.GradCAM,
    "hires_cam": peer.HiResCAM,
    "elementwise_cam": peer.GradCAMElementWise,
    "layer_cam": peer.LayerCAM,
}


@pytest.mark.parametrize("method", PEERS)
def test_raw_cams_agree_with_grad_cam(method):
    model, x = smp.Unet("resnet18", encoder_weights=None).eval(), images(1, (64, 96))
    region, layer = x[0, 0] > 0, model.decoder.blocks[2]
    with PEERS[method](model, [layer]) as cam:
        score = [lambda y: y[0].sigmoid()[region].mean()]
        scaled = cam(x, score)
        hooks = cam.activations_and_grads
        raw = cam.get_cam_image(x, layer, score, hooks.activations[0].numpy(), hooks.gradients[0].numpy(), False).clip(
            0
        )
    ours = xp.explain(model, x, method, layers=[layer], region=region, precision="fp32")
    expected = nn.functional.interpolate(torch.from_numpy(raw)[None], (64, 96), mode="bilinear")[0]
    assert expected.max() > 0
    assert (ours.raw - expected).norm() < 2e-3 * expected.norm()  # rounding can flip a single ReLU
    assert_close(ours.maps, torch.from_numpy(scaled), atol=0.01, rtol=0)


def test_score_cam_agrees_with_grad_cam():
    model, x = small_net().eval(), images()
    with peer.ScoreCAM(model, [model[1]]) as cam:
        theirs = cam(x, [lambda y: y.sum()])
    ours = xp.explain(model, x, "score_cam", layers=["1"], score="logit", reduction="sum")
    assert_close(ours.maps, torch.from_numpy(theirs), atol=1e-3, rtol=0)


def test_ablation_cam_is_the_fall_of_the_score():
    model, x = small_net().eval(), images()
    with torch.no_grad():
        activations = model[:2](x)
        scores = torch.stack([model[2:](activations * keep[:, None, None]).mean() for keep in 1 - torch.eye(6)])
        weights = (model(x).mean() - scores) / model(x).mean().abs()
    expected = (weights[:, None, None] * activations).sum(1).relu()
    assert_close(xp.explain(model, x, "ablation_cam", layers=["1"], score="logit").raw, expected, atol=1e-5, rtol=1e-3)


def test_all_gradient_cams_and_layers_share_one_pass():
    passes = []
    model = Wrapped(small_net(), lambda y: passes.append(len(y)) or y)
    methods, layers = ["grad_cam", "grad_cam_plus", "grad_cam_pp", "hires_cam", "layer_cam"], ["net.1", "net.3"]
    together = xp.explain_all(model, images(3), methods, layers=layers)
    assert passes.count(3) == 1
    for method in methods:
        assert_close(
            together[method].raw, sum(xp.explain(model, images(3), method, layers=[name]).raw for name in layers)
        )


def test_grad_cam_before_a_linear_head_is_the_logit_whatever_the_region():
    model, x = small_net().eval(), images()
    logit = (model(x)[:, 0] - model[5].bias).relu().detach()
    for region in (x[0, 0] > 0, x[0, 0] < -1):
        assert_close(xp.explain(model, x, layers=["4"], region=region).maps, logit / logit.max())


def test_integrated_gradients_is_complete_and_post_processed_as_in_the_paper():
    model, x = small_net().eval(), 3 * images()
    result = xp.explain(model, x, "integrated_gradients", precision="fp32")
    assert_close(result.raw.sum(), (model(x).sigmoid() - model(0 * x).sigmoid()).sum(), rtol=5e-3, atol=0)
    stock = IntegratedGradients(lambda x: model(x).sigmoid().sum((1, 2, 3))).attribute(
        x, n_steps=50, method="riemann_middle"
    )
    assert_close(result.raw, stock.float(), atol=1e-5, rtol=1e-3)
    heat = np.log1p(result.raw.abs().sum(1).numpy())
    heat = heat.clip(max=np.percentile(heat, 99))
    assert_close(result.maps, torch.from_numpy((heat - heat.min()) / np.ptp(heat)).float())
    assert (result.maps == 1).sum() > 1 and (result.unclipped == 1).sum() == 1


def test_lime_finds_the_last_superpixel_of_the_photo():
    photo = torch.from_numpy(generate_crack(0, 64).photo).permute(2, 0, 1)
    labels = superpixels(photo)
    last = labels == labels.max()
    result = xp.explain(nn.Identity(), 1.0 * last[None, None], "lime", photos=photo[None], region=last)
    assert torch.equal(result.maps[0] > 0.5, last)
    assert not torch.equal(
        result.raw, xp.explain(nn.Identity(), 1.0 * last[None, None], "lime", photos=photo[None], seed=1).raw
    )


def test_lime_tells_its_two_empty_maps_apart():
    x = images(1, (32, 32), 1)
    flat, falling = Wrapped(nn.Identity(), lambda y: 0 * y), Wrapped(nn.Identity(), lambda y: -((y - x.mean()) ** 2))
    assert [xp.explain(model, x, "lime").reasons[0] for model in (flat, falling)] == [
        "flat response",
        "no positive coefficient",
    ]


@pytest.mark.parametrize("method", ["elementwise_cam", "integrated_gradients"])
@pytest.mark.parametrize("masked", [False, True])
def test_tiles_equal_the_whole_for_a_pointwise_model(method, masked):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Tanh(), nn.Conv2d(4, 1, 1)), images(2, (70, 100))
    region = (x[:, 0] > 0) & (torch.arange(100) < 30) if masked else None
    whole, tiled = (xp.explain(model, x, method, layers=["0"], region=region, tile=tile) for tile in (0, 32))
    assert_close(tiled.maps, whole.maps, atol=1e-4, rtol=0)


def test_reduced_precision_keeps_the_answer_of_a_trained_model():
    model, crack = xp.load_checkpoint(asset("weights/cracks.safetensors")).model(), generate_crack(5, 128)
    x, methods = (
        IMAGENET(torch.from_numpy(crack.photo).permute(2, 0, 1)[None]),
        ["grad_cam", "integrated_gradients", "lime"],
    )
    fast, exact = (xp.explain_all(model, x, methods, precision=precision) for precision in ("auto", "fp32"))
    assert all(spearman(fast[name].maps, exact[name].maps) >= 0.99 for name in methods)
    ours = xp.evaluate(model, x, crack.mask, fast, metrics=["deletion_auc", "insertion_auc", "mask_iou"])
    reference = xp.evaluate(
        model, x, crack.mask, exact, metrics=["deletion_auc", "insertion_auc", "mask_iou"], precision="fp32"
    )
    assert abs(ours.value - reference.value).mean() < 0.005
