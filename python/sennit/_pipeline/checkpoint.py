"""Checkpoints, through torch.distributed.checkpoint. Nothing in one depends on the plan. Version 1 has these keys:

    sennit                      a dictionary: see `save`
    model.<name>                each entry of the whole model's state dictionary
    optimizer.<name>.<key>      each entry of a parameter's optimizer state; a tied one has its first name

A value that is no tensor is wrapped in a tuple of one, which keeps PyTorch from taking it apart.
"""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata

from sennit._pipeline import optimizing, trees, weights
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.team import HOST, Team

VERSION = 1
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Progress:
    steps: int
    seed: int
    extra: Any


def save(team: Team, holdings: Holdings, path: Path, progress: Progress) -> None:
    optimizer = holdings.optimizer
    contents: dict[str, Any] = {}

    def collect() -> str:
        states = {
            holdings.catalog.weights[number].name: _wrapped(optimizer.state.get(holdings.parameters[number], {}))
            for number in holdings.weights_here()
        }
        contents.update(model=_wrapped(weights.local(holdings)), optimizer=states)
        if team.leads:
            groups = [optimizing.settings_of(group) for group in optimizer.param_groups]
            header = {"version": VERSION, "optimizer": type(optimizer).__name__, "groups": _on_host(groups)}
            contents["sennit"] = (header | {"steps": progress.steps, "seed": progress.seed, "extra": progress.extra},)
        return os.fspath(path)

    def write() -> None:
        if team.replica == 0:
            with _plain_errors():
                state_dict_saver.save(contents, storage_writer=FileSystemWriter(path), process_group=team.pipeline)

    if len(paths := {each for row in team.agree("save", collect) for each in row}) > 1:
        raise RefusedError(f"the ranks would save to {sorted(paths)}; give all the same folder")
    team.agree("save", write)


def load(team: Team, holdings: Holdings, path: Path) -> Progress:
    """Changes nothing until every rank has read and checked its part."""
    reader = _Reader(holdings, path)
    team.agree("load", reader.read)
    team.agree("load", reader.apply)
    return Progress(*(reader.header[key] for key in ("steps", "seed", "extra")))


class _Reader:
    def __init__(self, holdings: Holdings, path: Path) -> None:
        self._holdings, self._path = holdings, path
        self.header: dict[str, Any] = {}
        self._model: dict[str, Any] = {}
        self._states: dict[str, dict[str, Any]] = {}

    def read(self) -> None:
        try:
            metadata = FileSystemReader(self._path).read_metadata()
        except (FileNotFoundError, NotADirectoryError):
            raise RefusedError(f"{self._path} holds no finished checkpoint; name a folder that all ranks see") from None
        if "sennit" not in metadata.state_dict_metadata:
            raise RefusedError(f"{self._path} is not a pipeline's checkpoint; use load_state_dict for weights alone")
        self.header = self._fetch(metadata, ["sennit"])["sennit"]
        self._check_header()

        catalog = self._holdings.catalog
        elsewhere = {name for index, name in enumerate(catalog.names) if index not in self._holdings.layers}
        self._states = {catalog.weights[number].name: {} for number in self._holdings.weights_here()}
        places = {
            key: place
            for key, place in metadata.planner_data.items()
            if (place[0] == "model" and place[1].partition(".")[0] not in elsewhere)
            or (place[0] == "optimizer" and place[1] in self._states)
        }
        for key, value in self._fetch(metadata, places).items():
            part, name, *rest = places[key]
            if part == "model":
                self._model[name] = value
            else:
                self._states[name][rest[0]] = value
        weights.require_fit(self._holdings, self._model, "the checkpoint")

    def apply(self) -> None:
        holdings, optimizer = self._holdings, self._holdings.optimizer
        weights.assign(holdings, self._model)
        for group, settings in zip(optimizer.param_groups, self.header["groups"], strict=True):
            for key, value in settings.items():
                group[key] = (
                    value.to(group[key].device) if trees.is_plain(group.get(key)) and trees.is_plain(value) else value
                )
        groups = optimizing.groups_by_id(optimizer)
        optimizer.state.clear()
        for number in holdings.weights_here():
            parameter = holdings.parameters[number]
            if (state := self._states[holdings.catalog.weights[number].name]) and id(parameter) in groups:
                optimizer.state[parameter] = _placed(state, parameter, optimizer.param_groups[groups[id(parameter)]])

    def _check_header(self) -> None:
        if (version := self.header.get("version")) != VERSION:
            raise RefusedError(
                f"{self._path} has format version {version}, and this sennit reads {VERSION}; upgrade it"
            )
        optimizer = self._holdings.optimizer
        theirs = self.header["optimizer"], len(self.header["groups"])
        ours = type(optimizer).__name__, len(optimizer.param_groups)
        if theirs != ours:
            raise RefusedError(
                f"the checkpoint is of {theirs[0]} with {theirs[1]} groups, and the pipeline has {ours[0]} with "
                f"{ours[1]}; make the optimizer as before"
            )

    def _fetch(self, metadata: Metadata, keys: Collection[str]) -> dict[str, Any]:
        entries = {key: metadata.state_dict_metadata[key] for key in keys}
        values: dict[str, Any] = {
            key: torch.empty(entry.size, dtype=entry.properties.dtype)
            if isinstance(entry, TensorStorageMetadata)
            else None
            for key, entry in entries.items()
        }
        with _plain_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            state_dict_loader.load(values, storage_reader=FileSystemReader(self._path), no_dist=True)
        return {key: value if isinstance(value, Tensor) else value[0] for key, value in values.items()}


def _wrapped(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value if trees.is_plain(value) else (_on_host(value),) for key, value in state.items()}


def _on_host(tree: trees.Tree) -> trees.Tree:
    """A pickled tensor would come back on the GPU that it left."""
    return trees.map_tensors(lambda tensor: tensor.to(HOST), tree)


def _placed(state: Mapping[str, Any], parameter: Tensor, group: Mapping[str, Any]) -> dict[str, Any]:
    """On the devices that Optimizer.load_state_dict chooses, but without its change of types."""
    counts_on_host = not (group.get("fused") or group.get("capturable"))

    def place(tensor: Tensor) -> Tensor:
        like_it = tensor.shape == parameter.shape  # fused optimizers rely on equal strides
        return torch.empty_like(parameter, dtype=tensor.dtype).copy_(tensor) if like_it else tensor.to(parameter.device)

    return {
        key: each if key == "step" and counts_on_host else trees.map_tensors(place, each) for key, each in state.items()
    }


@contextmanager
def _plain_errors() -> Iterator[None]:
    """PyTorch's is no Exception, and holds a traceback for each rank."""
    try:
        yield
    except CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        if not isinstance(cause, Exception):
            raise
        raise cause from None
