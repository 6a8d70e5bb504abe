"""The small model and the pipe that the trainer examples share."""

import argparse
import tempfile
from pathlib import Path

from torch import nn
from torch.nn import functional

import torch_ragged as tr


class NextMovie(nn.Module):
    """Scores every movie from the mean of those that a user has seen."""

    def __init__(self, num_items):
        super().__init__()
        self.history = nn.EmbeddingBag(num_items + 1, 32, padding_idx=0)
        self.scores = nn.Linear(32, num_items + 1)

    def forward(self, history, labels):
        logits = self.scores(self.history(history))
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


def histories(path):
    """Batches of `history`, up to 20 movies, and `labels`, the movie that came next."""
    return (
        tr.read_parquet(path, columns="item_id")
        .shuffle(seed=0)
        .shard()
        .ragged_batch(32)
        .pad(side="left", max_len=21, keep="last")
        .map(split_last)
    )


def split_last(batch):
    return {"history": batch["item_id"][:, :-1], "labels": batch["item_id"][:, -1]}


def run(train, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", help="Parquet with item_id lists; by default, MovieLens")
    parser.add_argument("--items", type=int, default=9066, help="the largest id")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True, help="a folder for checkpoints")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    # A state accepts any copy of its data, so each process may write its own.
    with tempfile.TemporaryDirectory() as folder:
        if args.data is None:
            from movielens import write_histories

            args.data = write_histories(folder)
        train(NextMovie(args.items), histories(args.data), args.epochs, args.out)
