"""Times contenders in turn, and measures their memory and arithmetic."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import nan
from statistics import median
from time import perf_counter
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from xaipaper.runtime.devices import best_device, computing_in, reduced_dtype

Work = Callable[[], Any]
ROW_SECONDS = 8  # a row that has taken this long is not repeated again


@dataclass(frozen=True)
class Contest:
    work: str
    subject: str
    target: float  # the speed-up aimed at
    ours: Work
    peer: Work
    agreement: Callable[[Any, Any], float]  # of our result with the peer's; 1 is perfect
    reduced_peer: Work | None = None
    exact: Work | None = None  # ours in float32


def seconds(work: Work) -> float:
    start = perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - start


@contextmanager
def peak_memory() -> Iterator[list[float]]:
    """The process's largest resident size in MB during the block, as the list's only item."""
    gc.collect()
    process, done, peak = psutil.Process(), threading.Event(), [0.0]

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], process.memory_info().rss / 1e6)
            if done.wait(0.01):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def convolution_peak() -> float:
    """FLOP per second of a large 3x3 convolution in the device's fastest precision."""
    device = best_device()
    conv = torch.nn.Conv2d(128, 128, 3, padding=1).to(device, reduced_dtype(device)).requires_grad_(False)
    x = torch.randn(4, 128, 64, 64).to(device, reduced_dtype(device), memory_format=torch.channels_last)
    return 2 * 9 * 128 * x.numel() / min(seconds(lambda: conv(x)) for _ in range(30))


def in_16_bits(model: torch.nn.Module) -> torch.nn.Module:
    """The model under autocast, returning float32, as a user of a peer would wrap it."""

    class Reduced(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            with computing_in(reduced_dtype(x.device), x.device):
                return self.model(x).float()

    return Reduced().eval()


def run_contest(contest: Contest, repeats: int, peak: float) -> dict[str, Any]:
    """One row of the table. The contenders alternate, and the times are medians."""
    with FlopCounterMode(display=False) as counter:  # also warms up ours
        contest.ours()
    contenders = {"ours": contest.ours, "peer": contest.peer, "reduced_peer": contest.reduced_peer}
    times: dict[str, list[float]] = {name: [] for name, work in contenders.items() if work}
    results, memory = {}, {}
    for _ in range(repeats):
        if sum(map(sum, times.values())) > ROW_SECONDS:
            break
        for name in list(times):
            try:
                with peak_memory() as used:
                    times[name].append(seconds(lambda name=name: results.update({name: contenders[name]()})))
                memory[name] = used[0]
            except TypeError:  # NumPy has no bfloat16, and some peers convert activations
                if name != "reduced_peer":
                    raise
                del times[name]
    ours, peer = median(times["ours"]), median(times["peer"])
    return {
        "work": contest.work,
        "subject": contest.subject,
        "ours_s": ours,
        "peer_s": peer,
        "peer_16_bit_s": median(times.get("reduced_peer", [nan])),
        "speed_up": peer / ours,
        "target": contest.target,
        "repeats": len(times["ours"]),
        "agrees_with_peer": contest.agreement(results["ours"], results["peer"]),
        "agrees_with_fp32": contest.agreement(results["ours"], contest.exact()) if contest.exact else nan,
        "share_of_peak": counter.get_total_flops() / ours / peak or nan,
        "ours_mb": round(memory["ours"]),
        "peer_mb": round(memory["peer"]),
    }
