# Losses, in plain maths, so that each can be one loop.
mse_loss:
  widens: [self]
  accepts: self.is_floating_point()
  body: apply_loss_reduction(gap_to(target, self).square(), reduction)
  loop: body
l1_loss:
  gives: real
  view: false
  widens: [self]
  accepts: self.is_floating_point() and target.is_floating_point()
  body: apply_loss_reduction((self - target).abs(), reduction)
  loop: body
huber_loss:
  widens: [self]
  accepts: is_like(target, self) and delta > 0
  body: apply_loss_reduction(huber(gap_to(target, self), delta), reduction)
  native:
    let:
      wide: widened(self)
      gradient: huber_loss_backward(grad.type_as(wide), wide, target.type_as(wide), reduction, delta)
    when: self.shape == target.shape and self.dtype == target.dtype
    self: gradient
    target: -gradient
  loop: body
smooth_l1_loss:
  widens: [self]
  accepts: self.is_floating_point() and beta >= 0
  body: >
    apply_loss_reduction(
    huber(gap_to(target, self), beta) / beta if beta > 0 else gap_to(target, self).abs(),
    reduction)
  native:
    let:
      wide: widened(self)
      gradient: smooth_l1_loss_backward(grad.type_as(wide), wide, target.type_as(wide), reduction, beta)
    when: self.shape == target.shape and self.dtype == target.dtype and beta > 0
    self: gradient
    target: -gradient
  loop: body
soft_margin_loss:
  widens: [self]
  accepts: is_like(target, self) and target.shape == self.shape
  body: apply_loss_reduction(-log_sigmoid(self * target), reduction)
  loop: body
binary_cross_entropy:
  widens: [self, target]
  rule:
    let:
      # ATen pairs the elements of other shapes in a way of its own. `F` refuses them.
      share: >
        spread_loss(grad, self.numel(), reduction) if self.shape == target.shape
        else not_implemented("binary_cross_entropy", "its target has another shape")
      each: weighted(share, weight)
    # ATen's bound keeps the gradient finite at 0 and 1. It is 1e-12 in float32.
    self: each * ((self - target) / (self * (1 - self)).clamp_min(9.999999960041972e-13))
    # Forward bounds its logarithms too.
    target: each * ((-self).log1p().clamp_min(-100) - self.log().clamp_min(-100))
    weight: share * binary_cross_entropy(self, target, None, Reduction::None)
binary_cross_entropy_with_logits:
  widens: [self, target]
  accepts: >
    is_like(target, self) and target.shape == self.shape
    and may_scale(weight, self) and may_scale(pos_weight, self)
  body: >
    apply_loss_reduction(weighted(
    weighted(target, pos_weight) * (softplus_excess(self) - self.clamp_max(0))
    + (1 - target) * (softplus_excess(self) + self.clamp_min(0)), weight), reduction)
  rule:
    let:
      # `self` may be broadcast, and `target` may not.
      share: spread_loss(grad, target.numel(), reduction)
      each: share if weight is None else share * weight.conj()
    self: >
      each * (self.sigmoid() - target if pos_weight is None
      else (1 - target) * self.sigmoid() - pos_weight * target * (-self).sigmoid()).conj()
    target: >
      each * (-self if pos_weight is None
      else log_sigmoid(-self) - pos_weight.conj() * log_sigmoid(self))
    weight: share * logit_losses(self, target, pos_weight).conj()
    pos_weight: -each * target.conj() * log_sigmoid(self)
  loop: body
kl_div:
  view: false
  widens: [self, target]
  accepts: self.is_floating_point() and target.is_floating_point()
  body: >
    apply_loss_reduction(target.exp() * (target - self) if log_target
    else xlogy(target, target) - target * self, reduction)
  loop: body
poisson_nll_loss:
  widens: [input, target]
  accepts: input.is_floating_point() and target.is_floating_point()
  body: >
    apply_loss_reduction(biased(
    input.exp() - target * input if log_input else input - target * (input + eps).log(),
    stirling(where(target > 1, target, 1)) * (target > 1) if full else None), reduction)
  loop: body

nll_loss:
  also: [nll_loss2d, nll_loss_nd]
  linear: self
  view: false
  widens: [self, weight]
  accepts: are_labels(target, self) and are_scores(self, weight)
  body: label_loss(class_weighted(self, weight), target, weight, reduction, ignore_index, 0.0)
  native:
    let:
      weights: label_weights(grad, target, weight, ignore_index)
      each: label_gradients(grad, weights, target == ignore_index, reduction)
    when: weight is not None and self.ndim > 1 and target.shape == self.shape[:1] + self.shape[2:]
    self: scattered(-each, self.shape, 1, counted(target, ignore_index).long().unsqueeze(1))
  loop: body
