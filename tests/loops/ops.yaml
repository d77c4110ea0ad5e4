# Loops as people type them. Each forward is also plain Python, which autograd then judges.
# `T` is the number of steps. An argument called `gate` is drawn between 0 and 1.
namespace: loops
helpers:
  - name: blend(Tensor state, Tensor input, Tensor gate) -> Tensor
    body: gate * state + (1 - gate) * input

ops:
  # Each of these is one sweep each way.
  - name: gated(Tensor gate, Tensor input) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[:, 0]), []
      for a, b in zip(gate.unbind(1), input.unbind(1)):
          state = a * state + b
          states.append(state)
      return torch.stack(states, 1)
    shapes: {gate: [B, T, D], input: [B, T, D]}
    derive: true

  - name: state_space(Tensor input, Tensor gate, Tensor rates, Tensor into, Tensor out_of) -> Tensor
    forward: |
      batch, length, width = input.shape
      rates = -rates.exp()
      state = input.new_zeros(batch, width, rates.shape[1])
      outputs = []
      for t in range(length):
          step = gate[:, t, :, None]
          state = torch.exp(step * rates) * state + step * input[:, t, :, None] * into[:, t, None]
          outputs.append(torch.einsum("bdn,bn->bd", state, out_of[:, t]))
      return torch.stack(outputs, dim=1) * F.silu(input)
    shapes: {input: [B, T, D], gate: [B, T, D], rates: [D, N], into: [B, T, N], out_of: [B, T, N]}
    derive: true

  - name: weighted_mean(Tensor score, Tensor value, Tensor decay) -> Tensor
    forward: |
      total = weight = torch.zeros_like(score[0])
      peak, means = total - 1e30, []
      for s, v in zip(score, value, strict=True):
          top = torch.maximum(peak - decay, s)
          old, new = (peak - decay - top).exp(), (s - top).exp()
          total, weight, peak = old * total + new * v, old * weight + new, top
          means.append(total / weight)
      return torch.stack(means)
    shapes: {score: [T, B, D], value: [T, B, D], decay: [D]}
    derive: true

  - name: associative_memory(Tensor query, Tensor key, Tensor value, Tensor gate) -> (Tensor, Tensor)
    forward: |
      key = F.normalize(key, dim=-1)
      memory = query.new_zeros(query.size(0), key.size(-1), value.size(-1))
      reads = []
      for t in range(query.size(1)):
          known = (key[:, t, None] @ memory).squeeze(1)
          memory = memory + gate[:, t, None, None] * key[:, t, :, None] * (value[:, t] - known)[:, None]
          reads.append((memory * query[:, t, :, None]).sum(1))
      return torch.stack(reads, 1), memory
    shapes: {query: [B, T, D], key: [B, T, D], value: [B, T, N], gate: [B, T]}
    derive: true

  - name: returns(Tensor reward, Tensor gate, float discount=0.9) -> Tensor
    forward: |
      later, found = 0, []
      for t in reversed(range(len(reward))):
          later = reward[t] + discount * gate[t] * later
          found.insert(0, later)
      return torch.stack(found)
    shapes: {reward: [T, B], gate: [T, B]}
    derive: true

  - name: advantages(Tensor reward, Tensor value, Tensor last) -> Tensor
    forward: |
      length = reward.shape[0]
      found, running = torch.zeros_like(reward), 0.0
      for t in range(length - 1, -1, -1):
          if t == length - 1:
              following = last
          else:
              following = value[t + 1]
          found[t] = running = reward[t] + 0.9 * following - value[t] + 0.8 * running
      return found + value
    shapes: {reward: [T, B], value: [T, B], last: [B]}
    derive: true

  - name: two_poles(Tensor input, Tensor gate) -> Tensor
    forward: |
      first = second = 0.0
      outputs = []
      for sample in input.unbind(-1):
          first, second = sample + gate[0] * first - 0.5 * gate[1] * second, first
          outputs += [first]
      return torch.stack(outputs, -1)
    shapes: {input: [B, T], gate: [2]}
    derive: true

  - name: spiking(Tensor input, Tensor gate) -> Tensor
    forward: |
      def fire(charge):
          soft = torch.sigmoid(4 * charge)
          return (charge > 0).to(charge.dtype) + soft - soft.detach()

      charge, spikes = torch.zeros_like(input[0]), []
      for current in input:
          charge = gate * charge + current
          spike = fire(charge - 0.5)
          charge -= 0.5 * spike.detach()
          spikes.append(spike)
      return torch.stack(spikes)
    shapes: {input: [T, B, D], gate: [D]}
    derive: true

  - name: smoothed(Tensor input, Tensor gate) -> Tensor
    forward: |
      result = torch.empty_like(input)
      result[:, 0] = input[:, 0]
      for t in range(1, input.shape[1]):
          result[:, t] = blend(result[:, t - 1].clone(), input[:, t], gate)
      return result
    shapes: {input: [B, T, D], gate: [D]}
    derive: true

  - name: from_first(Tensor input, Tensor gate) -> Tensor
    forward: |
      state, states = None, []
      for t, row in enumerate(input.unbind(1)):
          state = row if state is None else gate * state + row * (t % 3)
          states.append(state.unsqueeze(1))
      return torch.cat(states, 1)
    shapes: {input: [B, T, D], gate: [D]}
    derive: true

  - name: in_slices(Tensor input, Tensor gate) -> Tensor
    forward: |
      states = []
      for t in range(input.shape[1]):
          if t == 0:
              state = input[:, t : t + 1]
          else:
              state = gate[:, t : t + 1] * state + input[:, t : t + 1].tanh()
          states.append(state)
      return torch.cat(states, dim=1)
    shapes: {input: [B, T, D], gate: [B, T, D]}
    derive: true

  - name: pendulum(Tensor angle, Tensor speed, int steps, float dt=0.05) -> (Tensor, Tensor)
    forward: |
      time = 0.0
      for _ in range(steps):
          speed = speed - dt * (angle.sin() - 0.3 * math.cos(time))
          angle = angle + dt * speed
          time += dt
      return angle, speed
    shapes: {angle: [B], speed: [B]}
    derive: true

  - name: orbit(Tensor start, Tensor push) -> Tensor
    forward: |
      path = [start]
      for force in push:
          here = path[-1]
          path.append(here + 0.1 * (force - here / (here.square().sum(-1, keepdim=True) + 1)))
      return torch.stack(path)
    shapes: {start: [B, 3], push: [T, B, 3]}
    derive: true

  - name: diffusion(Tensor field, Tensor gate, int steps) -> Tensor
    forward: |
      for _ in range(steps):
          padded = F.pad(field, (1, 1))
          field = field + 0.4 * gate * (padded[:, 2:] - 2 * field + padded[:, :-2])
      return field
    shapes: {field: [B, D], gate: [D]}
    derive: true

  - name: likelihood(Tensor emitted, Tensor moves) -> Tensor
    forward: |
      scores = emitted[:, 0]
      for t in range(1, emitted.shape[1]):
          scores = torch.logsumexp(scores[:, :, None] + moves, 1) + emitted[:, t]
      return scores.logsumexp(-1).mean()
    shapes: {emitted: [B, T, N], moves: [N, N]}
    derive: true

  - name: balanced(Tensor cost, int steps) -> Tensor
    forward: |
      rows = cost.new_zeros(cost.shape[0])
      for _ in range(steps):
          columns = -(rows[:, None] - cost).logsumexp(0)
          rows = -(columns - cost).logsumexp(1)
      return (rows[:, None] + columns - cost).exp()
    shapes: {cost: [D, N]}
    derive: true

  - name: tracking_loss(Tensor input, Tensor gate, Tensor start) -> Tensor
    forward: |
      loss, state = 0, start
      for t in range(input.shape[0]):
          if t > 1:
              loss += (state - input[t]).square().mean()
          state = blend(state, input[t], gate)
      return loss + state.sum()
    shapes: {input: [T, B, D], gate: [D], start: [B, D]}
    derive: true

  - name: elman(Tensor input, Tensor weight, Tensor? bias) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[0]), []
      for row in input:
          mixed = row + 0.5 * state @ weight
          state = torch.tanh(mixed if bias is None else mixed + bias)
          states.append(state)
      return torch.stack(states)
    shapes: {input: [T, B, D], weight: [D, D], bias: [D]}
    derive: true

  - name: two_layers(Tensor input, Tensor gate) -> Tensor
    forward: |
      states = [torch.zeros_like(input[0]) for _ in range(2)]
      outputs = []
      for row in input:
          for layer in range(2):
              states[layer] = blend(states[layer], row, gate[layer])
              row = states[layer].sin()
          outputs.append(row)
      return torch.stack(outputs[::-1])
    shapes: {input: [T, B, D], gate: [2, D]}
    derive: true

  - name: substeps(Tensor input, Tensor gate, int steps) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[0]), []
      for row in input:
          for _ in range(steps // 8 + 1):
              state = state + 0.2 * (row - gate * state.tanh())
          states.append(state)
      return torch.stack(states)
    shapes: {input: [T, B, D], gate: [D]}
    derive: true

  - name: with_resets(Tensor input, Tensor mask) -> Tensor
    forward: |
      state, was_reset, states = input[0] * 0, mask[0], []
      for row, resets in zip(input, mask):
          state = torch.where(resets | was_reset, row, 0.7 * state + row.cos())
          was_reset = resets & (row > 0)
          states.append(state)
      return torch.stack(states)
    shapes: {input: [T, B], mask: [T, B]}
    derive: true

  - name: both_ways(Tensor input, Tensor gate) -> Tensor
    forward: |
      state, ahead = torch.zeros_like(input[0]), []
      for row in input:
          state = blend(state, row, gate)
          ahead.append(state)
      back = []
      for row in reversed(ahead):
          state = gate * state.sin() + row
          back.append(state)
      return torch.stack(back[::-1]) * input
    shapes: {input: [T, B, D], gate: [D]}
    derive: true

  - name: shared_sums(Tensor input, Tensor gate, Tensor lengths) -> Tensor
    forward: |
      totals = input.index_add(0, lengths - 1, input[lengths - 1].sin())
      state, ahead = torch.zeros_like(input[0]), []
      for row in totals:
          state = gate * state + row
          ahead.append(state)
      back = []
      for row, total in zip(ahead, totals):
          state = gate * state.sin() + row * total
          back.append(state)
      return torch.stack(back)
    shapes: {input: [T, B, D], gate: [D], lengths: [N]}
    derive: true

  - name: padded(Tensor input, Tensor mask, Tensor lengths) -> Tensor
    forward: |
      states = [input[0], input[0] * 2]
      for t in range(len(input)):
          state = 0.5 * states[-2] + input[t] * (1 - mask[t].double())
          states.append(torch.where(t < lengths, state, states[-1]))
      return torch.stack(states[2:])
    shapes: {input: [T, B], mask: [T, B], lengths: [B]}
    derive: true
  - name: shortest(Tensor gate, Tensor input) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[:, 0]), []
      for a, b in zip(gate.unbind(1), input.unbind(1)):
          state = a * state + b
          states.append(state)
      return torch.stack(states, 1)
    shapes: {gate: [B, N, D], input: [B, T, D]}
    derive: true
  # These run as loops of calls.
  - name: straight_through(Tensor input) -> Tensor
    forward: input.round()
    input: grad
    result: input_t

  - name: quantized(Tensor input, Tensor gate) -> Tensor
    forward: |
      error, found = torch.zeros_like(input[0]), []
      for row in input:
          wanted = 3 * row + gate * error
          found.append(straight_through(wanted))
          error = wanted - found[-1].detach()
      return torch.stack(found)
    derive: true

  - name: over_the_past(Tensor input) -> Tensor
    forward: |
      state, states = input[0], []
      for t in range(len(input)):
          state = state.tanh() + input[: t + 1].mean(0) * input[t - 1] + input[t // 2]
          states.append(state)
      return torch.stack(states)
    derive: true

  - name: in_chunks(Tensor input, Tensor weight) -> Tensor
    forward: sum([(part @ weight).logsumexp(-1).sum() for part in input.split(3)])
    derive: true
  - name: around_the_end(Tensor input, Tensor gate) -> Tensor
    forward: |
      state, found, states = input[0], torch.zeros_like(input), []
      for t in range(len(input)):
          state = gate * state + input[-t] * input[-1 - t]
          found[-t] = state
          states.append(state.sin())
      states.reverse()
      return found * torch.stack(states)
    derive: true
  - name: over_a_copy(Tensor input, Tensor gate) -> Tensor
    forward: |
      result = input.clone()
      for t in range(1, len(input)):
          result[t] += 0.5 * result[t - 1]
          result[t, 0] = result[t, -1] - 1
      return result * gate
    derive: true
  - name: noisy(Tensor input, Tensor gate, float p=0.3) -> Tensor
    forward: |
      state, states = input[0], []
      for row in input:
          state = F.dropout(torch.tanh(gate * state + row), p) + gate * torch.randn_like(state)
          states.append(state)
      return torch.stack(states)
    derive: true
  - name: by_hand(Tensor input, Tensor gate) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[0]), []
      for row in input:
          state = gate * state + row
          states.append(state)
      return torch.stack(states)
    let:
      totals: |
        total, totals = torch.zeros_like(grad[0]), []
        for row in reversed(grad):
            total = gate * total + row
            totals.insert(0, total)
        return torch.stack(totals)
    input: totals
    gate: (totals[1:] * result[:-1]).sum_to_size(gate.shape)
    result: auto
  - name: denoising(Tensor input, Tensor gate) -> Tensor
    forward: |
      state = input[0]
      for t in reversed(range(len(input))):
          state = gate * state + input[t] + torch.randn_like(gate)
      return state
    derive: true
  # Autograd never comes to some of these square roots, whose slope at 0 is infinite.
  - name: running_norm(Tensor input) -> (Tensor, Tensor, Tensor)
    forward: |
      power, root, roots = torch.zeros_like(input[0]), input[0], []
      for t, row in enumerate(input):
          power = 0.9 * power + row.square() * (1 if t == len(input) - 1 else 0)
          root = power.sqrt()
          roots.append((power * 2).sqrt())
      return root, roots[-1], power
    shapes: {input: [T, B, D]}
    derive: true
  - name: from_zero(Tensor input) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[0]), []
      for t, row in enumerate(input):
          state = state.sqrt() + row.square() + 0.1
          states.append(state)
          state = (state * (0 if t == len(input) - 1 else 1)).sqrt()
      return torch.stack(states)
    shapes: {input: [T, B, D]}
    derive: true
  # Nothing reads the last states, in which a function and a product overflow.
  - name: overflowing(Tensor input) -> Tensor
    forward: |
      state = product = torch.zeros_like(input[0])
      states = []
      for t, row in enumerate(input):
          states.append(state + product + row)
          state = (row - state + (1000 if t == len(input) - 1 else 0)).exp()
          product = state * row
      return torch.stack(states)
    shapes: {input: [T, B, D]}
    derive: true
  - name: from_the_end(Tensor input, Tensor gate) -> Tensor
    forward: |
      rows = []
      for t in reversed(range(len(input))):
          rows.append(input[t] * t + gate)
      return torch.stack(rows) * rows[0]
    derive: true
