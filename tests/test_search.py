"""The search keeps its trials in Optuna's storage."""

import optuna
import pytest

from xaipaper.models.checkpoints import ModelSpec
from xaipaper.runtime.jobs import Jobs
from xaipaper.training import search as module
from xaipaper.training.loop import Recipe
from xaipaper.training.segmenter import Plan

BASE = Plan(ModelSpec(family="unet"), Recipe(epochs=1, batch_size=1, learning_rate=1))
TRIALS = 12  # past the ten random ones that TPE starts with


@pytest.fixture
def tried(monkeypatch):
    """The plans that were trained. `run_trial.kills` holds the numbers of the trials to interrupt."""
    plans = []

    def run_trial(plan, train, val):
        if len(plans) in run_trial.kills:
            run_trial.kills.remove(len(plans))
            raise KeyboardInterrupt
        plans.append(plan)
        return -abs(plan.dice_weight - 0.6)

    run_trial.kills = set()
    monkeypatch.setattr(module, "run_trial", run_trial)
    return plans


def search(folder):
    return module.search(BASE, None, None, TRIALS, Jobs(folder))


def test_an_interrupted_search_goes_on_as_it_would_have(tmp_path, tried):
    best, whole = search(tmp_path / "whole"), tried.copy()
    assert (
        best == min(whole, key=lambda plan: abs(plan.dice_weight - 0.6))
        and len({p.dice_weight for p in whole}) == TRIALS
    )
    tried.clear()
    module.run_trial.kills = {3, 11}
    folder = tmp_path / "50% done?"
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            search(folder)
    assert search(folder) == best and tried == whole and len(list(folder.glob("search/*.db"))) == 1


def test_a_damaged_study_is_rebuilt_from_the_cached_trials(tmp_path, tried):
    best = search(tmp_path)
    (path,) = tmp_path.glob("search/*.db")
    assert len(optuna.load_study(study_name=None, storage=f"sqlite:///{path}").trials) == TRIALS
    path.write_bytes(path.read_bytes()[:5000])
    assert search(tmp_path) == best and len(tried) == TRIALS
