"""SASRec (arXiv:1808.09781), under the protocol of its rerun in S3-Rec (arXiv:2008.07873).

Each user's last item tests and the one before validates, ranked against 99 items outside the
user's history. `--data` is Parquet with `item_id` lists, numbered from 1 in time order, and
optionally `eval_negatives`, fixed negatives for the test. The default is GroupLens's MovieLens.
"""

import argparse
import copy
import tempfile
from statistics import fmean

import torch
from movielens import write_histories
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, softplus

import torch_ragged as tr

MAX_LEN, WIDTH, LAYERS, HEADS, DROPOUT = 50, 64, 2, 2, 0.5
BATCH_SIZE, PATIENCE, EVAL_NEGATIVES = 256, 10, 99
LEFT = {"side": "left", "max_len": MAX_LEN, "keep": "last"}


def training_pipe(histories, num_items, seed):
    return (
        histories.select("item_id")
        .shuffle(seed=seed)
        .slice(stop=-2)  # the last two items are held out
        .next_item("item_id", target="target")
        .sample_negatives("item_id", num_items, like="target", seed=seed)
        .ragged_batch(BATCH_SIZE)
        .pad(**LEFT)
    )


def ranking_pipe(histories, num_items, seed, *, test):
    """Batches whose last `target` is the held-out item, with 99 `negatives` to rank it against."""
    fixed = test and "eval_negatives" in histories.schema
    pipe = histories.slice("item_id", stop=None if test else -1).next_item("item_id", aligned=[])
    if fixed:
        pipe = pipe.alias(negatives="eval_negatives")
    else:
        pipe = pipe.sample_negatives("item_id", num_items, count=EVAL_NEGATIVES, seed=seed)
    pipe = pipe.select(["item_id", "target", "negatives"]).ragged_batch(BATCH_SIZE)
    pipe = pipe.pad(["item_id", "target"], **LEFT)
    return pipe.pad("negatives") if fixed else pipe


def spread(states, real):
    """`[items, width]` to `[rows, MAX_LEN, width]`. Only attention spends time on padding."""
    return states.new_zeros(*real.shape, states.shape[-1]).index_put((real,), states)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, eps=1e-12) for _ in range(2))
        self.drop = nn.Dropout(DROPOUT)

    def forward(self, x, real):
        q, k, v = spread(self.qkv(x), real).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        visible = real[:, None, None, :] & torch.ones(MAX_LEN, MAX_LEN, dtype=torch.bool).tril()
        seen = scaled_dot_product_attention(q, k, v, visible, DROPOUT if self.training else 0.0)
        x = self.norms[0](x + self.drop(self.out(seen.transpose(1, 2)[real].flatten(1))))
        return self.norms[1](x + self.drop(self.feed(x)))


class SASRec(nn.Module):
    def __init__(self, num_items):
        super().__init__()
        self.items, self.places = nn.Embedding(num_items + 1, WIDTH), nn.Embedding(MAX_LEN, WIDTH)
        self.enter = nn.Sequential(nn.LayerNorm(WIDTH, eps=1e-12), nn.Dropout(DROPOUT))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, item_id):
        real = item_id != 0
        x = self.enter(self.items(item_id[real]) + self.places(real.nonzero()[:, 1]))
        for block in self.blocks:
            x = block(x, real)
        return spread(x, real)

    def loss(self, batch):
        states = self(batch["item_id"])
        right = (states * self.items(batch["target"])).sum(-1)
        wrong = (states * self.items(batch["negatives"])).sum(-1)
        return (softplus(-right) + softplus(wrong))[batch["target"] != 0].mean()

    def rank(self, batch):
        """The place of each held-out item among its negatives, from 1. Ties count against it."""
        candidates = torch.cat([batch["target"][:, -1:], batch["negatives"]], dim=1)
        # Left padding puts every user's latest state in the last position.
        scores = (self(batch["item_id"])[:, -1:] * self.items(candidates)).sum(-1)
        return (scores >= scores[:, :1]).sum(1)


@torch.no_grad()
def evaluate(model, batches):
    model.eval()
    ranks = torch.cat([model.rank(batch) for batch in batches]).double()
    hits = ranks <= 10
    per_user = {"HR@10": hits, "NDCG@10": hits / torch.log2(ranks + 1), "MRR": 1 / ranks}
    return {name: values.double().mean().item() for name, values in per_user.items()}


def run(histories, seed, epochs):
    """Train until validation stops improving, then test the best model, once."""
    items = histories.select("item_id").ragged_batch(4096)
    num_items = max(int(batch["item_id__values"].max()) for batch in items)
    training = training_pipe(histories, num_items, seed)
    # A list, because every pass over a pipe would draw new negatives.
    validation = list(ranking_pipe(histories, num_items, seed, test=False))

    torch.manual_seed(seed)
    model = SASRec(num_items)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    best_mrr, best_epoch, best_model = 0.0, 0, model
    for epoch in range(1, epochs + 1):
        model.train()
        losses = []
        for batch in training:
            loss = model.loss(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        mrr = evaluate(model, validation)["MRR"]
        print(f"epoch {epoch:3}  loss {fmean(losses):.4f}  validation MRR {mrr:.4f}", flush=True)
        if mrr > best_mrr:
            best_mrr, best_epoch, best_model = mrr, epoch, copy.deepcopy(model)
        elif epoch - best_epoch >= PATIENCE:
            break
    return evaluate(best_model, ranking_pipe(histories, num_items, seed, test=True))


def report(title, scores):
    print(title, *(f"{name} {score:.4f}" for name, score in scores.items()), sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Parquet file or folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        histories = tr.read_parquet(args.data or write_histories(folder))
        results = []
        for seed in args.seeds:
            results.append(run(histories, seed, args.epochs))
            report(f"test, seed {seed}:", results[-1])
    report("test, mean:", {name: fmean(each[name] for each in results) for name in results[0]})
