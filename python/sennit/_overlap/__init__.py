"""The overlap layer, which takes the place of DistributedDataParallel's reducer.

From the top: `adoption` takes a model over and hands it back. `reducer` follows forward and backward, with `warm_up`
and `planning` to find a plan, and `exchange` to run it over a `channel`. What has not arrived when backward returns is
entered in the `ledger`, which settles it at its first use; `gradients` and `optimizers` add to the entries. A
`meter` goes on timing the steps, and `schedule` plans again when `drift` says that they have changed.
"""


def adopt_new_models() -> None:
    """From now on, every DistributedDataParallel that SENNIT_OVERLAP covers gets the layer."""
    from sennit._overlap import adoption

    adoption.adopt_new_models()
