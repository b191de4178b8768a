"""What scripts do, each beside one process. The plan changes at random before every step."""

import collections
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from twins import (
    MODES,
    STEPS,
    WIDTH,
    Twins,
    assert_same,
    batch,
    block,
    everywhere,
    mesh_of,
    pipeline,
    plain,
    random_plan,
    uniform_plan,
)

VOCABULARY = 11


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(WIDTH, WIDTH)

    def forward(self, value):
        return self.function(self.linear, value)


class TwoArguments(nn.Module):
    def forward(self, first, second):
        return first * second


class Counting(nn.Module):
    """Reads and writes extra state, and a buffer that it replaces."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("level", torch.ones(WIDTH), persistent=False)

    def forward(self, x):
        self.calls += 1
        self.level = 0.9 * self.level + 0.1 * x.detach().abs().mean(0)
        return x * self.level * (1 + 0.01 * self.calls)

    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, state):
        self.calls = state


class Fading(nn.Module):
    """Saves a buffer for backward, and writes to it unseen in the next forward."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(WIDTH))

    def forward(self, x):
        self.scale.data.mul_(0.9)
        return x * self.scale


class Stretching(nn.Module):
    """Makes its buffer anew for a longer sequence and notes the length, as Transformers' dynamic RoPE does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(WIDTH), persistent=False)
        self.register_buffer("original", torch.ones(WIDTH), persistent=False)

    def forward(self, x):
        length = torch.tensor(x.shape[1])
        if length > getattr(self, "longest", 3):
            self.scale, self.longest = self.original / length, length
        elif length < 3:
            self.scale, self.longest = self.original, 3
        return x * self.scale


class Caching(nn.Module):
    """Its note is about a tensor that is no buffer, and so stays behind in a move."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rate", torch.tensor(0.5))
        self.length = self.table = None

    def forward(self, x):
        if self.length != x.shape[1]:
            self.length, self.table = x.shape[1], self.rate * torch.arange(x.shape[1])[:, None]
        return x + self.table