cross_entropy_loss:
  view: false
  widens: [self, weight]
  accepts: >
    (target.shape == self.shape if target.is_floating_point() else are_labels(target, self))
    and are_scores(self, weight) and 0 <= label_smoothing <= 1
  body: >
    distribution_loss(class_weighted(self.log_softmax(class_dim(self.ndim)), weight), target,
    reduction, label_smoothing) if target.is_floating_point()
    else label_loss(class_weighted(self.log_softmax(class_dim(self.ndim)), weight), target,
    weight, reduction, ignore_index, label_smoothing)
  native:
    # Autograd writes zeros, scatters into them, and takes a softmax's gradient of that.
    let:
      labels: counted(target, ignore_index).long()
      weights: label_weights(grad, target, weight, ignore_index)
      each: label_gradients(grad, weights, target == ignore_index, reduction)
      shares: self.softmax(1, dtype=promote_types(self.dtype, torch.float32))
    when: not target.is_floating_point() and label_smoothing == 0 and self.ndim > 1
    self: (shares * each.type_as(shares)).scatter_add(1, labels.unsqueeze(1), -each.type_as(shares))
  loop: body

hinge_embedding_loss:
  widens: [self]
  accepts: self.is_floating_point() and target.shape == self.shape
  body: >
    apply_loss_reduction(where(target != 1, (margin - self).clamp_min(0), 0)
    + where(target != -1, self, 0), reduction)
  loop: body
margin_ranking_loss:
  widens: [input1]
  accepts: is_like(input2, input1) and target.dtype != torch.bool
  body: apply_loss_reduction((margin - target * (input1 - input2)).clamp_min(0), reduction)
  loop: body
cosine_embedding_loss:
  widens: [input1, input2]
  accepts: >
    is_like(input2, input1) and input1.shape == input2.shape and input1.ndim <= 2
    and target.shape == input1.shape[:-1]
  body: >
    apply_loss_reduction(cosine_loss(
    (input1 * input2).sum(-1) * squared_length(input1).rsqrt() * squared_length(input2).rsqrt(),
    target, margin), reduction)
  loop: body
triplet_margin_loss:
  gives: real
  widens: [anchor, positive]
  accepts: >
    is_like(positive, anchor) and is_like(negative, anchor)
    and positive.ndim == anchor.ndim and negative.ndim == anchor.ndim
  body: >
    apply_loss_reduction((margin + pairwise_distance(anchor, positive, p, eps)
    - (pairwise_distance(anchor, negative, p, eps)
    .minimum(pairwise_distance(positive, negative, p, eps)) if swap
    else pairwise_distance(anchor, negative, p, eps))).clamp_min(0), reduction)
  loop: body
multi_margin_loss:
  widens: [self, weight]
  body: >
    apply_loss_reduction(weighted(class_margins(atleast_2d(self), target.reshape([-1, 1]), p,
    margin), None if weight is None else weight.flatten()[target.flatten()])
    .reshape(target.shape), reduction)
  native:
    let:
      wide: widened(self)
      scales: None if weight is None else weight.type_as(wide)
    when: is_untraced(self)
    self: multi_margin_loss_backward(grad.type_as(wide), wide, target, p, margin, scales, reduction)
multilabel_margin_loss:
  widens: [self]
  # A row's labels end at the first that is negative.
  body: >
    apply_loss_reduction(label_margins(atleast_1d(self), atleast_1d(target).clamp_min(0),
    (atleast_1d(target) < 0).cumsum(-1) == 0), reduction)
  native:
    let:
      wide: widened(self)
      is_listed: (target < 0).cumsum(-1) == 0
      is_target: zeros_like(wide).scatter_add(-1, target.clamp_min(0) * is_listed, is_listed.type_as(wide))
    when: self.ndim > 0 and is_untraced(self)
    self: multilabel_margin_loss_backward(grad.type_as(wide), wide, target, reduction, is_target.sign())

ctc_loss.IntList:
  body: >
    reduced_ctc(_ctc_loss(batch_of_frames(log_probs), targets.long(),
    input_lengths, target_lengths, blank, zero_infinity)[0],
    stack([targets.new_full([], length) for length in target_lengths]), log_probs.shape[1:-1],
    reduction, zero_infinity)
ctc_loss.Tensor:
  body: >
    reduced_ctc(_ctc_loss(batch_of_frames(log_probs), targets.long(),
    input_lengths.flatten(), target_lengths.flatten(), blank, zero_infinity)[0],
    target_lengths, log_probs.shape[1:-1], reduction, zero_infinity)
_ctc_loss:
  rule:
    output_differentiability: [true, false]
    log_probs: >
      grad.unsqueeze(1) * _ctc_loss_backward(ones_like(result0), log_probs, targets,
      input_lengths, target_lengths, result0, result1, blank, zero_infinity)
    targets: non_differentiable
    input_lengths: non_differentiable
    target_lengths: non_differentiable
