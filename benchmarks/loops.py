"""Decorated loops with state, against the same loops in eager mode, and in JAX if it is installed.

Names on the command line choose among them.
"""

import statistics
import sys
import time
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import derivgen
from benchmarks.common import peak_megabytes, print_table


def gated(gate, input):
    state, states = torch.zeros_like(input[:, 0]), []
    for keep, row in zip(gate.unbind(1), input.unbind(1), strict=True):
        state = keep * state + (1 - keep) * row
        states.append(state)
    return torch.stack(states, 1)


def selective_scan(input, step, write, read, rates):
    state, outputs = input.new_zeros(input.shape[0], *rates.shape), []
    rows = [item.unbind(1) for item in (input, step, write, read)]
    for row, size, into, out_of in zip(*rows, strict=True):
        added = (size * row)[..., None] * into[:, None]
        state = torch.exp(-size[..., None] * rates) * state + added
        outputs.append((state * out_of[:, None]).sum(-1))
    return torch.stack(outputs, 1)


def fast_weights(query, key, value):
    memory, reads = key.new_zeros(key.shape[0], key.shape[2], value.shape[2]), []
    for q, k, v in zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True):
        error = v - (memory * k[..., None]).sum(1)
        memory = 0.9 * memory + 0.1 * k[..., None] * error[:, None]
        reads.append((memory * q[..., None]).sum(1))
    return torch.stack(reads, 1)


def spiking(input, leak):
    charge, spikes = torch.zeros_like(input[:, 0]), []
    for current in input.unbind(1):
        charge = leak * charge + current
        soft = torch.sigmoid(4 * (charge - 1))
        spike = (charge > 1).to(charge.dtype) + soft - soft.detach()
        charge = charge - spike.detach()
        spikes.append(spike)
    return torch.stack(spikes, 1)


def resonator(input, poles):
    first = second = torch.zeros_like(input[:, 0])
    outputs = []
    for sample in input.unbind(1):
        first, second = sample + poles[0] * first - 0.5 * poles[1] * second, first
        outputs.append(first)
    return torch.stack(outputs, 1)


def pendulums(push, angle):
    speed = torch.zeros_like(angle)
    for force in push.unbind(1):
        speed = speed + 0.01 * (force - angle.sin())
        angle = angle + 0.01 * speed
    return angle


def hidden_markov(emitted, moves):
    scores = torch.zeros_like(emitted[:, 0])
    for row in emitted.unbind(1):
        scores = torch.logsumexp(scores[:, :, None] + moves, 1) + row
    return scores


def lstm(input, weight):
    hidden = cell = input.new_zeros(input.shape[0], weight.shape[0])
    outputs = []
    for row in input.unbind(1):
        into, keep, new, out = (row + hidden @ weight * 0.01).chunk(4, 1)
        cell = keep.sigmoid() * cell + into.sigmoid() * new.tanh()
        hidden = out.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs, 1)


# With `T` for the length. Each input is drawn between 0 and 1.
SHAPES = {
    gated: [(8, "T", 256)] * 2,
    selective_scan: [*[(2, "T", 256)] * 2, *[(2, "T", 16)] * 2, (256, 16)],
    fast_weights: [(8, "T", 32)] * 3,
    spiking: [(16, "T", 512), (512,)],
    resonator: [(16, "T"), (2,)],
    pendulums: [(1024, "T"), (1024,)],
    hidden_markov: [(32, "T", 24), (24, 24)],
    lstm: [(32, "T", 1024), (256, 1024)],
}


