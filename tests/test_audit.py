import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import segmentation_models_pytorch as smp
import torch
from nets import images, small_net
from PIL import Image
from torch import nn

import xaipaper as xp
from xaipaper.data.cracks import generate_crack
from xaipaper.explainers.method import METHODS, Method
from xaipaper.models.sources import load_model
from xaipaper.runtime.files import asset

DARKNESS = """
import torch

def build():
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.ReLU(), torch.nn.Conv2d(2, 1, 1))
    model.load_state_dict({"0.weight": -torch.ones(2, 1, 1, 1), "0.bias": torch.zeros(2), "2.weight": 9 * torch.ones(1, 2, 1, 1), "2.bias": -torch.ones(1)})
    return model
"""


def write_photos(count, masks=True):
    for folder in ("data/images", "data/masks")[: 1 + masks]:
        Path(folder).mkdir(parents=True)
    for index in range(count):
        crack, name = generate_crack(index, 64), f"=<b>50%_{index}.png"
        Image.fromarray(crack.photo[: 64 - 5 * (index % 2)]).save(f"data/images/{name}")
        if masks:
            Image.fromarray(crack.mask[: 64 - 5 * (index % 2)]).save(f"data/masks/{name}")


def test_the_command_takes_all_kinds_of_model_and_keeps_text_as_text(cli):
    write_photos(2)
    Path("data/images/broken.png").write_text("x")
    Path("data/masks/broken.png").write_text("x")
    Path("darkness.py").write_text(DARKNESS)
    smp.Unet("resnet18", encoder_weights=None, in_channels=1).save_pretrained("=$a_&<i>")
    models = asset("weights/cracks.safetensors"), "=$a_&<i>", "darkness:build"
    status, printed = cli(
        "audit", *models, "--data", "data", "--out", "out", "--methods", "grad_cam", "--mean", 0.35, "--std", 0.2
    )
    assert status == 1 and "broken.png" in printed and "too few images" in printed
    scores, report = pd.read_csv("out/scores.csv"), Path("out/report.html").read_text()
    assert set(scores.model) == {"cracks", "'=$a_&<i>", "darkness:build"}
    photo, mask = (np.array(Image.open(f"data/{folder}/=<b>50%_1.png")) for folder in ("images", "masks"))
    found = (
        xp.regions(load_model(models[0])[0], xp.Preprocessing()(torch.tensor(photo).permute(2, 0, 1)[None]))
        .predicted[0]
        .numpy()
    )
    dice = scores[(scores.model == "cracks") & (scores.metric == "dice")].value.iloc[1]
    assert (
        0 < dice == pytest.approx(2 * (found & mask).sum() / (found.sum() + mask.sum()))
    )  # with its own preprocessing
    assert "<i>" not in report and "<b>" not in report and '="http' not in report
    assert "from its checkpoint" in report and "(0.35,)" in report
    assert r"=\$a\_\&\textless{}i\textgreater{}" in Path("out/summary.tex").read_text()


def test_findings_tell_a_faithful_method_from_an_empty_one(tmp_path, monkeypatch):
    monkeypatch.setitem(
        METHODS, "stripes", Method(lambda request: (torch.arange(32.0) % 3).expand(len(request.images), 32, 32))
    )
    model, x = nn.Conv2d(2, 1, 1), images(10, (32, 32), 2)
    model.weight.data, model.bias.data = torch.tensor([1.0, 0]).view(1, 2, 1, 1), torch.tensor([-1.5])
    result = xp.audit({"m": model}, x, tmp_path, methods=["integrated_gradients", "stripes"])
    assert result.findings["m"][0].startswith("integrated_gradients is faithful")
    assert result.findings["m"][1:] == [
        "stripes does no better than chance. Its map barely changes when the weights are shuffled. Its map ignores the region."
    ]
    assert not {"pointing_game", "mask_iou", "dice"} & set(result.scores.metric) and model.training


def test_a_model_that_cannot_be_copied_is_never_shuffled(tmp_path):
    model = small_net()
    model.lock, before = threading.Lock(), model[0].weight.clone()
    scores = xp.audit(model, images(), tmp_path, methods=["layer_cam"], region="image").scores
    assert scores[scores.metric == "random_weights"].value.isna().all() and torch.equal(model[0].weight, before)


def test_a_hub_name_loads_the_two_files(tmp_path, monkeypatch):
    saved = smp.Unet("resnet18", encoder_weights=None)
    saved.save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: {"owner/cracks": tmp_path}[name] / file)
    torch.testing.assert_close(load_model("owner/cracks")[0].state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.pt"], "pickle"),
        (["absent.safetensors"], "does not exist"),
        (["absent_module:build"], "absent_module"),
        (["torch.nn:Identity", "--methods", "gradcam"], "grad_cam"),
        (["torch.nn:Identity", "--mean", "0.5"], "--std"),
        (["torch.nn:Identity", "--region", "missed"], "needs masks"),
    ],
)
def test_refusals(cli, words, message):
    write_photos(1, masks=False)
    status, printed = cli("audit", *words, "--data", "data", "--out", "out")
    assert status == 2 and message in printed
