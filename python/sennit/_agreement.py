"""Compares a setting between ranks whose collectives it changes, where a difference would hang the job."""

import json
import weakref
from collections import Counter

import torch.distributed as dist

_turns: weakref.WeakKeyDictionary[dist.ProcessGroup, Counter[str]] = weakref.WeakKeyDictionary()


def require_alike(group: dist.ProcessGroup, name: str, value: str, effect: int) -> None:
    """Raises ValueError if the first rank to come here had another `effect`. No rank waits for any other."""
    turns = _turns.setdefault(group, Counter())
    turns[name] += 1
    mine = json.dumps([dist.get_rank(), value, effect])
    try:
        first = group.get_group_store().compare_set(f"sennit-alike/{name}/{turns[name]}", "", mine)
    except (AttributeError, RuntimeError):  # a group of tests, or one made by hand, may have no store that works
        return
    their_rank, their_value, their_effect = json.loads(first or mine)
    if their_effect != effect:
        raise ValueError(
            f"{name} is {their_value} on rank {their_rank} but {value} on rank {dist.get_rank()}; "
            f"set it alike on all ranks, with the same flags of `sennit run`"
        )
