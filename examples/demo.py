"""From GroupLens's MovieLens ratings to a next-movie model, through a plain DataLoader."""

import argparse
import tempfile
from statistics import fmean

import torch
from movielens import NUM_ITEMS, write_histories
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader
from tqdm import tqdm

import torch_ragged as tr


class NextMovie(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.movies = nn.Embedding(NUM_ITEMS + 1, width)
        self.reader = nn.GRU(width, width, batch_first=True)
        nn.init.normal_(self.movies.weight, std=0.2)

    def forward(self, batch):
        """The loss of ranking each next movie against one that the user never rated."""
        taste, _ = self.reader(self.movies(batch["item_id"]))
        lead = taste * (self.movies(batch["target"]) - self.movies(batch["negatives"]))
        return softplus(-lead.sum(-1))[batch["item_id__mask"]].mean()


def show_a_batch(histories):
    print(f"The file's columns:\n{histories.schema}\n")
    batch = next(iter(histories.ragged_batch(4).pad(side="left", max_len=24, keep="last")))
    print(f"Four users' last 24 movies, padded on the left:\n{batch}")
    torch.set_printoptions(linewidth=160)
    print(batch["item_id"], end="\n\n")


def train(histories, epochs):
    pipe = (
        histories.select("item_id")
        .shuffle(seed=0)
        .shard()
        .next_item("item_id", target="target")
        .sample_negatives("item_id", NUM_ITEMS, like="target")
        .ragged_batch(64)
        .pad(side="left", max_len=50, keep="last", mask=True)
    )
    print(f"Training on:\n{pipe!r}\n")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    model = NextMovie()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with tqdm(total=epochs * len(pipe), unit="batch") as bar:
        for epoch in range(1, epochs + 1):
            losses = []
            for batch in DataLoader(pipe):  # each pass is shuffled anew
                loss = model(batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
                bar.update()
            if epoch in (1, epochs) or epoch % 5 == 0:
                bar.write(f"epoch {epoch:2}  loss {fmean(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    with tempfile.TemporaryDirectory() as folder:
        histories = tr.read_parquet(write_histories(folder))
        show_a_batch(histories)
        train(histories, epochs)
