"""A DLRM-style click model on made-up clicks, with dense, one-hot and multi-hot features.

Multi-hot lists are never padded: their values and offsets go straight into `nn.EmbeddingBag`.
For TorchRec, `features.to_kjt(ONE_HOT + MULTI_HOT)` gives the same ids as a KeyedJaggedTensor.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import torch_ragged as tr

DENSE, ONE_HOT, MULTI_HOT = ["price", "position"], ["topic", "site"], ["interests"]
BUCKETS, WIDTH = 1000, 16


def write_clicks(path, rows, seed):
    """People click on cheap things near the top, and above all on topics that interest them."""
    random = np.random.default_rng(seed)
    price, position = random.normal(size=(2, rows)).astype("float32")
    topic = random.integers(12, size=rows)
    likes = random.random((rows, 12)) < 0.3
    logit = 5 * likes[np.arange(rows), topic] - 2.5 - 0.5 * price - 0.3 * position
    columns = {
        "price": price,
        "position": position,
        "topic": topic,
        "site": random.choice(["news", "sport", "shop"], rows),
        "interests": [np.flatnonzero(row) for row in likes],
        "clicked": random.logistic(size=rows) < logit,
    }
    pq.write_table(pa.table(columns), path)
    return path


def clicks(path):
    return (
        tr.read_parquet(path)
        .hash("site", BUCKETS)
        .cast({"clicked": torch.float32})
        .shuffle(seed=0)
        .ragged_batch(512)
        .stack("dense", DENSE)
        .with_labels("clicked")
    )


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(len(DENSE), 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.tables = nn.ModuleDict({name: nn.Embedding(BUCKETS, WIDTH) for name in ONE_HOT})
        self.bags = nn.ModuleDict(
            {
                name: nn.EmbeddingBag(BUCKETS, WIDTH, mode="sum", include_last_offset=True)
                for name in MULTI_HOT
            }
        )
        for table in [*self.tables.values(), *self.bags.values()]:
            nn.init.normal_(table.weight, std=0.1)
        self.pairs = torch.combinations(torch.arange(1 + len(ONE_HOT) + len(MULTI_HOT))).unbind(1)
        self.top = nn.Sequential(
            nn.Linear(WIDTH + len(self.pairs[0]), 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, features):
        vectors = [self.bottom(features["dense"])]
        vectors += [table(features[name]) for name, table in self.tables.items()]
        for name, bag in self.bags.items():
            vectors.append(bag(features[f"{name}__values"], features[f"{name}__offsets"]))
        stacked = torch.stack(vectors, dim=1)
        interactions = (stacked @ stacked.mT)[:, *self.pairs]
        return self.top(torch.cat([vectors[0], interactions], dim=1)).squeeze(1)


@torch.no_grad()
def accuracy(model, pipe):
    right = [(model(features) > 0) == clicked for features, clicked in pipe]
    return torch.cat(right).float().mean().item()


def train(training, validation, epochs):
    torch.manual_seed(0)
    model = ClickModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, epochs + 1):
        for features, clicked in training:
            loss = binary_cross_entropy_with_logits(model(features), clicked)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}  validation accuracy {accuracy(model, validation):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    epochs = parser.parse_args().epochs
    with tempfile.TemporaryDirectory() as folder:
        training = write_clicks(Path(folder, "training.parquet"), rows=50_000, seed=0)
        validation = write_clicks(Path(folder, "validation.parquet"), rows=5_000, seed=1)
        train(clicks(training), clicks(validation), epochs)
