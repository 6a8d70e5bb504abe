"""Train from a Ray Data shard: Ray reads and splits the rows, and a pipe pads them.

The data is GroupLens's MovieLens. Needs Ray: pip install "ray[data]" aiohttp
"""

import tempfile
from pathlib import Path

import ray
import torch
from movielens import NUM_ITEMS, write_histories

import torch_ragged as tr


@ray.remote(num_cpus=0)
def train(shard, num_items=NUM_ITEMS + 1, epochs=5):
    pipe = (
        tr.from_batches(lambda: shard.iter_batches(batch_format="pyarrow", batch_size=None))
        .select("item_id")
        .shuffle()
        .next_item("item_id")
        .ragged_batch(32)
        .pad(side="left", max_len=10, keep="last")
    )
    model = torch.nn.Sequential(torch.nn.Embedding(num_items, 32), torch.nn.Linear(32, num_items))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    means = []
    for _ in range(epochs):
        losses = []
        for batch in pipe:
            logits, targets = model(batch["item_id"]).flatten(0, 1), batch["target"].flatten()
            loss = torch.nn.functional.cross_entropy(logits, targets, ignore_index=0)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        means.append(sum(losses) / len(losses))
    return means


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = write_histories(Path(folder))
        ray.init(include_dashboard=False)
        # Under Ray Train, this is ray.train.get_dataset_shard().
        (shard,) = ray.data.read_parquet(str(path)).streaming_split(1)
        for epoch, loss in enumerate(ray.get(train.remote(shard))):
            print(f"epoch {epoch}: loss {loss:.3f}")
