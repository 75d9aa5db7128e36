"""Trains a small CNN to tell the direction of noisy stripes, then serves it with packed weights."""

import torch
import torch.nn.functional as F
from torch import nn


def stripes(count):
    """Images of a wave that runs in one of four directions, and which one."""
    labels = torch.randint(4, (count,))
    angles = labels.view(-1, 1, 1, 1) * torch.pi / 4
    rows, columns = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
    waves = torch.sin(rows * angles.cos() + columns * angles.sin() + 6 * torch.rand_like(angles))
    return waves + torch.randn_like(waves), labels


torch.manual_seed(0)
net = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
    *(nn.Flatten(), nn.Linear(32, 4)),
)

fast = torch.compile(net, backend="tensmith")
optimizer = torch.optim.Adam(net.parameters(), 0.01)
for step in range(61):
    images, labels = stripes(32)
    optimizer.zero_grad()
    loss = F.cross_entropy(fast(images), labels)
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step:2}: loss {loss.item():.3f}")

served = torch.compile(net.eval(), backend="tensmith", options={"freeze": True})
images, labels = stripes(500)
with torch.inference_mode():
    print(f"accuracy {(served(images).argmax(1) == labels).float().mean():.0%}")
