"""Geometry against drawn shapes, whose answers are known."""

import numpy as np
import pytest
from skan import Skeleton

import xaipaper as xp
from xaipaper.data.cracks import generate_crack
from xaipaper.data.masks import read_mask
from xaipaper.metrics.morphology import components_and_cycles

Y, X = np.mgrid[:220, :220] - np.array([109.7, 109.55])[:, None, None]


def bar(length, width, degrees, shift=0):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (abs(X * cos - Y * sin - shift) <= length / 2) & (abs(X * sin + Y * cos) <= width / 2)


def poses(mask):
    return [np.rot90(mask, turns)[::step] for turns in range(4) for step in (1, -1)]


@pytest.mark.parametrize("width", [2, 3, 5, 8, 11, 20])
def test_bars_at_every_angle(width):
    for degrees in range(0, 180, 3):
        found = xp.measure(bar(100, width, degrees))
        assert found.length == pytest.approx(100, rel=0.02)
        assert found.mean_width == pytest.approx(width, rel=0.05, abs=0.3)
        assert found.tortuosity <= 1.01 and found.topology == "linear"
        assert abs((found.orientation - degrees + 90) % 180 - 90) < 1.5


@pytest.mark.parametrize("seed", range(40))
def test_arcs(seed):
    radius, width, start = np.random.default_rng(seed).uniform((35, 2.5, 0), (95, 14, 6.28))
    span = 110 / radius
    found = xp.measure((abs(np.hypot(X, Y) - radius) <= width / 2) & ((np.arctan2(Y, X) - start) % (2 * np.pi) <= span))
    assert found.length == pytest.approx(110, rel=0.02) and found.mean_width == pytest.approx(width, rel=0.05, abs=0.3)
    assert found.tortuosity == pytest.approx(
        span / 2 / np.sin(span / 2), rel=0.06
    )  # straight ends widen a tight arc's chord


@pytest.mark.parametrize("width", [1.5, 3, 6, 15])
def test_t_y_and_x_have_one_junction(width):
    for a in range(0, 180, 11):
        tee, wye = (
            bar(160, width, a) | bar(70, width, a + 90, 35),
            np.any([bar(80, width, a + turn, 40) for turn in (0, 120, 240)], 0),
        )
        crosses = [bar(160, width, a) | bar(160, width, a + turn) for turn in (45, 60, 90)]
        assert [xp.measure(shape).junction_count for shape in (tee, wye, *crosses)] == [1] * 5


def test_an_oblique_line_is_not_read_long_as_skan_reads_it():
    line = np.zeros((60, 110), bool)
    line[5 + np.arange(101) // 2, 5 + np.arange(101)] = True
    found = xp.measure(line)
    assert found.length == pytest.approx(111.8, rel=0.02) and found.tortuosity < 1.005
    assert Skeleton(line).path_lengths().sum() > 120


@pytest.mark.parametrize("ring", [np.array([[0, 1, 0], [1, 0, 1], [0, 1, 1]]), abs(np.hypot(X, Y) - 50) < 3])
def test_a_ring(ring):
    found = xp.measure(ring)
    assert (found.cycle_count, found.junction_count, len(found.branches[0])) == (1, 0, 1) and np.isnan(found.tortuosity)


def test_spurs_go_and_real_branches_stay():
    mask = np.zeros((60, 120), bool)
    mask[10:15, 10:110] = mask[8:10, 30:32] = True
    mask[12, 80] = False
    assert (xp.measure(mask).topology, len(xp.measure(mask).branches[0])) == ("linear", 1)
    mask[15:45, 60:63] = True
    found = xp.measure(mask)
    assert found.junction_count == 1 and found.length == pytest.approx(132.5, rel=0.02) and found.max_width < 6.5


@pytest.mark.parametrize("mask", [np.zeros((5, 5)), np.pad([[1]], 3), np.ones((1, 1))])
def test_nothing_to_measure(mask):
    found = xp.measure(mask)
    assert found.length == 0 and np.isnan(found.mean_width) and found.cracks.empty and found.profile.empty


def test_a_round_patch_is_not_lost():
    found = xp.measure(np.hypot(*np.mgrid[-25:26, -25:26]) <= 20)
    assert found.length == pytest.approx(41, abs=1.5) and found.area == 1257


def test_a_taper_has_a_profile():
    found = xp.measure((abs(X) < 100) & (abs(Y) < 6 + X / 25), mm_per_px=0.5)
    inner = found.profile[found.profile.x.between(30, 190)]
    np.testing.assert_allclose(inner.width, 6 + (inner.x - 109.55) / 25, atol=0.5)
    assert found.max_width == pytest.approx(10, abs=0.6) and found.mean_width == pytest.approx(6, rel=0.02)


def test_later_stages_follow_a_corrected_skeleton():
    mask = bar(160, 7, 0) | bar(70, 7, 90, 35)
    corrected = xp.measure(mask).skeleton & (Y > -1)
    assert xp.measure(mask, skeleton=corrected).topology == "linear"
    assert xp.measure(mask, junctions=[[110, 50], [110, 80], [110, 110]]).topology == "complex"


def test_generated_cracks_are_measured_truly():
    pairs = [(xp.measure(crack.mask), crack.truth) for crack in (generate_crack(seed, 192) for seed in range(30))]
    # Two junctions that nearly touch can be read as one.
    assert sum(abs(found.junction_count - truth.junction_count) for found, truth in pairs) <= 1
    assert all(found.cycle_count == truth.cycle_count for found, truth in pairs)
    assert [found.length / truth.length for found, truth in pairs] == pytest.approx([1] * 30, abs=0.06)


@pytest.mark.parametrize("seed", range(60))
def test_any_mask_keeps_its_topology_and_measures_alike_in_every_pose(seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.random((9, 11)) < rng.random(), np.ones((1 + seed % 5,) * 2, bool))
    found = xp.measure(mask)
    assert components_and_cycles(found.skeleton) == components_and_cycles(found.mask)
    assert not (found.skeleton & ~found.mask).any()
    assert found.cracks.length.sum() == pytest.approx(found.length)
    assert xp.measure(np.pad(mask, 7), 2).length == pytest.approx(2 * found.length)
    assert [xp.measure(pose).length for pose in poses(mask)] == pytest.approx([found.length] * 8)


def test_real_masks_measure_alike_in_every_pose(real_data):
    for path in sorted((real_data / "crack500/valcrop").glob("*.png"))[::4]:
        mask = read_mask(path)
        found = xp.measure(path)
        assert [xp.measure(pose).length for pose in poses(mask)] == pytest.approx([found.length] * 8, rel=0.01)
        assert found.area == pytest.approx(mask.sum(), rel=0.05) and found.length < mask.sum()
