"""Explainable segmentation for structural inspection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .explainers.explain import explain
    from .metrics.evaluate import evaluate
    from .runtime.errors import InputError

# Resolved on first use, so that the command line and mask measurement start without torch.
_HOMES = {
    "InputError": "runtime.errors",
    "evaluate": "metrics.evaluate",
    "explain": "explainers.explain",
}
__all__ = ["InputError", "evaluate", "explain"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("xaipaper")
    if name not in _HOMES:
        raise AttributeError(f"module 'xaipaper' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
