"""What holds for every method."""

import copy
import gc

import pytest
import torch
from nets import Wrapped, images, small_net
from torch.testing import assert_close

import xaipaper as xp
from xaipaper.explainers.explain import METHODS
from xaipaper.models.unet import UNet

QUICK = {"lime": {"samples": 40, "segments": 8}, "integrated_gradients": {"steps": 6}}
pytestmark = pytest.mark.parametrize("method", sorted(METHODS))


def model_for(method):
    return UNet(widths=(4, 4, 4), gates=True) if method == "attention_gates" else small_net()


def run(model, x, method, **settings):
    return xp.explain(model, x, method, **QUICK.get(method, {}), **settings)


def test_maps_are_scaled_and_repeatable(method):
    model = model_for(method)
    result = run(model, images(3), method, class_index=int(method != "lime"))  # LIME finds no evidence for class 1 here
    assert result.maps.shape == (3, 16, 24) and result.maps.dtype == torch.float32
    assert not result.degenerate.all()
    assert torch.equal(result.maps.amax((1, 2)), 1 - result.degenerate.float()) and result.maps.min() == 0
    assert torch.equal(result.raw, run(model, images(3), method, class_index=result.target.class_index).raw)


def test_a_map_depends_on_neither_its_batch_nor_the_chunk_size(method):
    model, x = model_for(method), images(3)
    alone = torch.cat([run(model, image[None], method, batch_size=1).maps for image in x])
    assert_close(run(model, x, method, batch_size=7).maps, alone, atol=2e-3, rtol=0)


def test_the_model_is_left_as_found(method):
    model = model_for(method)
    next(model.children()).eval().requires_grad_(False)
    before = copy.deepcopy(model)
    run(model, images(), method)
    assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert [(type(m), m.training) for m in model.modules()] == [(type(m), m.training) for m in before.modules()]
    assert [(p.requires_grad, p.grad) for p in model.parameters()] == [
        (p.requires_grad, None) for p in before.parameters()
    ]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(method, context):
    model = model_for(method)
    expected = run(model, images(), method).maps
    with context():
        found = run(model.requires_grad_(False), images().clone(), method).maps
    assert_close(found, expected)


def test_an_empty_region_is_flagged_and_left_out(method):
    model, region = model_for(method), torch.zeros(16, 24, dtype=torch.bool)
    result = run(model, images(), method, region=region)
    assert result.reasons == ["empty region"] and not result.maps.any()
    table = xp.evaluate(model, images(), ~region, {method: result})
    assert table.value.isna().all() and table.attrs["left_out"] == {(method, "empty region"): 1}


def test_forward_batches_are_bounded(method):
    sizes = []
    model = Wrapped(model_for(method), lambda y: sizes.append(len(y)) or y)
    run(model, images(5), method, batch_size=3)
    assert max(sizes) <= 3


def test_nothing_is_kept_between_calls(method):
    def tensors():
        gc.collect()
        return sum(type(item) in (torch.Tensor, torch.nn.Parameter) for item in gc.get_objects())

    model = model_for(method)
    run(model, images(), method)
    gc.freeze()  # leaves only what is made from here on to be searched
    try:
        run(model, images(), method)
        assert tensors() == 0
    finally:
        gc.unfreeze()
