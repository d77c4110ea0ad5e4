# Each runs in blocks when its product is large. The tests run the same text under autograd.
derive: true
ops:
  - name: linear_loss(Tensor hidden, Tensor weight, Tensor target) -> Tensor
    forward: F.cross_entropy(F.linear(hidden, weight), target)
    shapes: {hidden: [N, D], weight: [V, D], target: [N]}
  - name: capped_loss(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, float cap=3.0)
      -> Tensor
    forward: |
      logits = F.linear(hidden, weight, bias).float()
      logits = cap * torch.tanh(logits / cap)
      shifted = logits[:, :-1].contiguous()
      return F.cross_entropy(shifted.view(-1, logits.size(-1)), target[:, 1:].reshape(-1))
    shapes: {hidden: [B, N, D], weight: [V, D], bias: [V], target: [B, N]}
  - name: smoothed_loss(Tensor hidden, Tensor weight, Tensor target, Tensor share) -> Tensor
    forward: |
      logits = hidden @ weight.T
      loss = F.cross_entropy(logits, target, share, label_smoothing=0.1)
      return loss + 0.01 * logits.logsumexp(-1).square().mean()
    shapes: {hidden: [N, D], weight: [V, D], target: [N], share: [V]}
  - name: token_losses(Tensor hidden, Tensor weight, Tensor target) -> (Tensor, Tensor, Tensor)
    forward: |
      logits = F.linear(hidden, weight)
      losses = F.cross_entropy(logits.transpose(1, 2), target, reduction="none")
      shares = logits.softmax(-1)
      entropy = logits.logsumexp(-1) - (shares * logits).sum(-1)
      return losses, entropy.mean(), (logits.argmax(-1) == target).sum()
    shapes: {hidden: [B, N, D], weight: [V, D], target: [B, N]}
  - name: distilled(Tensor hidden, Tensor weight, Tensor teacher, Tensor head, float heat=2.0)
      -> Tensor
    forward: |
      student = F.log_softmax(F.linear(hidden, weight) / heat, dim=-1)
      wanted = F.softmax(F.linear(teacher, head) / heat, dim=-1)
      return F.kl_div(student, wanted.detach(), reduction="batchmean") * heat**2
    shapes: {hidden: [N, D], weight: [V, D], teacher: [N, E], head: [V, E]}
  - name: preferred(Tensor hidden, Tensor weight, Tensor ids, Tensor mask) -> Tensor
    forward: |
      shares = (hidden @ weight.t()).log_softmax(-1)
      totals = (shares.gather(-1, ids.unsqueeze(-1)).squeeze(-1) * mask).sum(-1)
      chosen, rejected = totals.chunk(2)
      return -F.logsigmoid(0.1 * (chosen - rejected)).mean()
    shapes: {hidden: [B, N, D], weight: [V, D], ids: [B, N], mask: [B, N]}
  - name: contrastive(Tensor image, Tensor text, Tensor scale) -> Tensor
    forward: |
      logits = scale.exp() * F.normalize(image, dim=-1) @ F.normalize(text, dim=-1).T
      labels = torch.arange(logits.shape[0], device=logits.device)
      return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
    shapes: {image: [N, D], text: [N, D], scale: []}
  - name: soft_contrastive(Tensor image, Tensor text, Tensor group) -> Tensor
    forward: |
      logits = torch.einsum("id,jd->ij", image, text)
      same = (group[:, None] == group[None]).to(logits.dtype)
      rows = (same * logits.log_softmax(1)).sum(1) / same.sum(1)
      columns = (same * logits.log_softmax(0)).sum(0) / same.sum(0)
      return -(rows + columns).mean()
    shapes: {image: [N, D], text: [N, D], group: [N]}
  - name: sigmoid_pairs(Tensor image, Tensor text, Tensor shift) -> Tensor
    forward: |
      logits = image @ text.T + shift
      signs = 2 * torch.eye(len(image), dtype=logits.dtype, device=image.device) - 1
      return -F.logsigmoid(signs * logits).mean()
    shapes: {image: [N, D], text: [N, D], shift: []}
  - name: self_contrastive(Tensor image, Tensor partner) -> Tensor
    forward: |
      count = image.shape[0]
      scores = F.linear(image, image)
      own = scores.diagonal()
      scores = scores.masked_fill(torch.eye(count, device=image.device) > 0, -9.0)
      picked = scores[torch.arange(count), partner]
      return (scores.logsumexp(1) + scores.logsumexp(0) - 2 * picked + own).mean()
    shapes: {image: [N, D], partner: [N]}
  - name: alibi(Tensor query, Tensor key, Tensor value, Tensor slope) -> Tensor
    forward: |
      at = torch.arange(query.shape[-2], device=query.device)
      gap = at[None, :] - at[:, None]
      scores = (query @ key.transpose(-1, -2) * query.shape[-1] ** -0.5 / 5).tanh() * 5
      scores = scores + slope[:, None, None] * gap
      return scores.masked_fill(gap > 0, float("-inf")).softmax(-1) @ value
    shapes: {query: [B, H, N, D], key: [B, H, N, D], value: [B, H, N, D], slope: [H]}
  - name: masked(Tensor query, Tensor key, Tensor value, Tensor mask, bool is_causal=False)
      -> Tensor
    forward: |
      scores = query @ key.mT
      scores /= math.sqrt(query.size(-1))
      if is_causal:
          allowed = torch.ones(scores.shape[-2:], dtype=torch.bool, device=key.device).tril()
          scores = torch.where(allowed, scores, torch.finfo(scores.dtype).min)
      shares = scores.masked_fill(~mask, -math.inf).softmax(-1)
      shares = torch.where(mask.any(-1, keepdim=True), shares, 0)
      return (shares @ value).transpose(1, 2).flatten(2)
    shapes: {query: [B, H, N, D], key: [B, H, V, D], value: [B, H, V, E], mask: [B, 1, N, V]}
  - name: biased(Tensor query, Tensor key, Tensor value, Tensor bias) -> Tensor
    forward: torch.sigmoid(query @ key.mT + bias) @ value
    shapes: {query: [..., N, D], key: [..., V, D], value: [..., V, E], bias: [N, V]}
  - name: layer(Tensor input, Tensor weight, Tensor head) -> Tensor
    forward: |
      batch, length = input.shape[0], input.shape[1]
      query = (input @ weight).view(batch, length, 2, -1).transpose(1, 2)
      key = query.reshape(batch * 2, length, -1)
      scores = torch.bmm(key, key.mT).view(batch, 2, length, length)
      mixed = scores.softmax(-1) @ query
      return input + mixed.transpose(1, 2).reshape(batch, length, -1) @ head
    shapes: {input: [B, N, D], weight: [D, 4], head: [4, D]}
  - name: checked(Tensor hidden, Tensor weight, Tensor target) -> Tensor
    forward: |
      assert hidden.shape[-1] == weight.shape[-1]
      batch, length, _ = hidden.shape
      logits = F.dropout(torch.einsum("btd,vd->btv", hidden, weight), 0.5, training=False)
      return F.nll_loss(logits.view(batch * length, -1).log_softmax(1), target.flatten())
    shapes: {hidden: [B, N, D], weight: [V, D], target: [B, N]}
  - name: diagonals(Tensor image, Tensor text, Tensor shift) -> Tensor
    forward: |
      logits = torch.addmm(shift, image, text.t(), alpha=3)
      return logits.log_softmax(1).diag().mean() + logits.log_softmax(0).diag().mean()
    shapes: {image: [N, D], text: [N, D], shift: []}
  - name: relative(Tensor query, Tensor key, Tensor table) -> Tensor
    forward: |
      at = torch.arange(len(query), device=query.device)
      near = table[(at[:, None] - at + len(query)) % len(table)]
      return (query @ key.T + near).softmax(-1) @ key
    shapes: {query: [N, D], key: [N, D], table: [E]}
