"""The `paper` profile has the papers' sizes, and its models work at them."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.resources import files
from unittest.mock import Mock

import nbformat
import pytest
import torch

import xaipaper as xp
from xaipaper.models.checkpoints import build_model
from xaipaper.morphology.learned import stage_spec
from xaipaper.studies.cracktip.settings import PROTOCOLS
from xaipaper.studies.cracktip.study import STAGES, strategies
from xaipaper.studies.cracktip.training import ENCODER, network_spec
from xaipaper.studies.estimate import announce
from xaipaper.studies.masonry.models import MODELS, plans, study_layers
from xaipaper.studies.reproduce import PAPERS, settings_class
from xaipaper.studies.run import published
from xaipaper.training.loop import Recipe, Task, fit
from xaipaper.training.losses import dice_loss


def paper(name, **changes):
    return settings_class(name).resolve({"profile": "paper", "data": ".", **changes})


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("masonry", dict(size=640, train_images=1000, val_images=150, test_images=150, trials=100, epochs=60)),
        ("masonry", dict(tuning="search", pretrained=True, ig_steps=50, lime_samples=300, curve_steps=30)),
        ("cracktip", dict(size=256, seeds=10, pretrain_epochs=30, guided_epochs=370, learning_rate=5e-4, weight=2)),
        ("crackmorph", dict(size=640, learning_rate=1e-4, patch=None)),
    ],
)
def test_settings_are_the_papers(name, printed):
    assert {key: getattr(paper(name), key) for key in printed} == printed


def test_masonry_trains_the_papers_models_with_its_table_1():
    chosen = plans(paper("masonry", tuning="published"))
    assert [plan.spec.options.get("encoder_name") for plan in chosen.values()] == [None, "resnet34", "mit_b2"]
    for row in published("masonry_table1").to_dict("records"):
        plan = chosen[row.pop("model")]
        assert row.pop("loss") == f"{plan.pixel_loss} + dice"
        assert {key: getattr(plan.recipe, key) for key in row} == pytest.approx(row)


def test_crack_tip_has_the_authors_network_and_fifty_runs():
    settings = paper("cracktip")
    model = build_model(network_spec(settings.width, PROTOCOLS["authors_code"].upsampling))
    assert sum(weights.numel() for weights in model.parameters()) == 19_510_017
    main = [
        seeds for strategy, seeds in strategies(settings).items() if not strategy.fair and strategy.weight in (0, 2)
    ]
    assert main == [10] * 5 and settings.stages >= max(STAGES.values())


@pytest.mark.parametrize("name", [*MODELS, "cracktip", "crackmorph"])
def test_a_full_size_model_takes_a_step_and_is_explained(name):
    settings = paper("masonry" if name in MODELS else name)
    if name in MODELS:
        spec = plans(settings)[name].spec
        layers = study_layers(spec)[:1]
    elif name == "cracktip":
        spec, layers = network_spec(settings.width, PROTOCOLS["paper"].upsampling), ENCODER
    else:
        spec, layers = stage_spec("skeleton", settings.widths), ["up.3"]
    model = build_model(spec, seed=0)
    before = next(model.parameters()).detach().clone()
    x = torch.randn(1, spec.options.get("in_channels", 3), settings.size, settings.size)

    def losses(model, batch):
        guided = name == "cracktip"
        logits, penalty = xp.GuidedLoss(model, layers)(*batch) if guided else (model(batch[0]), 0)
        return {"loss": dice_loss(logits[:, 0].float(), batch[1]) + penalty}

    task = Task([x, (x[:, 0] > 1).float()], lambda batch: batch, losses, lambda _: {"val_loss": 0})
    fit(model, task, Recipe(epochs=1, batch_size=1, learning_rate=1e-4))
    after = next(model.parameters()).cpu()
    assert after.isfinite().all() and not torch.equal(before, after)
    found = xp.explain(model, x, "elementwise_cam", layers=layers)
    assert found.maps.shape == (1, settings.size, settings.size) and not found.degenerate.any()


@pytest.mark.parametrize("name", PAPERS)
def test_the_estimate_names_each_part_and_the_total(name, tmp_path, capsys):
    settings = settings_class(name).resolve({"profile": "smoke", "cache": tmp_path})
    data, _ = import_module(f"xaipaper.studies.{name}.study").load_data(settings)
    costs = import_module(f"xaipaper.studies.{name}.costs").costs(settings, data)
    announce(costs, settings)
    printed = capsys.readouterr().err
    assert all(cost.part in printed for cost in costs) and "In all" in printed and "GB free" in printed
    expected = {"masonry": "U-Net++: 1 trainings", "cracktip": "7 guided trainings", "crackmorph": "6 trainings"}
    assert expected[name] in printed


@pytest.mark.parametrize("name", PAPERS)
def test_the_first_cell_sets_up_colab_and_nothing_else(name, monkeypatch):
    notebook = nbformat.read(str(files("xaipaper.notebooks") / f"{name}.ipynb"), 4)
    cell = next(cell.source for cell in notebook.cells if cell.cell_type == "code")
    monkeypatch.setattr(subprocess, "run", pip := Mock())
    monkeypatch.setenv("XAIPAPER_CACHE", "local")
    exec(cell, {})
    assert not pip.called and os.environ["XAIPAPER_CACHE"] == "local"
    monkeypatch.setitem(sys.modules, "google.colab", colab := Mock())
    exec(cell, {})
    colab.drive.mount.assert_called_once_with("/content/drive")
    assert pip.call_args[0][0][-1].startswith("/content/drive/") and os.environ["XAIPAPER_CACHE"].startswith(
        "/content/drive/"
    )
