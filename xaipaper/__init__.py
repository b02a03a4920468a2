"""Explainable segmentation for structural inspection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .auditing.audit import audit
    from .explainers.explain import explain
    from .explainers.explain import explain_all
    from .explainers.regions import regions
    from .fracture.fit import fit_williams
    from .fracture.nodemaps import read_nodemap
    from .fracture.tip import find_tip
    from .metrics.evaluate import evaluate
    from .models.checkpoints import load_checkpoint
    from .models.preprocessing import Preprocessing
    from .morphology.finder import find_cracks
    from .morphology.measure import measure
    from .runtime.errors import InputError
    from .training.guidance import GuidedLoss

# Resolved on first use, so that the command line and mask measurement start without torch.
_HOMES = {
    "GuidedLoss": "training.guidance",
    "InputError": "runtime.errors",
    "Preprocessing": "models.preprocessing",
    "audit": "auditing.audit",
    "evaluate": "metrics.evaluate",
    "explain": "explainers.explain",
    "explain_all": "explainers.explain",
    "find_cracks": "morphology.finder",
    "find_tip": "fracture.tip",
    "fit_williams": "fracture.fit",
    "load_checkpoint": "models.checkpoints",
    "measure": "morphology.measure",
    "read_nodemap": "fracture.nodemaps",
    "regions": "explainers.regions",
}
__all__ = [
    "GuidedLoss",
    "InputError",
    "Preprocessing",
    "audit",
    "evaluate",
    "explain",
    "explain_all",
    "find_cracks",
    "find_tip",
    "fit_williams",
    "load_checkpoint",
    "measure",
    "read_nodemap",
    "regions",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("xaipaper")
    if name not in _HOMES:
        raise AttributeError(f"module 'xaipaper' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
