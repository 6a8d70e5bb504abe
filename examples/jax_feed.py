"""Feeding JAX from `Batch.to_numpy()`: learn each movie's rating. Needs `pip install jax`."""

import tempfile

import jax
import jax.numpy as jnp
import torch
from movielens import NUM_ITEMS, write_histories

import torch_ragged as tr


def loss_of(ratings, batch):
    errors = ratings[batch["item_id"]] - batch["rating"]
    return jnp.mean(errors**2, where=batch["item_id__mask"])


@jax.jit
def step(ratings, batch):
    loss, slope = jax.value_and_grad(loss_of)(ratings, batch)
    return ratings - 50 * slope, loss


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pipe = (
            tr.read_parquet(write_histories(folder), columns=["item_id", "rating"])
            .shuffle(seed=0)
            .cast(item_id=torch.int32)  # checked here; JAX would narrow int64 without a word
            .ragged_batch(64, drop_last=True)  # with max_len, one shape and so one compilation
            .pad(max_len=100, keep="last", mask=True)
        )
        ratings = jnp.zeros(NUM_ITEMS + 1)
        for epoch in range(1, 11):
            for batch in pipe:
                ratings, loss = step(ratings, batch.to_numpy())
            print(f"epoch {epoch:2}  loss {loss:.3f}")
