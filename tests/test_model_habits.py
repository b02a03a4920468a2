"""Models as people really write them."""

import threading
from types import MethodType, SimpleNamespace

import pytest
import segmentation_models_pytorch as smp
import torch
import torchvision
from nets import Wrapped, images, small_net
from torch import nn
from torch.testing import assert_close

import xaipaper as xp
from xaipaper.models.unet import UNet
from xaipaper.runtime.devices import reduced_dtype
from xaipaper.runtime.runner import running


def cam(model, layer="net.2", **settings):
    return xp.explain(model, images(), "layer_cam", layers=[layer], **settings).maps


@pytest.mark.parametrize(
    "change",
    [
        lambda y: {"out": y, "aux": 0 * y},
        lambda y: SimpleNamespace(logits=y),
        lambda y: (y, y.mean()),
        lambda y: y[:, 0],
        lambda y: torch.cat([0 * y, y], 1),
        lambda y: y.view(len(y), -1).view(y.shape),
        nn.Sigmoid(),
    ],
)
def test_output_forms_give_the_same_map(change):
    assert_close(cam(Wrapped(small_net(), change), class_index=1), cam(small_net(), "2"))


def test_ambiguous_outputs_and_classes_are_named():
    with pytest.raises(xp.InputError, match=r"\['a', 'b'\]"):
        cam(Wrapped(small_net(), lambda y: {"a": y, "b": y}))
    with pytest.raises(xp.InputError, match="4 classes"):
        cam(small_net(4), "2")
    with pytest.raises(xp.InputError, match="classes 0 to 3"):
        cam(small_net(4), "2", class_index=4)


def test_a_low_resolution_head_is_enlarged_to_the_region():
    model, region = (
        nn.Sequential(nn.Conv2d(3, 4, 4, stride=4), nn.Tanh(), nn.Conv2d(4, 1, 1)),
        torch.zeros(16, 24).bool(),
    )
    region[1, 1] = True  # lost if the region were shrunk
    result = xp.explain(model, images(), "elementwise_cam", layers=[model[0]], region=region)
    assert result.maps.shape == (1, 16, 24) and result.maps[0, 1, 1] == 1 and not result.maps[0, 8:].any()


