import pytest
import segmentation_models_pytorch as smp
import torch
from nets import images, small_net
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import xaipaper as xp
from xaipaper.models.checkpoints import ModelSpec, build_model, weights_of
from xaipaper.models.unet import UNet
from xaipaper.training import guidance, loop
from xaipaper.training.loop import Recipe, Task, fit
from xaipaper.training.segmenter import Plan, Start


def task(validate):
    def losses(model, batch):
        return {"loss": (model(batch[0]) - batch[0][:, :1]).square().mean()}

    return Task([images(10)], lambda batch: [batch[0] + torch.randn(1)], losses, validate)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    recipe, seen = Recipe(epochs=5, batch_size=4, learning_rate=0.01, schedule="cosine", clip_norm=1), []

    def validate(model):
        seen.append(len(seen))
        if seen[-1] == 2:
            raise KeyboardInterrupt
        return {"val_loss": model(images()).square().mean().item()}

    with pytest.raises(KeyboardInterrupt):
        fit(small_net(), task(validate), recipe, state=tmp_path / "state")
    resumed = fit(small_net(), task(validate), recipe, state=tmp_path / "state")
    assert len(seen) == 6  # only the interrupted epoch ran twice
    whole = fit(small_net(), task(validate), recipe)
    assert resumed["history"] == whole["history"]
    assert_close(resumed["last"], whole["last"], atol=0, rtol=0)


def test_early_stopping_keeps_the_best_epoch():
    losses, snapshots, model = iter([3, 1, 2, 2, 0]), [], small_net()

    def validate(model):
        snapshots.append(weights_of(model))
        return {"val_loss": next(losses)}

    result = fit(model, task(validate), Recipe(epochs=9, batch_size=5, learning_rate=0.01, patience=2))
    assert (len(result["history"]), result["best_epoch"]) == (4, 1)
    assert_close(weights_of(model), snapshots[1], atol=0, rtol=0)


def test_the_encoder_has_its_own_rate():
    model = nn.Sequential()
    model.encoder, model.decoder = nn.Conv2d(3, 2, 1), nn.Conv2d(2, 1, 1)
    before = weights_of(model)
    fit(model, task(lambda _: {"val_loss": 0}), Recipe(epochs=1, batch_size=10, learning_rate=0.01, encoder_rate=0.1))
    moved = {name: (value - before[name]).abs().max().item() for name, value in weights_of(model).items()}
    assert (moved["encoder.weight"], moved["decoder.weight"]) == pytest.approx(
        (0.001, 0.01), rel=1e-3
    )  # Adam's first step


def test_segformer_b2_starts_from_a_local_file(tmp_path):
    encoder = smp.encoders.get_encoder("mit_b2").state_dict()
    save_file(encoder | {"head.weight": torch.zeros(3)}, tmp_path / "mit.safetensors")
    spec, recipe = (
        ModelSpec(family="smp", options={"arch": "segformer", "encoder_name": "mit_b2"}),
        Recipe(epochs=1, batch_size=1, learning_rate=1),
    )
    start = Start(True, tmp_path / "mit.safetensors")
    assert_close(Plan(spec, recipe, start).build().encoder.state_dict(), encoder)
    with pytest.raises(xp.InputError, match="does not fit this encoder"):
        Plan(spec.with_options(encoder_name="mit_b0"), recipe, start).build()


def test_weights_that_cannot_be_fetched_are_an_error(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(smp, "create_model", offline)
    with pytest.raises(xp.InputError, match="segformer_weights"):
        build_model(ModelSpec(family="smp", options={"arch": "segformer", "encoder_name": "mit_b2"}), imagenet=True)


def test_a_checkpoint_of_a_later_format_is_refused(tmp_path):
    save_file({"w": torch.zeros(1)}, tmp_path / "new.safetensors", {"xaipaper": '{"format": 2}'})
    with pytest.raises(xp.InputError, match="Upgrade"):
        xp.load_checkpoint(tmp_path / "new.safetensors")


@pytest.mark.parametrize("upsampling", ["nearest", "bilinear", "transposed"])
def test_the_guided_gradient_is_pytorchs_and_matches_finite_differences(upsampling, monkeypatch):
    model = UNet(2, widths=(3, 4, 4), upsampling=upsampling, base=True, slope=0.01).double()
    x, prior, weights = images(2, (8, 8), 2).double(), torch.rand(2, 8, 8), list(model.parameters())
    guide = xp.GuidedLoss(model, ["down.0", "down.1", "base"])
    ours = torch.autograd.grad(guide(x, prior)[1], weights, materialize_grads=True)
    direction, ends = [torch.randn_like(tensor) for tensor in weights], []
    for step in (1e-7, -2e-7, 1e-7):
        for tensor, change in zip(weights, direction):
            tensor.data += step * change
        ends.append(guide(x, prior)[1].item())
    assert (ends[0] - ends[1]) / 2e-7 == pytest.approx(
        sum((a * b).sum().item() for a, b in zip(ours, direction)), rel=1e-5
    )
    monkeypatch.setattr(guidance, "second_order", torch.enable_grad)
    assert_close(ours, torch.autograd.grad(guide(x, prior)[1], weights, materialize_grads=True))


@pytest.mark.parametrize("empty", ["map", "prior"])
def test_an_all_zero_map_or_prior_costs_lambda_and_stays_finite(empty):
    model = small_net()
    if empty == "map":
        nn.init.zeros_(model[5].weight)
    penalty = xp.GuidedLoss(model, ["1"], weight=2)(images(2), torch.full((16, 24), float(empty == "map")))[1]
    gradients = torch.autograd.grad(penalty, list(model.parameters()), materialize_grads=True)
    assert penalty == 2 and all(gradient.isfinite().all() for gradient in gradients)


def test_guidance_moves_the_map_that_explain_shows():
    model, x = small_net().eval(), images(2)
    guide, prior = xp.GuidedLoss(model), (x[:, 0] > 0.5).float()
    optimiser, costs = torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(30):
        optimiser.zero_grad()
        (cost := guide(x, prior)[1]).backward()
        optimiser.step()
        costs.append(cost.item())
    assert costs[-1] < costs[0] / 2
    with torch.inference_mode():
        assert_close(
            guide.attend(x.clone())[1], xp.explain(model, x, "grad_cam_pp", score="logit").maps, atol=1e-4, rtol=0
        )
