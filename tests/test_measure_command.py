import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import xaipaper as xp
from xaipaper.data.cracks import generate_crack
from xaipaper.data.layouts import labelled_samples
from xaipaper.metrics.overlap import count
from xaipaper.morphology import finder


def save_bar(name, width=4, value=255):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.pad(np.full((width, 100), value, np.uint8), 10)).save(name)


def test_bad_files_are_named_and_the_rest_measured(cli):
    save_bar("in/a/wall.png")
    save_bar("in/b/wall.png", 16, 1)
    save_bar("in/empty.PNG", value=0)
    save_bar("=1+1 <img src=x>.png", 8)
    Image.fromarray(generate_crack(0).photo).save("in/photo.jpg")
    Path("in/broken.png").write_text("not an image")
    status, printed = cli(
        "measure", "in", "=1+1 <img src=x>.png", "--masks", "--mm-per-px", 0.5, "--standard", "ltpp", "--out", "out"
    )
    assert status == 1 and "broken.png" in printed and "photo.jpg looks like a photo" in printed
    images = pd.read_csv("out/images.csv")
    assert images.file.tolist() == ["in/a/wall.png", "in/b/wall.png", "in/empty.PNG", "'=1+1 <img src=x>.png"]
    np.testing.assert_allclose(
        images[["length", "mean_width", "area"]], [[50, 2, 100], [50, 8, 400], [0, np.nan, 0], [50, 4, 200]], rtol=0.01
    )
    assert images.band.tolist() == ["low", "moderate", "none", "low"] and set(images.unit) == {"mm"}
    assert len(pd.read_csv("out/cracks.csv")) == 3 and len(list(Path("out/overlays").iterdir())) == 4
    report = Path("out/report.html").read_text()
    assert "<img src=x>" not in report and report.index("<h2>in/b/wall.png") < report.index("<h2>in/a/wall.png")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bar.png", "--masks", "--standard", "ltpp"], "needs a scale"),
        (["bar.png", "--masks", "--mm-per-px", "0"], "positive"),
        (["bar.png", "--masks", "--mm-per-px", "1", "--standard", "5,1"], "rising limits"),
        (["absent"], "absent does not exist"),
        (["bar.png"], "looks like a mask"),
        (["negative.png", "--masks"], "--invert"),
    ],
)
def test_refusals(cli, words, message):
    save_bar("bar.png")
    Image.fromarray(~np.array(Image.open("bar.png"))).save("negative.png")
    status, printed = cli("measure", *words, "--out", "out")
    assert status and message in printed


def test_a_found_mask_can_be_measured_again_in_place(cli):
    crack = generate_crack(10**6, 400, "branched")
    Image.fromarray(crack.photo).save("photo.png")
    assert cli("measure", "photo.png", "--out", ".")[0] == 0
    first, (mask,) = pd.read_csv("images.csv"), Path("masks").iterdir()
    assert first.length[0] == pytest.approx(crack.truth.length, rel=0.15) and first.unit[0] == "px"
    saved = mask.read_bytes()
    assert cli("measure", "masks", "--masks", "--out", ".")[0] == 0
    assert pd.read_csv("images.csv").length[0] == first.length[0] and mask.read_bytes() == saved


def test_masks_and_help_need_no_torch(tmp_path):
    save_bar(tmp_path / "bar.png")
    script = "import sys; sys.modules['torch'] = None; from xaipaper.cli import main; main()"
    for words in (["--help"], ["measure", "bar.png", "--masks", "--out", "out"]):
        subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, check=True)


def test_tiles_leave_no_seams(monkeypatch):
    photo = generate_crack(10**6, 512, "network").photo[:470]
    whole = xp.find_cracks(photo)
    monkeypatch.setattr(finder, "TILE", 320)
    assert whole.shape == (470, 512) and count(torch.tensor(xp.find_cracks(photo)), torch.tensor(whole)).dice() > 0.98


def test_the_shipped_segmenter_on_crack500(real_data):
    pairs = (sample.load() for sample in labelled_samples(real_data / "crack500") if sample.split == "test")
    sums = np.sum(
        [
            [(found & mask).sum(), found.sum() + mask.sum()]
            for photo, mask in pairs
            for found in [xp.find_cracks(photo)]
        ],
        0,
    )
    assert 2 * sums[0] / sums[1] >= 0.72
