"""Trains on the CPU, and fails on a GPU: `.to()` does not find layers in a plain list."""

import torch
from torch import nn


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Linear(8, 8) for _ in range(2)]
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        for block in self.blocks:
            x = block(x).relu()
        return self.head(x)


device = "cuda" if torch.cuda.is_available() else "cpu"
model = Stack().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(64, 8, device=device)
for _ in range(10):
    optimizer.zero_grad()
    model(inputs).pow(2).mean().backward()
    optimizer.step()
