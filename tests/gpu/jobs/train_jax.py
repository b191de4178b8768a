"""Trains with the batch sharded over processes of one device each, and checks the weights.

Ranks are given by torchrun's variables.
"""

import argparse
import importlib.metadata
import os

import jax
import numpy as np
import regression
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def loss(parameters: list[jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    weights, bias = parameters
    return ((x @ weights + bias - y) ** 2).sum() / (2 * len(x))


def train_step(parameters: list[jax.Array], x: jax.Array, y: jax.Array) -> list[jax.Array]:
    return jax.tree.map(lambda old, slope: old - regression.RATE * slope, parameters, jax.grad(loss)(parameters, x, y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not any(
        "cuda" in each.name for each in importlib.metadata.entry_points(group="jax_plugins")
    ):
        print(f"skip: JAX {jax.__version__} has no CUDA plugin")
        return
    jax.config.update("jax_platforms", device)

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(address, ranks, rank, [int(os.environ["LOCAL_RANK"])], coordinator_bind_address=address)
    mesh = Mesh(np.array(jax.devices()), ["batch"])
    whole, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))

    zeros = [np.zeros([regression.WIDTH] * 2, np.float32), np.zeros(regression.WIDTH, np.float32)]
    parameters = [jax.make_array_from_process_local_data(whole, each) for each in zeros]
    compiled = jax.jit(train_step, out_shardings=whole)
    for step in range(regression.STEPS):
        x, y = (jax.make_array_from_process_local_data(split, each) for each in regression.batch(step, rank))
        parameters = compiled(parameters, x, y)
    regression.check(*map(np.asarray, parameters), ranks)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
