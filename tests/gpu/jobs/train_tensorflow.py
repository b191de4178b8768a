"""Trains under MultiWorkerMirroredStrategy, with the workers of TF_CONFIG, and checks the weights."""

import argparse

import regression
import tensorflow as tf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    on_gpu = parser.parse_args().device == "gpu"
    if not on_gpu:
        tf.config.set_visible_devices([], "GPU")
    elif not tf.config.list_physical_devices("GPU"):
        print(f"skip: TensorFlow {tf.__version__} cannot use the GPU")
        return

    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if on_gpu else kinds.RING)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    ranks = strategy.num_replicas_in_sync
    with strategy.scope():
        variables = [tf.Variable(tf.zeros([regression.WIDTH] * 2)), tf.Variable(tf.zeros([regression.WIDTH]))]

    def gradients(x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(x @ variables[0] + variables[1] - y) / (regression.BATCH * ranks)
        return tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, variables))

    @tf.function
    def train_step(x: tf.Tensor, y: tf.Tensor) -> None:
        [sums] = strategy.experimental_local_results(strategy.run(gradients, args=(x, y)))
        for variable, gradient in zip(variables, sums, strict=True):
            variable.assign_sub(regression.RATE * gradient)

    for step in range(regression.STEPS):
        train_step(*regression.batch(step, strategy.cluster_resolver.task_id))
    regression.check(*(variable.numpy() for variable in variables), ranks)


if __name__ == "__main__":
    main()