class Merging(nn.Linear):
    """Folds its adapter into its weight for evaluation, as LoRA's layers do."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.adapter, self.merged = nn.Parameter(0.1 * torch.randn(WIDTH, WIDTH)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += -self.adapter.data if mode else self.adapter.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return functional.linear(x, self.weight if self.merged else self.weight + self.adapter, self.bias)


def tied_to(table, layer):
    layer.weight = table
    return layer


def language_builders():
    table = nn.Parameter(torch.randn(VOCABULARY, WIDTH))
    first = lambda: tied_to(table, nn.Embedding(VOCABULARY, WIDTH))  # noqa: E731
    return [first, *[block] * 4, lambda: tied_to(table, nn.Linear(WIDTH, VOCABULARY))]


def tokens(rows=8, length=5):
    return torch.randint(VOCABULARY, (2, rows, length)).unbind()


def token_loss(logits, targets):
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def with_dropout():
    torch.manual_seed(1)
    turned = Apply(lambda linear, x: linear(x).transpose(1, 2).contiguous().transpose(1, 2))
    return nn.Sequential(block(), nn.Dropout(0.3), turned, nn.Dropout(0.3), block(), nn.Dropout(0.5), block())


def moves_and_modes(folder):
    twins = Twins(plain())
    for mode in MODES:
        twins.pipe.pin(uniform_plan(twins.pipe, mode))
        twins.step(*batch())
    twins.train()


def layers_from_functions(folder):
    Twins(plain(), [block] * 8).train()


def dropout_does_not_depend_on_the_plan(folder):
    alone, cut = pipeline(with_dropout(), mesh=mesh_of(1)["pp"]), pipeline(with_dropout())
    dice = random.Random(0)
    inputs, targets = batch(8, 3)
    for _ in range(STEPS):
        cut.pin(random_plan(dice, cut))
        before = torch.get_rng_state()
        loss = cut.step(inputs, targets)
        assert torch.equal(before, torch.get_rng_state()), "the script's random numbers were used"
        assert loss == alone.step(inputs, targets)
    assert_same(everywhere(cut.state_dict(full=True)), alone.state_dict(), tolerance=0)


def dropout_differs_between_steps_microbatches_and_layers(folder):
    masks = []
    model = nn.Sequential(*(nn.Dropout() for _ in range(4)), block())
    pipe = pipeline(model)
    pipe.pin([["keep"] * len(stage.layers) for stage in pipe.plan.stages])
    pipe.step(*batch(4, 400))
    for layer in model[:4]:
        layer.register_forward_pre_hook(lambda _, given: given[0] * 0 + 1)
        layer.register_forward_hook(lambda _, given, output: masks.append(output.detach().numpy().tobytes()))
    for _ in range(2):
        pipe.step(*batch(4, 400))
    assert len(set(masks)) == len(masks) == 2 * 4 * len(pipe.layers.keys() & range(4))


def tuples_dictionaries_and_constants(folder):
    model = nn.Sequential(
        Apply(lambda linear, given: (linear(given["x"]) * given["scale"], given["mask"], None, 3)),
        Apply(lambda linear, given: {"x": linear(given[0]) * given[3], "skip": given[0], "mask": given[1]}),
        Apply(
            lambda linear, given: [linear(given["x"]).tanh(), given["skip"], given["mask"].long(), given["x"][:, :0]]
        ),
        Apply(lambda linear, given: (linear(given[0]) * given[2], (given[1][:, ::2],))),
        Apply(lambda linear, given: (linear(given[0]), given[1][0].sum(1, keepdim=True))),
    )
    twins = Twins(model, loss_fn=lambda output, wanted: functional.mse_loss(output[0] + output[1], wanted))

    def make_batch():
        x, wanted = batch()
        return {"x": x, "mask": x > 0, "scale": torch.tensor(0.5)}, wanted

    twins.train(make_batch)


def a_layer_with_several_arguments_gets_the_tuple_spread(folder):
    model = nn.Sequential(TwoArguments(), *plain(3))
    twin = nn.Sequential(*model[1:])
    x, y = batch()
    expected = functional.mse_loss(twin(x * y), y).item()
    assert abs(pipeline(model).step((x, y), y) - expected) < 1e-12


def buffers_and_extra_state(folder):
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH))
    model = nn.Sequential(
        nn.BatchNorm1d(WIDTH), Fading(), block(), Counting(), spectral, nn.BatchNorm1d(WIDTH), Counting()
    )
    twins = Twins(model, optimizer=lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9))
    twins.pipe.pin(uniform_plan(twins.pipe, "recompute"))
    twins.step(*batch(16), parts=4)
    twins.train(lambda: batch(18), parts=4)


def buffers_that_follow_the_sequences_length(folder):
    stages = dist.get_world_size()
    twins = Twins(nn.Sequential(*plain(stages), nn.Sequential(Stretching(), Caching()), *plain(stages)))
    for length, mode, first in [(8, "recompute", 1), (2, "keep", 1), (7, "keep", 0), (5, "keep", 1), (5, "swap", 0)]:
        sizes = [1] * stages
        sizes[0 if first else -1] += stages + 1
        twins.pipe.pin([[mode] * size for size in sizes])
        twins.step(*batch(8, length))
    twins.check()


def common_modules(folder):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1).to(memory_format=torch.channels_last),
        nn.Sequential(nn.GroupNorm(2, 4), nn.Flatten(1, 2)),
        nn.LSTM(WIDTH, WIDTH, batch_first=True),
        Apply(lambda linear, given: checkpoint(linear, given[0], use_reentrant=True) + given[1][0][0, :, None]),
        nn.TransformerEncoderLayer(WIDTH, 2, 8, dropout=0, batch_first=True),
        Apply(lambda linear, x: checkpoint(lambda y: linear(y).sin(), x, use_reentrant=False)),
        Apply(lambda linear, x: torch.fft.fft(linear(x)).conj()),
        Apply(lambda linear, x: linear((x * x).imag).mean(1)),
    )
    twins = Twins(model, optimizer=lambda parameters: torch.optim.SGD(parameters, 1e-3, momentum=0.9))
    twins.train(lambda: (torch.randn(8, 2, 3, WIDTH), torch.randn(8, WIDTH)))


def layers_in_place_and_without_parameters(folder):
    relu = nn.LeakyReLU(0.1, inplace=True)
    names = collections.OrderedDict(first=relu, a=nn.Linear(WIDTH, WIDTH), flat=nn.Flatten(), again=relu)
    names |= {"b": nn.Linear(WIDTH, WIDTH), "same": nn.Identity(), "last": relu}
    twins = Twins(nn.Sequential(names))
    twins.pipe.pin(uniform_plan(twins.pipe, "recompute"))
    twins.step(*batch())
    twins.train()


def parameters_that_get_no_gradient_do_not_decay(folder):
    model = nn.Sequential(
        block(),
        Apply(lambda linear, x: (x.detach(), linear(x))),
        Apply(lambda linear, pair: (linear(pair[0]), pair[1] * 2)),
        Apply(lambda linear, pair: pair[0]),
        block(),
    )
    Twins(model).train()


def tied_weights_and_clipping(folder):
    for from_functions in (False, True):
        builders = language_builders()
        model = nn.Sequential(*(build() for build in builders))
        Twins(model, builders if from_functions else None, token_loss, max_grad_norm=0.01).train(tokens)


def one_module_in_three_places(folder):
    shared = block()
    Twins(nn.Sequential(shared, block(), shared, block(), block(), shared)).train()


def sparse_gradients(folder):
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH, sparse=True), *plain(3), nn.Linear(WIDTH, VOCABULARY))
    Twins(model, None, token_loss, lambda parameters: torch.optim.SGD(parameters, 0.1)).train(tokens)


def freezing_and_unfreezing(folder):
    for builders in (None, [block] * 8):
        twins = Twins(plain(), builders)
        for frozen in (range(4), range(8), range(2, 7), range(0)):
            for index, layer in [*enumerate(twins.twin), *twins.pipe.layers.items()]:
                layer.requires_grad_(index not in frozen)
            twins.step(*batch())
            twins.shuffle()
            twins.step(*batch())
        twins.check()


def changing_sizes(folder):
    twins = Twins(plain())
    for shape in [(8, 3), (8, 5), (10, 5), (3, 2), (1, 7), (8, 3), (13,)]:
        twins.shuffle()
        twins.step(*batch(*shape))
    twins.check()


def a_layer_that_the_script_changes(folder):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.AdaptiveAvgPool1d(3), nn.Tanh(), nn.AdaptiveAvgPool1d(WIDTH), block())
    twins = Twins(model, optimizer=lambda parameters: torch.optim.SGD(parameters, 0.1))
    for size in (3, 5):
        model[1].output_size = twins.twin[1].output_size = size
        twins.step(*batch(8, 4), parts=4)
    twins.check()


def groups_and_schedulers(folder):
    def grouped(parameters):
        groups = [{"params": [each for each in parameters if each.dim() == axes], "lr": 0.01 * axes} for axes in (1, 2)]
        return torch.optim.Adagrad(groups, initial_accumulator_value=0.1)

    for builders in (None, [block] * 8):
        twins = Twins(plain(), builders, optimizer=grouped)
        schedulers = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (twins.optimizer, twins.pipe.optimizer)]
        for _ in range(STEPS):
            twins.shuffle()
            twins.step(*batch())
            for scheduler in schedulers:
                scheduler.step()
        twins.check()


def evaluation(folder):
    twins = Twins(nn.Sequential(block(), nn.BatchNorm1d(WIDTH), block(), block()))
    for rows in (9, 1):
        twins.step(*batch(16), parts=4)
        inputs, targets = batch(rows)
        with torch.inference_mode():
            output = twins.twin.eval()(inputs)
            assert abs(twins.pipe.evaluate(inputs, targets) - functional.mse_loss(output, targets).item()) < 1e-12
        twins.twin.train()
        outputs = []
        twins.pipe.evaluate(inputs, metric=lambda own, _, into=outputs: into.append(own) or own.mean())
        if dist.get_rank() == dist.get_world_size() - 1:
            torch.testing.assert_close(torch.cat(outputs), output, rtol=0, atol=1e-12)
    twins.check()


def evaluation_leaves_each_module_in_its_mode(folder):
    twins = Twins(nn.Sequential(*(nn.Sequential(Merging(), nn.Dropout().eval()) for _ in range(4))))
    twins.pipe.evaluate(*batch())
    twins.step(*batch())
    twins.check()


def only_the_ends_need_the_batch(folder):
    everything, ends = pipeline(with_dropout()), pipeline(with_dropout())
    inputs, targets = batch(8, 3)
    first, last = dist.get_rank() == 0, dist.get_rank() == dist.get_world_size() - 1
    with torch.no_grad():
        assert ends.step(inputs if first else None, targets if last else None) == everything.step(inputs, targets)


def the_model_is_rank_zeros(folder):
    torch.manual_seed(dist.get_rank())
    model = plain()
    expected = everywhere({name: tensor.clone() for name, tensor in model.state_dict().items()})
    pipe = pipeline(model)
    assert_same(everywhere(pipe.state_dict(full=True)), expected, tolerance=0)
    assert sum(parameter.numel() for parameter in model.parameters()) == len(pipe.layers) * WIDTH * (WIDTH + 1)


def autocast_holds_when_recomputing(folder):
    torch.set_default_dtype(torch.float32)
    states, types = [], set()
    for mode in MODES:
        torch.manual_seed(0)
        pipe = pipeline(plain(), lambda output, wanted: types.add(output.dtype) or functional.mse_loss(output, wanted))
        pipe.pin(uniform_plan(pipe, mode))
        with torch.autocast("cpu", torch.bfloat16):
            for _ in range(2):
                pipe.step(*batch())
        states.append(pipe.state_dict())
    assert types <= {torch.bfloat16}
    assert_same(states[1], states[0], tolerance=0)
    assert_same(states[2], states[0], tolerance=0)
