"""Fine-tune a tiny transformers model on packed documents, with no padding at all.

`--data` is Parquet with aligned `input_ids` (bytes, 0 to 255) and `labels` lists, where -100 marks
the prompt. The default is made-up sums. A real model and its own tokens work the same way.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import torch_ragged as tr

TINY = LlamaConfig(
    vocab_size=256,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
)


def write_sums(path):
    rows = []
    for terms in itertools.chain(*(itertools.product(range(6), repeat=n) for n in (2, 3))):
        prompt = f"What is {' plus '.join(map(str, terms))}? ".encode()
        answer = f"It is {sum(terms)}.".encode()
        rows.append({"input_ids": [*prompt, *answer], "labels": [-100] * len(prompt) + [*answer]})
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def train(path, length, epochs):
    pipe = (
        tr.read_parquet(path, columns=["input_ids", "labels"])
        .shuffle(seed=0)
        .shard()
        .pack(length, by="input_ids", overflow="split")
        .ragged_batch(2)
    )

    torch.manual_seed(0)
    model = LlamaForCausalLM(TINY)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    for epoch in range(1, epochs + 1):
        losses, fills = [], []
        for batch in pipe:
            # One sequence, in which no document attends to another or predicts its first token.
            loss = model(**batch.padding_free("input_ids", labels="labels")).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            fills += (batch.ragged("input_ids").lengths / length).tolist()
        print(f"epoch {epoch:2}  loss {fmean(losses):.3f}  rows {fmean(fills):.1%} full")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Parquet file or folder")
    parser.add_argument("--length", type=int, default=256, help="tokens in a packed row")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train(args.data or write_sums(Path(folder, "sums.parquet")), args.length, args.epochs)
