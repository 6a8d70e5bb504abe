"""Keras `model.fit` on GroupLens's MovieLens: guess each user's last movie from those before it."""

import argparse
import tempfile

import keras
import tensorflow as tf
from movielens import NUM_ITEMS, write_histories

import torch_ragged as tr

MAX_LEN = 50


class MeanOfRow(keras.layers.Layer):
    def call(self, rows):
        return tf.reduce_mean(rows, axis=1)


def ragged_model(width=32):
    """The mean of a history's embeddings. Nothing is padded."""
    history = keras.Input([None], dtype="int64", ragged=True, name="item_id")
    taste = MeanOfRow()(keras.layers.Embedding(NUM_ITEMS + 1, width)(history))
    return keras.Model({"item_id": history}, keras.layers.Dense(NUM_ITEMS + 1)(taste))


def padded_model(width=32):
    """Padding on the left puts every user's latest movies in the last places."""
    history = keras.Input([MAX_LEN], dtype="int64", name="item_id")
    latest = keras.layers.Embedding(NUM_ITEMS + 1, width)(history[:, -5:])
    taste = keras.layers.Flatten()(latest)
    return keras.Model({"item_id": history}, keras.layers.Dense(NUM_ITEMS + 1)(taste))


def train(path, form, epochs):
    pipe = (
        tr.read_parquet(path, columns="item_id")
        .shuffle(seed=0)
        .alias(last="item_id")
        .slice("last", start=-1)
        .slice("item_id", start=-MAX_LEN - 1, stop=-1)
        .ragged_batch(64)
        .pad("last", max_len=1)
    )
    if form == "padded":
        pipe = pipe.pad("item_id", side="left", max_len=MAX_LEN)
    dataset = tr.tf_bridge.to_dataset(pipe.with_labels("last"))

    keras.utils.set_random_seed(0)
    model = padded_model() if form == "padded" else ragged_model()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, jit_compile=False)
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=2)  # the pipe shuffles each epoch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=["ragged", "padded"], default="ragged")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train(write_histories(folder), args.form, args.epochs)