def in_jax(name):
    """The same step under `jax.lax.scan`."""
    import jax
    import jax.numpy as np

    def over(step, start, *inputs):
        last, outputs = jax.lax.scan(step, start, [at.swapaxes(0, 1) for at in inputs])
        return last if outputs is None else outputs.swapaxes(0, 1)

    def gated(gate, input):
        def step(state, rows):
            return (rows[0] * state + (1 - rows[0]) * rows[1],) * 2

        return over(step, np.zeros_like(input[:, 0]), gate, input)

    def selective_scan(input, sizes, write, read, rates):
        def step(state, rows):
            row, size, into, out_of = rows
            added = (size * row)[..., None] * into[:, None]
            state = np.exp(-size[..., None] * rates) * state + added
            return state, (state * out_of[:, None]).sum(-1)

        return over(
            step, np.zeros((len(input), *rates.shape)), input, sizes, write, read
        )

    def fast_weights(query, key, value):
        def step(memory, rows):
            q, k, v = rows
            error = v - (memory * k[..., None]).sum(1)
            memory = 0.9 * memory + 0.1 * k[..., None] * error[:, None]
            return memory, (memory * q[..., None]).sum(1)

        start = np.zeros((len(key), key.shape[2], value.shape[2]))
        return over(step, start, query, key, value)

    def spiking(input, leak):
        def step(charge, rows):
            charge = leak * charge + rows[0]
            soft = jax.nn.sigmoid(4 * (charge - 1))
            spike = (charge > 1) + soft - jax.lax.stop_gradient(soft)
            return charge - jax.lax.stop_gradient(spike), spike

        return over(step, np.zeros_like(input[:, 0]), input)

    def resonator(input, poles):
        def step(states, rows):
            output = rows[0] + poles[0] * states[0] - 0.5 * poles[1] * states[1]
            return (output, states[0]), output

        return over(step, (np.zeros_like(input[:, 0]),) * 2, input)

    def pendulums(push, angle):
        def step(states, rows):
            speed = states[1] + 0.01 * (rows[0] - np.sin(states[0]))
            return (states[0] + 0.01 * speed, speed), None

        return over(step, (angle, np.zeros_like(angle)), push)[0]

    def hidden_markov(emitted, moves):
        def step(scores, rows):
            return jax.nn.logsumexp(scores[:, :, None] + moves, 1) + rows[0], None

        return over(step, np.zeros_like(emitted[:, 0]), emitted)

    if function := locals().get(name):
        return jax.jit(lambda seed, *given: jax.vjp(function, *given)[1](seed))
    return None


def step_of(function, given):
    seed = torch.rand_like(function(*given))
    return lambda: torch.autograd.grad(function(*given), given, seed)


def milliseconds(steps, num_rounds=7):
    """CPU time, of all threads. The steps take turns."""

    def timed(step):
        start = time.process_time()
        step()
        return (time.process_time() - start) * 1e3

    rounds = [list(map(timed, steps)) for _ in range(1 + num_rounds)][1:]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def inputs_of(function, length):
    shapes = ([length if at == "T" else at for at in own] for own in SHAPES[function])
    return [torch.rand(shape, requires_grad=True) for shape in shapes]


def jax_step(function, given):
    if not (find_spec("jax") and (backward := in_jax(function.__name__))):
        return None
    import jax

    tensors = (torch.rand_like(function(*given)), *given)
    arrays = [jax.numpy.asarray(item.detach().numpy()) for item in tensors]
    return lambda: jax.block_until_ready(backward(*arrays))


def row_of(function):
    op, given = derivgen.op(function), inputs_of(function, 256)
    ours, eager = step_of(op, given), step_of(function, given)
    torch.testing.assert_close(
        *(at(*given) for at in (op, function)), rtol=1e-3, atol=1e-3
    )
    longer, peer = step_of(op, inputs_of(function, 2560)), jax_step(function, given)
    own, plain, long, *others = milliseconds(
        [ours, eager, longer, *filter(None, [peer])]
    )
    memory, most, long_memory = map(peak_megabytes, (ours, eager, longer))
    to_jax = others[0] / own if others else ""
    return [
        f"`{function.__name__}`",
        *(own, plain / own, to_jax, memory / most),
        *(long / own, long_memory / memory),
    ]


def chunk_loss(hidden, weight, target):
    return F.cross_entropy(F.linear(hidden, weight), target, reduction="sum")


def in_chunks(hidden, weight, target):
    pairs = list(zip(hidden.split(256), target.split(256), strict=True))
    return sum([chunk_loss(rows, weight, words) for rows, words in pairs])


def checkpointed(hidden, weight, target):
    pairs = list(zip(hidden.split(256), target.split(256), strict=True))
    return sum(
        checkpoint(chunk_loss, rows, weight, words, use_reentrant=False)
        for rows, words in pairs
    )


def chunk_rows():
    given = [torch.randn(rows, 128).mul(0.3).requires_grad_() for rows in (2048, 32000)]
    target = torch.randint(32000, (2048,))
    ways = {"derivgen.op": derivgen.op(in_chunks), "checkpoint": checkpointed}
    steps = [
        step_of(lambda *own, way=way: way(*own, target), given) for way in ways.values()
    ]
    return zip(ways, milliseconds(steps, 3), map(peak_megabytes, steps), strict=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    names = sys.argv[1:] or [*(function.__name__ for function in SHAPES), "in_chunks"]
    header = ["Loop", "ms", "Times eager", "Times JAX", "Memory, to eager"]
    header += ["Time at 10 times the length", "Memory there"]
    print_table(header, (row_of(at) for at in SHAPES if at.__name__ in names))
    if "in_chunks" in names:
        print_table(["A loss in chunks", "ms", "Peak, in MB"], chunk_rows())