def test_the_hot_token_of_a_tuple_lands_in_its_cell():
    class Tokens(nn.Module):
        def forward(self, x):
            return nn.functional.avg_pool2d(x, 8).flatten(2).mT, None

    model = nn.Sequential(Tokens(), Wrapped(nn.Identity(), lambda pair: pair[0].mT.unflatten(2, (4, 8)).sum(1)))
    x = torch.zeros(1, 7, 32, 64)
    x[..., 8:16, 40:48] = 1
    for method in ("grad_cam", "ablation_cam"):
        row, column = divmod(int(xp.explain(model, x, method, layers=["0"]).maps.argmax()), 64)
        assert (row // 8, column // 8) == (1, 5)


@pytest.mark.parametrize("layer", ["0", "2", "3"])
@pytest.mark.parametrize("method", ["hires_cam", "ablation_cam", "eigen_cam"])
def test_in_place_activations_change_nothing(layer, method):
    assert_close(*(xp.explain(small_net(inplace=flag), images(), method, layers=[layer]).raw for flag in (False, True)))


def test_the_target_is_stored_and_used():
    model, x = nn.Conv2d(3, 2, 1), images()
    region = x[0, 0] > 0
    result = xp.explain(model, x, "integrated_gradients", class_index=0, region=region, score="logit", reduction="mean")
    assert_close(result.raw, model.weight.detach()[:1] * x * region / region.sum())
    assert (result.target.class_index, result.target.reduction) == (0, "mean") and torch.equal(
        result.target.region[0], region
    )


def test_a_model_that_cannot_be_copied_is_restored_even_after_an_error():
    calls = []

    def fail_later(y):
        calls.append(len(y))
        if len(y) == 2:
            raise ZeroDivisionError
        return y

    model = Wrapped(small_net(), fail_later)
    model.lock = threading.Lock()
    assert_close(cam(model), cam(small_net(), "2"))
    with pytest.raises(ZeroDivisionError):
        xp.explain(model, images(2), layers=["net.2"])
    assert model.training and model.net[3].num_batches_tracked == 0
    assert not any(m._forward_hooks for m in model.modules()) and all(p.grad is None for p in model.parameters())


def test_a_closure_over_the_layers_still_explains():
    net = small_net()
    model = Wrapped(nn.Identity(), lambda x: net(x))
    model.inner = net
    assert_close(cam(model, "inner.2"), cam(small_net(), "2"))


def test_a_convolution_that_bypasses_its_batch_norm_is_not_folded():
    class Bypass(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 1, 1), nn.BatchNorm2d(1)
            self.norm.running_var.fill_(9)

        def forward(self, x):
            y = self.conv(x)
            return self.norm(y) + y

    model = Bypass().eval()
    with running(model, images()) as runner:
        assert_close(runner.network()(images()), model(images()))


def test_a_half_precision_model_is_explained_in_single_precision():
    assert_close(cam(small_net().bfloat16(), "2"), cam(small_net(), "2"), atol=0.03, rtol=0)


def hugging_face(channels, classes):
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    sizes = {"depths": [1] * 4, "hidden_sizes": [8, 16, 40, 64], "decoder_hidden_size": 16, "initializer_range": 0.2}
    return SegformerForSemanticSegmentation(SegformerConfig(num_channels=channels, num_labels=classes, **sizes))


def torchvision_model(channels, classes):
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(
        weights_backbone=None, num_classes=classes, aux_loss=True
    )
    model.backbone["0"][0] = nn.Conv2d(channels, 16, 3, 2, 1)
    return model


FAMILIES = {
    "unet": lambda c, k: smp.Unet("resnet18", encoder_weights=None, in_channels=c, classes=k),
    "fpn": lambda c, k: smp.FPN("resnet18", encoder_weights=None, in_channels=c, classes=k),
    "segformer": lambda c, k: smp.Segformer("mit_b0", encoder_weights=None, in_channels=c, classes=k),
    "hugging face": hugging_face,
    "torchvision": torchvision_model,
}


@pytest.mark.parametrize(("channels", "classes"), [(1, 1), (2, 2), (3, 4)])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_needs_no_wrapper(family, channels, classes):
    model, x = FAMILIES[family](channels, classes), images(1, (45, 70), channels)
    for module in model.modules():
        module.momentum = 1.0
    model(images(4, (64, 64), channels))  # batch-norm statistics under which the activations do not vanish
    index, corner = classes - 1 if classes > 2 else None, torch.zeros(45, 70).bool()
    corner[:9, :9] = True
    # Both ends of the classes, because Grad-CAM's ReLU can leave nothing of one of them.
    first, second = (
        torch.cat([xp.explain(model, x, class_index=k, region=region).maps for k in (0, index)])
        for region in (corner, corner.flip(0, 1))
    )
    assert first.shape == (2, 45, 70) and (first - second).abs().max() > 0.1
    options = {"lime": {"samples": 8}, "integrated_gradients": {"steps": 2}}
    table = xp.evaluate(model, x, corner, ["layer_cam", *options], class_index=index, steps=2, options=options)
    assert list(table) == ["image", "method", "metric", "value"] and len(table) == 15
    assert table[table.method == "integrated_gradients"].value.notna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "gradcam"}, "Did you mean 'grad_cam'"),
        ({"layers": ["9"]}, "Unknown layer '9'"),
        ({"segments": 3}, "no option 'segments'"),
        ({"region": torch.ones(8, 8)}, "region has shape"),
        ({"region": torch.arange(384).view(16, 24)}, "must be boolean"),
        ({"images": torch.zeros(3, 16, 24)}, r"\(N, C, H, W\)"),
        ({"images": torch.zeros(1, 1, 16, 24)}, "fails on images of shape"),
        ({"images": torch.full((1, 3, 16, 24), torch.nan)}, "NaN"),
        ({"method": "attention_gates"}, "no attention gates"),
        ({"precision": "fp16"}, "Unknown precision"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(xp.InputError, match=message):
        xp.explain(small_net(), **{"images": images()} | settings)


@pytest.mark.parametrize("family", [*FAMILIES, "attention"])
def test_each_family_is_really_rewritten(family):
    """A failing rewrite falls back without a word, so only this shows that the fast path still works."""
    torch.manual_seed(0)
    model = UNet(widths=(8, 8, 16), gates=True) if family == "attention" else FAMILIES[family](3, 1)
    x = images(2, (64, 64))
    for module in model.modules():
        module.momentum = 1.0
    model(images(4, (64, 64)))
    with running(model, x) as runner:
        fast, plain = runner.network(), runner.plain
        assert sum(isinstance(m, nn.BatchNorm2d) for m in fast.module.modules()) == 0
        assert any(getattr(m, "slope", None) == 0 for m in fast.module.modules()) or family == "fpn"
        (ours, our_gradient), (theirs, their_gradient) = (
            (y, torch.autograd.grad(y.sum(), x)[0]) for y in (fast(x.requires_grad_()), plain(x))
        )
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
        assert (our_gradient - their_gradient).norm() < 0.05 * their_gradient.norm()  # a few ReLUs flip
        for arithmetic in ("exact stem", "exact encoder", "reduced"):
            assert runner.network((), arithmetic).dtype == reduced_dtype(runner.device)


def test_a_convolution_that_bypasses_its_activation_keeps_its_negative_values():
    model = Wrapped(nn.Conv2d(3, 1, 1), lambda y: y)
    model.relu = nn.ReLU()
    model.forward = MethodType(lambda self, x: self.relu(y := self.net(x)) + y, model)
    with running(model, images()) as runner:
        assert_close(runner.network()(images()), model(images()))


def test_ablation_reruns_every_module_that_the_layer_reaches():
    """U-Net++ has later blocks that the layer reaches, and later blocks that it does not."""
    torch.manual_seed(0)
    model = smp.UnetPlusPlus("resnet18", 3, None, decoder_channels=(4, 4, 4)).eval()
    x, layer = images(1, (32, 32)), model.decoder.blocks.x_0_0
    with torch.no_grad():
        kept = []
        with layer.register_forward_hook(lambda _layer, _inputs, y: kept.append(y)):
            whole = model(x).sum()
        falls = []
        for row in 1 - torch.eye(4):
            with layer.register_forward_hook(lambda _layer, _inputs, y, row=row: y * row[:, None, None]):
                falls.append((whole - model(x).sum()) / whole.abs())
    signed = (kept[0] * torch.stack(falls)[:, None, None]).sum(1, keepdim=True)
    expected = nn.functional.interpolate(signed.relu(), (32, 32), mode="bilinear")[:, 0]
    found = xp.explain(model, x, "ablation_cam", layers=[layer], score="logit").raw
    assert expected.any()
    assert_close(found, expected, atol=0.01 * expected.max(), rtol=0)
