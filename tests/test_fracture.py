import gzip
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import griddata

import xaipaper as xp
from xaipaper.fracture.grids import Gridder, Window
from xaipaper.fracture.nodemaps import Nodemap, write_nodemap
from xaipaper.fracture.series import normalise, read_series
from xaipaper.fracture.simulator import Experiment, Specimen

UNSEEN = 10**6  # seeds below this one trained the tip finder


@given(
    columns=st.sampled_from([10, 11, 14]),
    form=st.sampled_from(
        [("; ", "."), (";", ","), ("\t", "."), ("\t", ","), (",", "."), (", ", "."), ("  ", "."), (",", ",")]
    ),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["cp1252", "utf-8", "utf-8-sig"]),
    zipped=st.booleans(),
    padded=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_nodemap_reads_alike_however_it_was_saved(columns, form, ending, encoding, zipped, padded, seed):
    (separator, decimal), values = form, np.random.default_rng(seed).normal(0, 30, (6, columns)).round(6)
    values[:, 0], values[2, 5], values[4, 1:] = range(6), np.nan, 0
    cells = [[f"{value:.6f}".replace(".", decimal) for value in row] for row in values]
    rows = [
        separator.join(f'"{cell}"' if separator == decimal else cell for cell in row) + separator * padded
        for row in cells
    ]
    blank = separator * (columns - 1) * padded
    lines = ["# Calibration object: 250x200mm²", f"# Kraft: 49929{decimal}5 N", blank, *rows[:3], blank, *rows[3:], ""]
    content = ending.join(lines).encode(encoding)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "AllDataPoints_1_407.txt" + ".gz" * zipped)
        path.write_bytes(gzip.compress(content) if zipped else content)
        nodemap = xp.read_nodemap(path)
    np.testing.assert_allclose(np.c_[nodemap.positions, nodemap.displacements], values[[0, 1, 3, 5]][:, [1, 2, 4, 5]])
    assert (nodemap.stage, nodemap.force_n) == (407, 49929.5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("1;2;3\n" * 5, "3 columns"),
        ("#\n" + "1;2;3;4;5;6;7;8;9;0\n" * 3 + "1;2;oops;4;5;6;7;8;9;0", "line 5 has 'oops'"),
    ],
)
def test_what_is_no_nodemap_is_named(tmp_path, content, cause):
    (tmp_path / "other.txt").write_text(content)
    with pytest.raises(xp.InputError, match=f"other.txt.*{cause}"):
        xp.read_nodemap(tmp_path / "other.txt")


def test_titled_columns_may_be_moved_and_added_to(tmp_path):
    rows = "".join(f"{n};0,5;{2 * n};0,25;checked\n" for n in (1, 2, 3))
    (tmp_path / "a.csv").write_text(f"y_undef [mm];v [mm];x_undef [mm];u [mm];note\n{rows}")
    nodemap = xp.read_nodemap(tmp_path / "a.csv")
    assert (nodemap.positions[2].tolist(), nodemap.displacements[2].tolist()) == ([6, 3], [0.25, 0.5])
    (tmp_path / "a.csv").write_text(f"y [mm];v [m];x [mm];u [m];note\n{rows}")
    with pytest.raises(xp.InputError, match="not in mm"):
        xp.read_nodemap(tmp_path / "a.csv")


def test_gridding_agrees_with_scipy():
    nodes, window = Specimen(Experiment(), Window(), 0).stage(30), Window(80, pixels=64)
    x, y = np.meshgrid(np.linspace(0, 80, 64), np.linspace(-40, 40, 64))
    expected = griddata(nodes.positions, nodes.displacements, (x, y)).transpose(2, 0, 1)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(Gridder(window)(nodes), expected, atol=1e-6)


def test_the_zenodo_layout_gives_mirrored_fields_at_maximum_force(tmp_path):
    raw = tmp_path / "S_160_4.7/raw"
    for folder in ("Nodemaps", "GroundTruth"):
        (raw / folder).mkdir(parents=True)
    positions = np.array([[-80.0, -40], [80, -40], [-80, 40], [80, 40]])
    for stage, load in enumerate([0, 0, 0.1, 0.5, 0.8, 1, 0.5, 0.1, 0.5, 0.8, 0.99, 0.5], 2):
        name = f"S_160_4.7_AllDataPoints_{stage}"
        write_nodemap(Nodemap(positions, 1e-3 * load * positions, force_n=5e4 * load), raw / f"Nodemaps/{name}.txt")
        label = np.zeros((256, 256))
        label[130, 255 - stage] = 2
        if load > 0.9:
            np.savetxt(raw / f"GroundTruth/{name}_left.txt", label)
    fields = read_series(tmp_path, "val", 166, 256)
    np.testing.assert_allclose(fields.tips, [[130, 7], [130, 12]], atol=1e-4)
    np.testing.assert_allclose(fields.displacements[0, :, 0, -1], [0.07, -0.035], atol=1e-6)
    with pytest.raises(xp.InputError, match=r"S_950_1\.6"):
        read_series(tmp_path, "far", 1, 256)


