"""The device path. `make gpu-check` runs these on CUDA; without a GPU, those that can run on the CPU."""

import warnings

import pytest
import torch
from nets import images
from torch.testing import assert_close

import xaipaper as xp
from xaipaper.data.walls import generate_walls
from xaipaper.metrics.localisation import spearman
from xaipaper.models.checkpoints import Checkpoint, ModelSpec, build_model, weights_of
from xaipaper.models.preprocessing import IMAGENET
from xaipaper.runtime.devices import best_device
from xaipaper.runtime.runner import running
from xaipaper.training import loop
from xaipaper.training.augment import augment_photos
from xaipaper.training.losses import mixed_loss
from xaipaper.training.segmenter import Plan, train_segmenter

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SPEC = ModelSpec(family="unet", options={"widths": [8, 16, 32], "gates": True})


@pytest.fixture(scope="module")
def walls():
    return generate_walls((32, 4, 2), 64)


def train(walls):
    recipe = loop.Recipe(epochs=10, batch_size=8, learning_rate=0.01, clip_norm=1)
    return train_segmenter(Plan(SPEC, recipe), walls.train, walls.val)


@pytest.fixture(scope="module")
def checkpoint(walls):
    return Checkpoint(SPEC, train(walls)["weights"])


def test_a_checkpoint_from_this_device_runs_on_the_cpu(checkpoint, walls, tmp_path):
    model, x = checkpoint.model(best_device()), IMAGENET(walls.test.photos)
    Checkpoint(SPEC, weights_of(model)).save(tmp_path / "model.safetensors")
    with running(model, x) as runner:
        assert_close(
            runner.network()(x).cpu(), xp.load_checkpoint(tmp_path / "model.safetensors").model()(x), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("method", ["grad_cam_pp", "score_cam", "ablation_cam", "integrated_gradients", "lime"])
def test_maps_do_not_depend_on_the_device_or_on_onednn(checkpoint, walls, method, monkeypatch):
    x = IMAGENET(walls.test.photos[:1])
    reference = xp.explain(checkpoint.model(), x, method, precision="fp32").maps[0]
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)  # the steps that a GPU takes
    monkeypatch.setattr("xaipaper.explainers.precision.WORTHWHILE", 0)
    found = xp.explain(checkpoint.model(best_device()), x, method).maps[0]
    assert found.is_cpu and (torch.equal(found, reference) or spearman(found, reference) >= 0.99)


@cuda
def test_float16_with_loss_scaling_learns(walls, monkeypatch):
    monkeypatch.setattr(loop, "reduced_dtype", lambda _: torch.float16)
    history = train(walls)["history"]
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]


@cuda
def test_an_epoch_waits_for_the_gpu_as_often_with_eight_steps_as_with_one(walls):
    def prepare(batch):
        photos, masks = augment_photos(*batch)
        return IMAGENET(photos), masks

    def losses(model, batch):
        return {"loss": mixed_loss(model(batch[0])[:, 0].float(), batch[1])}

    task, waits = loop.Task([walls.train.photos, walls.train.masks], prepare, losses, lambda _: {"val_loss": 0}), []
    for batch_size in (32, 32, 4):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loop.fit(build_model(SPEC), task, loop.Recipe(epochs=1, batch_size=batch_size, learning_rate=0.01))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchroniz" in str(warning.message) for warning in caught))
    assert waits[2] == waits[1] > 0


@cuda
def test_batches_shrink_when_memory_runs_out(checkpoint):
    model, x = checkpoint.model("cuda"), images(1, (1024, 1024))
    expected = xp.explain(model, x, "integrated_gradients", steps=32, batch_size=1, precision="fp32").raw
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        found = xp.explain(model, x, "integrated_gradients", steps=32, batch_size=32, precision="fp32").raw
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (found - expected).norm() < 0.01 * expected.norm()
