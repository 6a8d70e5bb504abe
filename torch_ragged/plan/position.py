"""Where a run stands: an epoch, and the steps taken in it under each topology so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from torch_ragged.plan.cuts import Batching

_MAX_PROCESSES = 1 << 20  # planning walks over ranks and workers


@dataclass(frozen=True)
class Topology:
    """All that decides how the unread rows are dealt to ranks and cut into batches."""

    world: int
    even: bool
    batching: Batching


@dataclass(frozen=True)
class Stint:
    """`steps` batches delivered in turn by `workers` workers; 1 stands for none too."""

    workers: int
    steps: int


@dataclass(frozen=True)
class Leg:
    topology: Topology
    stints: tuple[Stint, ...]


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    legs: tuple[Leg, ...] = ()

    def after(self, topology: Topology, workers: int, steps: int) -> "Position":
        """The position once `steps` more batches have been delivered."""
        if steps == 0:
            return self
        legs, stints = self.continued(topology)
        stints, done = continued_stint(stints, workers)
        return replace(self, legs=(*legs, Leg(topology, (*stints, Stint(workers, done + steps)))))

    def continued(self, topology: Topology) -> tuple[tuple[Leg, ...], tuple[Stint, ...]]:
        """The legs that are over, and the stints of the one that `topology` carries on."""
        if self.legs and self.legs[-1].topology == topology:
            return self.legs[:-1], self.legs[-1].stints
        return self.legs, ()

    def to_json(self) -> dict[str, Any]:
        legs = [
            {
                "world_size": leg.topology.world,
                "even": leg.topology.even,
                **vars(leg.topology.batching),
                "steps": [[stint.workers, stint.steps] for stint in leg.stints],
            }
            for leg in self.legs
        ]
        return {"epoch": self.epoch, "taken": legs}

    @classmethod
    def from_json(cls, data: Any) -> "Position":
        """The inverse of `to_json`. Anything that it can't have written is a ValueError."""
        legs = tuple(map(_leg_from_json, _listed(_entry(data, "taken"), "taken")))
        return cls(_number(_entry(data, "epoch"), "epoch", least=0), legs)


def continued_stint(stints: tuple[Stint, ...], workers: int) -> tuple[tuple[Stint, ...], int]:
    """The stints that are over, and the steps of the one that `workers` workers carry on."""
    if stints and stints[-1].workers == workers:
        return stints[:-1], stints[-1].steps
    return stints, 0


def _leg_from_json(data: Any) -> Leg:
    sizes = {name: _entry(data, name) for name in ("batch_size", "max_tokens")}
    given = {name: _number(size, name) for name, size in sizes.items() if size is not None}
    if len(given) != 1:
        raise _malformed("exactly one of batch_size and max_tokens must be set")
    batching = Batching(given.get("batch_size"), given.get("max_tokens"), _flag(data, "drop_last"))
    world = _number(_entry(data, "world_size"), "world_size", most=_MAX_PROCESSES)
    pairs = [_listed(pair, "steps") for pair in _listed(_entry(data, "steps"), "steps")]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise _malformed("steps must hold pairs of workers and steps")
    stints = tuple(
        Stint(_number(workers, "workers", most=_MAX_PROCESSES), _number(steps, "steps"))
        for workers, steps in pairs
    )
    return Leg(Topology(world, _flag(data, "even"), batching), stints)


def _entry(data: Any, name: str) -> Any:
    if not isinstance(data, Mapping) or name not in data:
        raise _malformed(f"{name} is missing")
    return data[name]


def _listed(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise _malformed(f"{name} must be a list")
    return value


def _number(value: Any, name: str, least: int = 1, most: int = 2**63 - 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise _malformed(f"{name} must be an integer from {least} to {most:,}")
    return int(value)


def _flag(data: Any, name: str) -> bool:
    if not isinstance(value := _entry(data, name), bool):
        raise _malformed(f"{name} must be true or false")
    return value


def _malformed(problem: str) -> ValueError:
    return ValueError(f"This state is damaged, or is not from state_dict(): {problem}.")