@pytest.mark.parametrize("seed", range(UNSEEN, UNSEEN + 4))
def test_the_tip_is_found_despite_holes_and_whatever_the_scale(seed):
    specimen, length = Specimen(Experiment(), Window(), seed), 12 + 13 * (seed % 4)
    field = Gridder(Window())(specimen.stage(length))
    field[:, 30:45, 200:220] = field[0, 140, 100] = np.nan
    tip, large = xp.find_tip(field), xp.find_tip(torch.tensor(50 * field + 3), 700, origin_mm=(5, -2))
    assert np.hypot(*(specimen.tip(length) - (tip.x_mm, tip.y_mm))) < 1
    assert (large.x_mm, large.y_mm) == pytest.approx((10 * tip.x_mm + 5, 10 * tip.y_mm - 2), abs=0.05)


def test_no_tip_is_an_answer():
    specimen, zeros = Specimen(Experiment(), Window(), UNSEEN), np.zeros((2, 256, 256))
    for nothing in (zeros, zeros + 0.3, zeros * np.nan, specimen.stage(30, load=0), specimen.stage(-20, other_tip=-30)):
        assert xp.find_tip(nothing) is None
    assert not normalise(torch.full((1, 2, 8, 8), 0.3)).any()


def test_missing_nodes_stay_out_of_the_fit():
    specimen = Specimen(Experiment(noise=0, wander=0, spots=0), Window(), 0)
    nodes = specimen.stage(30)
    holed = replace(
        nodes, displacements=np.where(np.arange(len(nodes.positions))[:, None] % 5, nodes.displacements, np.nan)
    )
    assert xp.fit_williams(holed, (30, 0)).k_i == pytest.approx(xp.fit_williams(nodes, (30, 0)).k_i, rel=1e-3)
    with pytest.raises(xp.InputError, match="usable nodes"):
        xp.fit_williams(nodes, (300, 0))


def test_the_command_carries_on_past_a_bad_file(cli, tmp_path):
    right, left = (Specimen(Experiment(wander=0), Window(side=side), UNSEEN + 1) for side in ("right", "left"))
    for stage, load in [(2, 0), (10, 1)]:
        halves = right.stage(30, load), left.stage(30, load)
        parts = [
            (half.positions[keep], half.displacements[keep])
            for half, sign in zip(halves, (1, -1))
            for keep in [sign * half.positions[:, 0] > 0]
        ]
        write_nodemap(Nodemap(*map(np.concatenate, zip(*parts))), tmp_path / f"=stage_{stage}.txt")
    (tmp_path / "notes.txt").write_text("not a nodemap")
    status, printed = cli("tip", ".", "--out", "out")
    assert status == 1 and "notes.txt" in printed
    tips = pd.read_csv("out/tips.csv")
    assert tips.status.tolist() == ["no tip", "no tip", "ok", "ok"] and tips.file[0] == "'=stage_2.txt"
    np.testing.assert_allclose(tips.x_mm[2:], [30, -30], atol=1)
    np.testing.assert_allclose(tips.k_i[2:], 66.4 * np.sqrt(np.pi * 0.03 / np.cos(np.pi * 30 / 160)), rtol=0.1)


def test_measured_tips_are_within_a_millimetre(real_data):
    measured = np.load(real_data / "dic/s160_4.7_right.npz")
    for field, truth in zip(measured["displacement"], measured["tip_xy_mm"], strict=True):
        tip = xp.find_tip(field)
        assert np.hypot(*(truth - (tip.x_mm, tip.y_mm))) < 1


def test_finite_element_results(real_data):
    def fit(name, length):
        return xp.fit_williams(real_data / f"dic/fe/{name}.txt.gz", tip=(length, 0), youngs_modulus=72e3, poisson=0.33)

    published = fit("File_F_10000.0_a_0.5_B_200.0_H_200.0", 50)
    assert published.k_i == pytest.approx(11.62, rel=0.01) and published.t_stress == pytest.approx(-30.64, rel=0.03)
    assert fit("File_F_10000.0_a_0.3_B_200.0_H_200.0", 30).k_i == pytest.approx(8.13, rel=0.03)
    assert fit("MT_W160_a40_Nodemap", 40).k_i == pytest.approx(26.35, rel=0.03)


def test_aramis_headers(real_data):
    found = [xp.read_nodemap(path) for path in sorted((real_data / "dic/format_samples").glob("aramis*"))]
    assert [(len(item.positions), item.stage, round(item.force_n)) for item in found] == [
        (20, 407, 49929),
        (5, 52, 14986),
    ]
