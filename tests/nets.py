"""Small models whose explanations can be reasoned about."""

import torch
from torch import nn


def small_net(classes=1, inplace=False):
    torch.manual_seed(1)
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding=1),
        nn.ReLU(inplace),
        nn.Conv2d(6, 6, 3, padding=1),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace),
        nn.Conv2d(6, classes, 1),
    )


class Wrapped(nn.Module):
    """`net` with its output passed through `change`."""

    def __init__(self, net, change):
        super().__init__()
        self.net, self.change = net, change

    def forward(self, x):
        return self.change(self.net(x))


def images(count=1, size=(16, 24), channels=3):
    """Noise on a ramp, so that superpixels differ."""
    return torch.randn(count, channels, *size, generator=torch.Generator().manual_seed(2)) + torch.linspace(
        -2, 2, size[1]
    )
