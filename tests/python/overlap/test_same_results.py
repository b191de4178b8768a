"""Whatever a script can observe under the overlap layer equals plain DDP over Gloo, up to the order of summation."""

import itertools
import random

import pytest
from comparison import SLOW, Runs, Setup, assert_as_expected, assert_same_results, habits_of, is_fresh
from job import HABITS
from ranks import FULL

BACKENDS = ("sennit", "sennit_in_order", "gloo")
PLANS = ("whole", "split", "equal", "unequal")  # every other test leaves the choice to the planner

# The beginnings of names. Of the other habits outside the table, a sample has a quarter.
ALWAYS_SAMPLED = ("batch_norm", "communication_hook", "compile_outside_late", "fused_", "join", "keep_address")
ALWAYS_SAMPLED += ("keep_data", "keep_gradient_address", "sparse_", "step_that_raises", "trace_", "unused_by_mistake_l")

# Habits that are often found together, or that meet in the layer.
KNOWN_MIXES = [
    "scaler_unscaled_first+clip_norm:always+accumulate_without_sync+falling_rate+tied_embedding",
    "scaler_unscaled_first+clip_norm:late+unused_on_some_ranks+batch_norm",
    "batch_norm+accumulate_without_sync+evaluate:late",
    "batch_norm+evaluate_the_module:rank0_late+save_the_model:rank0",
    "unused_in_some_steps+optimizer_zeroes_gradients_after_step+clip_norm:always",
    "unused_on_some_ranks+accumulate_with_sync+gradient_as_bucket_view",
    "gradient_as_bucket_view+optimizer_zeroes_gradients_after_step+edit_gradients:late",
    "clip_norm:always+accumulate_with_sync+rank1_lags",
    "clip_norm:always+never_clear_gradients",
    "clip_norm:always+edit_gradients:late+log_norms:rank0_late",
    "edit_gradients:late+clip_norm:always",
    "clip_norm:always+channels_last+odd_parameters+parameter_groups",
    "clip_norm:always+layer_unfrozen_late",
    "clip_norm:always+keep_gradient:rank0_late",
    "SGD_nesterov_foreach+read_gradients_after_the_step:late",
    "SGD_nesterov_foreach+step_twice:late",
    "moving_average_by_callback+unused_on_some_ranks+keep_data:late",
    "moving_average_by_callback+communication_hook_added_late",
    "moving_average_by_callback+custom_optimizer",
    "collectives_inside_the_model+rank1_lags+large_layers",
]


def random_mix(seed):
    chooser = random.Random(seed)
    names = [name for name, habit in HABITS.items() if habit.mixes]
    weights = [3 if HABITS[name].table else 1 for name in names]
    chosen = {}
    for name in chooser.choices(names, weights, k=chooser.randint(3, 7)):
        chosen.setdefault(name.partition(":")[0] if HABITS[name].mixes is True else HABITS[name].mixes, name)
    return "+".join(chosen.values())


def is_sampled(name):
    habit = HABITS[name]
    if habit.table or name.startswith(ALWAYS_SAMPLED):
        return True
    return not habit.full_only and not habit.fresh and random.Random(f"sample {name}").random() < 0.25


def setups_for(case):
    """One on the slow link. In full, mixes get the fast link too, and the table's habits every backend and size."""
    habits = habits_of(case)
    sizes = min((habit.sizes for habit in habits), key=len)
    chooser = random.Random(case)
    first = Setup(chooser.choice(sizes), chooser.choices(BACKENDS, (2, 1, 1))[0], SLOW)
    if len(habits) == 1 and habits[0].table and FULL and not is_fresh(case):
        served = [Setup(size, "served", SLOW) for size in sizes]
        return [*served, *(Setup(first.size, other, SLOW) for other in BACKENDS[1:])]
    if not FULL or is_fresh(case) or len(habits) == 1:
        return [first]
    return [first, Setup(first.size, chooser.choice([backend for backend in BACKENDS if backend != first.backend]))]


def parameters(cases):
    return [pytest.param(case, setup, id=f"{case}-{setup}") for case in cases for setup in setups_for(case)]


@pytest.fixture(scope="module")
def runs(request):
    chosen = [item.callspec.params for item in request.session.items if item.module is request.module]
    return Runs([(params["case"], params["setup"]) for params in chosen])


def check(runs, case, setup):
    theirs, ours = runs.records(case, setup.reference), runs.records(case, setup)
    assert_same_results(case, ours, theirs)
    assert_as_expected(case, ours)
    return ours


@pytest.mark.parametrize(("case", "setup"), parameters(HABITS if FULL else filter(is_sampled, HABITS)))
def test_habit(runs, case, setup):
    check(runs, case, setup)


@pytest.mark.parametrize(("case", "setup"), parameters([*KNOWN_MIXES, *map(random_mix, range(60 if FULL else 8))]))
def test_mix(runs, case, setup):
    check(runs, case, setup)


def plan_setups():
    every = enumerate(itertools.product(PLANS, BACKENDS))
    setups = [Setup(2 + number % 2, backend, SLOW, plan) for number, (plan, backend) in every]
    return setups if FULL else [setups[number] for number in (1, 3, 6, 10)]


@pytest.mark.parametrize("case", ["large_layers+batch_norm", "large_layers+clip_norm:always+unused_on_some_ranks"])
@pytest.mark.parametrize("setup", plan_setups(), ids=str)
def test_plan(runs, case, setup):
    (plan,) = {record.reports[0]["plan"] for record in check(runs, case, setup)}
    assert plan in PLANS
    if setup.backend != "gloo":  # which has no reduce-scatter to split with
        assert plan == setup.plan
