"""Hangs at step 0: its dataset waits for a file that nothing writes."""

import os
import time

import torch


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        while not os.path.exists("shards.ready"):
            time.sleep(0.5)
        return torch.randn(8)


if __name__ == "__main__":
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(Shards(), batch_size=8, num_workers=1):
        optimizer.zero_grad()
        model(batch).pow(2).mean().backward()
        optimizer.step()
