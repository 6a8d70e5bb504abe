"""Where a run stands: an epoch, and the steps taken in it under each topology so far."""

from dataclasses import dataclass, replace
from typing import Any

from torch_ragged.plan.cuts import Batching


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
    def from_json(cls, data: dict[str, Any]) -> "Position":
        legs = []
        for leg in data["taken"]:
            batching = Batching(leg["batch_size"], leg["max_tokens"], leg["drop_last"])
            stints = tuple(Stint(int(workers), int(steps)) for workers, steps in leg["steps"])
            legs.append(Leg(Topology(int(leg["world_size"]), leg["even"], batching), stints))
        return cls(int(data["epoch"]), tuple(legs))


def continued_stint(stints: tuple[Stint, ...], workers: int) -> tuple[tuple[Stint, ...], int]:
    """The stints that are over, and the steps of the one that `workers` workers carry on."""
    if stints and stints[-1].workers == workers:
        return stints[:-1], stints[-1].steps
    return stints, 0
