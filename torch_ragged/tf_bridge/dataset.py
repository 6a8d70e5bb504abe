"""`to_dataset`: a pipe's passes as a dataset's, with their length and their saved state."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

import tensorflow as tf

from torch_ragged.pipes import arguments as checked
from torch_ragged.pipes import state as states
from torch_ragged.pipes.finishing import uses_gpu
from torch_ragged.pipes.passes import Pass
from torch_ragged.pipes.pipe import Pipe
from torch_ragged.pipes.planned import PlannedPipe
from torch_ragged.plan.position import Position
from torch_ragged.tf_bridge.eager import QuickDataset
from torch_ragged.tf_bridge.elements import Assembler
from torch_ragged.tf_bridge.mapped import BatchFeed
from torch_ragged.tf_bridge.runs import RunFeed
from torch_ragged.tf_bridge.signature import sole_label
from torch_ragged.tf_bridge.unsplit import unsplittable

_BATCHES_AHEAD = 4

_starting = threading.Lock()  # tf.data starts passes from its own threads


def to_dataset(
    pipe: Pipe, lists: Literal["ragged", "sparse", "flat"] = "ragged"
) -> tf.data.Dataset:
    """The pipe's batches as dicts of tensors, or as `(features, labels)` after `.with_labels`.

    An unpadded list is a `tf.RaggedTensor`, a `tf.SparseTensor`, or `name__values` and
    `name__offsets`, as `lists` says. Every pass that takes a batch is the pipe's next epoch.
    """
    checked.one_of("lists", lists, "ragged", "sparse", "flat")
    if not isinstance(pipe, Pipe):
        raise TypeError(f"to_dataset takes a torch_ragged pipe, not a {type(pipe).__name__}.")
    chain = pipe._chain
    if not chain.batching:
        raise ValueError("to_dataset works on batches: add .ragged_batch() to the pipe.")
    on_host = not uses_gpu(chain) and chain.device.type == "cpu"
    feed = RunFeed(pipe) if on_host and not chain.finishers else BatchFeed(pipe)
    steps = _steps(pipe)

    def one_pass() -> Iterator[Any]:
        if _steps(pipe) != steps:
            raise RuntimeError(
                f"This dataset was made for epochs of {steps} steps, and the pipe now has "
                f"{len(pipe)}. Call to_dataset once the rank and the world size are set."
            )
        # It counts at once. Whether a prefetching reader asks for a second batch is a race, which
        # could leave ranks in different epochs.
        with _starting:
            _leave_spent_epoch(pipe)
            return pipe._passes.iterate(pipe._ticket, _unobserved(feed.deliver), counts=True)

    generated = tf.data.Dataset.from_generator(one_pass, output_signature=feed.specs)
    dataset = feed.batches(generated, Assembler(feed.signature, lists, sole_label(pipe)))
    if steps is not None:
        dataset = _with_cardinality(dataset, steps)
    options = tf.data.Options()
    options.experimental_warm_start = False  # or Keras's unused iterators would use up epochs
    # The tuner's thread can miss the call to stop. A pass then ends only when it next wakes, at
    # intervals that double, which can make an epoch twice as long.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = _shard_policy(pipe)
    dataset = dataset.prefetch(_BATCHES_AHEAD).with_options(options)
    return unsplittable(QuickDataset(dataset, dataset.element_spec))


def state_after(pipe: Pipe, start: dict[str, Any], steps: int) -> dict[str, Any]:
    """The state that is `steps` batches past the state `start`, across epochs if need be.

    tf.data reads ahead, so only the training loop knows how many batches have been used.
    """
    steps = checked.integer("steps", steps, 0)
    if not isinstance(pipe, PlannedPipe):
        return pipe.state_dict()  # which says why a stream has none
    job, ticket = pipe._job, pipe._ticket()
    position = states.decode(start, job.fingerprint)
    left = job.planner.steps_left(position, ticket.topology, ticket.rank)
    if steps >= left:
        epochs, steps = divmod(steps - left, len(pipe) or 1)
        position = Position(position.epoch + 1 + epochs)
    return states.encode(position.after(ticket.topology, 1, steps), job.fingerprint)


def _steps(pipe: Pipe) -> int | None:
    return len(pipe) if isinstance(pipe, PlannedPipe) else None


def _leave_spent_epoch(pipe: Pipe) -> None:
    """A state from after an epoch's last batch gives an empty pass, at which `.repeat()` stops."""
    ticket = pipe._ticket()
    is_unanimous = ticket.topology.even or ticket.topology.world == 1
    is_resumed = bool(ticket.position.legs)
    if isinstance(pipe, PlannedPipe) and is_resumed and is_unanimous and not pipe._steps_left():
        pipe.set_epoch(ticket.position.epoch + 1)


def _shard_policy(pipe: Pipe) -> tf.data.experimental.AutoShardPolicy:
    """How a strategy that is given the dataset shares it among several workers."""
    policies = tf.data.experimental.AutoShardPolicy
    # A bare `.shard()` knows nothing of TensorFlow's workers, and a stream may be a worker's own.
    if pipe._ticket().topology.world > 1 or not isinstance(pipe, PlannedPipe):
        return policies.OFF
    return policies.DATA  # the default would deal whole runs like files, and so unequal steps


def _unobserved(deliver: Callable[[Pass], Any]) -> Callable[[Pass], Any]:
    def start(this: Pass) -> Any:
        this.is_observed = False
        return deliver(this)

    return start


def _with_cardinality(dataset: tf.data.Dataset, steps: int) -> tf.data.Dataset:
    """Declare a whole epoch's length, and still allow a resumed pass to be shorter.

    `assert_cardinality` would fail that pass, and without a cardinality Keras cuts every later
    epoch to the first one's length. tf.data takes nothing, repeated for ever, to be endless.
    """
    return dataset.concatenate(dataset.take(0).repeat()).take(steps)
