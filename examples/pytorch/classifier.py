"""A project's own training code, which knows nothing of the plugin."""

import torch
from torch import nn


def build():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))


def train(epochs):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = build().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = torch.utils.data.DataLoader(torch.randn(512, 8), batch_size=32)
    for _ in range(epochs):
        for batch in loader:
            inputs = batch.to(device)
            loss = nn.functional.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model, {"loss": loss.item()}


def save(model, path):
    torch.save(model.state_dict(), path)


def load(path):
    model = build()
    model.load_state_dict(torch.load(path, map_location="cpu"))
    return model
