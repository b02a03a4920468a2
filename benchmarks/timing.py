"""Times contenders in turn, and measures their memory and arithmetic."""

import ctypes
import gc
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import nan, prod
from statistics import median
from time import perf_counter
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from xaipaper.runtime.devices import best_device, computing_in, reduced_dtype

Work = Callable[[int], Any]  # takes the number of the turn, which may choose the input
ROW_SECONDS = 25  # a row that has taken this long in two turns gets no third


@dataclass(frozen=True)
class Contest:
    work: str
    subject: str
    target: float  # the speed-up aimed at
    ours: Work
    peer: Work
    agreement: Callable[[Any, Any], float]  # of our result with the peer's; 1 is perfect
    reduced_peer: Work | None = None
    exact: Work | None = None  # ours in float32, unless it always is


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Seconds, and the result."""
    start, result = perf_counter(), work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - start, result


@contextmanager
def added_memory() -> Iterator[list[float]]:
    """The most MB that the block adds, on the GPU if there is one, as the list's only item."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before, peak = torch.cuda.memory_allocated(), [0.0]
        yield peak
        peak[0] = (torch.cuda.max_memory_allocated() - before) / 1e6
        return
    if platform.libc_ver()[0] == "glibc":
        # Neither may live on what the other left behind: free pages, or our higher M_TRIM_THRESHOLD.
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(-1, 2**26)  # the most that glibc reaches by itself
    process, done, peak = psutil.Process(), threading.Event(), [0.0]
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], (process.memory_info().rss - before) / 1e6)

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
    side = 64 if device.type == "cpu" else 512
    x = torch.randn(4, 128, side, side).to(device, reduced_dtype(device), memory_format=torch.channels_last)
    return 2 * 9 * 128 * x.numel() / min(timed(conv, x)[0] for _ in range(30))


def flop_counter() -> FlopCounterMode:
    """PyTorch's counter, taught the fused convolutions."""

    def fused(position: int) -> Callable[..., int]:
        return lambda *shapes, out_shape, **_: 2 * prod(out_shape) * prod(shapes[position][1:])

    known = {}
    if torch.backends.mkldnn.is_available():
        known = {torch.ops.mkldnn._convolution_pointwise: fused(1), torch.ops.mkldnn._convolution_pointwise_: fused(2)}
    return FlopCounterMode(display=False, custom_mapping=known)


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


def run_contest(contest: Contest, repeats: int, peak: float, brief: bool = False) -> dict[str, Any]:
    """One row of the table. Ours and the peer alternate; the extra columns, which `brief` leaves out, are timed once."""
    times: dict[str, list[float]] = {"ours": [], "peer": []}
    memory, agreements, results = dict.fromkeys(times, 0.0), [], {}
    flops, reduced_peer, exact, same = nan, nan, nan, nan
    if not brief:
        with flop_counter() as counter:  # also warms up ours
            contest.ours(0)
        flops = counter.get_total_flops() or nan
    for turn in range(repeats):
        if turn >= 2 and sum(map(sum, times.values())) > ROW_SECONDS:
            break
        for name, work in [("ours", contest.ours), ("peer", contest.peer)]:
            with added_memory() as used:
                seconds, results[name] = timed(work, turn)
            times[name].append(seconds)
            memory[name] = max(memory[name], used[0])
        agreements.append(contest.agreement(results["ours"], results["peer"]))
    if contest.exact and not brief:
        with added_memory():
            exact, reference = timed(contest.exact, len(agreements) - 1)
        same = contest.agreement(results["ours"], reference)
    if contest.reduced_peer and not brief:
        with added_memory(), suppress(TypeError):  # NumPy has no bfloat16, and some peers convert activations
            reduced_peer = timed(contest.reduced_peer, 0)[0]
    ours, peer = median(times["ours"]), median(times["peer"])
    return {
        "work": contest.work,
        "subject": contest.subject,
        "ours_s": ours,
        "peer_s": peer,
        "speed_up": peer / ours,
        "target": contest.target,
        "repeats": len(agreements),
        "ours_fp32_s": exact,
        "peer_16_bit_s": reduced_peer,
        "agrees_with_peer": min(agreements),
        "agrees_with_fp32": same,
        "share_of_peak": flops / times["ours"][0] / peak,
        "ours_mb": round(memory["ours"]),
        "peer_mb": round(memory["peer"]),
    }
