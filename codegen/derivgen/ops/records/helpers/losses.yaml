- name: class_dim(int rank) -> int
  body: min(rank - 1, 1)

- name: at_target(Tensor scores, Tensor target) -> Tensor
  body: >
    scores.gather(class_dim(scores.ndim), target.long().unsqueeze(class_dim(scores.ndim)))
    .squeeze(class_dim(scores.ndim))

- name: counted(Tensor target, SymInt ignore_index) -> Tensor
  doc: An ignored target reads class 0, and its term is dropped afterwards.
  body: where(target == ignore_index, 0, target)

- name: reduced_over_targets(Tensor losses, Tensor target, Tensor? weight, int reduction,
    SymInt ignore_index) -> Tensor
  doc: The mean is over the weight of the targets that count.
  body: >
    where(target == ignore_index, 0, losses) if reduction == Reduction::None
    else where(target == ignore_index, 0, losses).sum() if reduction == Reduction::Sum
    else where(target == ignore_index, 0, losses).sum()
    / ((target != ignore_index).sum() if weight is None
    else where(target == ignore_index, 0, weight.flatten()[counted(target, ignore_index).long()]).sum())

- name: smoothed(Tensor at_label, Tensor log_shares, float smoothing) -> Tensor
  body: >
    at_label * (1 - smoothing) + log_shares.mean(class_dim(log_shares.ndim)) * smoothing
    if smoothing > 0 else at_label

- name: class_weighted(Tensor scores, Tensor? weight) -> Tensor
  body: weighted_by_channel(scores, weight, scores.ndim)

- name: label_loss(Tensor scores, Tensor target, Tensor? weight, int reduction,
    SymInt ignore_index, float smoothing) -> Tensor
  doc: Of log-probabilities that are already weighted.
  body: >
    reduced_over_targets(
    -smoothed(at_target(scores, counted(target.reshape([]) if scores.ndim == 1 else target,
    ignore_index)), scores, smoothing),
    target, weight, reduction, ignore_index)

- name: label_weights(Tensor like, Tensor target, Tensor? weight, SymInt ignore_index) -> Tensor
  body: >
    where(target == ignore_index, 0, widened(like).new_ones([]) if weight is None
    else widened(weight).flatten()[counted(target, ignore_index).long()])

- name: label_gradients(Tensor gradient, Tensor weights, Tensor is_ignored, int reduction) -> Tensor
  doc: Of the term that each label picks, with a dimension for the classes.
  body: >
    where(is_ignored, 0,
    (gradient / weights.sum() if reduction == Reduction::Mean else gradient) * weights).unsqueeze(1)

- name: distribution_loss(Tensor scores, Tensor target, int reduction, float smoothing) -> Tensor
  body: >
    apply_loss_reduction(
    -smoothed((scores * target).sum(class_dim(scores.ndim)), scores, smoothing), reduction)

- name: spread_loss(Tensor gradient, SymInt count, int reduction) -> Tensor
  doc: The gradient of each of `count` terms, left to broadcast.
  body: gradient / count if reduction == Reduction::Mean else gradient

- name: softplus_excess(Tensor input) -> Tensor
  doc: How far softplus lies above relu. It is the same for `-input`.
  body: (-input.abs()).exp().log1p()

- name: logit_losses(Tensor logits, Tensor target, Tensor? pos_weight) -> Tensor
  body: -weighted(target, pos_weight) * log_sigmoid(logits) - (1 - target) * log_sigmoid(-logits)

- name: gap_to(Tensor target, Tensor input) -> Tensor
  doc: Either may hold booleans, which `-` refuses.
  body: input.add(target, alpha=-1)

- name: huber(Tensor gap, float delta) -> Tensor
  body: where(gap.abs() < delta, 0.5 * gap.square(), delta * (gap.abs() - 0.5 * delta))

- name: squared_length(Tensor input) -> Tensor
  doc: With the small term that ATen's cosine loss adds.
  body: input.square().sum(-1) + 1e-12

- name: cosine_loss(Tensor cosine, Tensor target, float margin) -> Tensor
  body: where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp_min(0), 0))

- name: class_margins(Tensor scores, Tensor target, Scalar p, Scalar margin) -> Tensor
  body: >
    ((margin - scores.gather(-1, target) + scores).relu() ** p).scatter(-1, target, 0).mean(-1)

- name: label_margins(Tensor scores, Tensor labels, Tensor is_listed) -> Tensor
  doc: Of each listed label, over each class that is not a label.
  body: >
    where(is_listed.unsqueeze(-1)
    & (zeros_like(labels).scatter_add(-1, labels, is_listed.long()) == 0).unsqueeze(-2),
    (1 - scores.gather(-1, labels).unsqueeze(-1) + scores.unsqueeze(-2)).relu(), 0)
    .sum([-2, -1]) / scores.size(-1)

- name: stirling(Tensor count) -> Tensor
  doc: Approximates the logarithm of a factorial.
  body: count * count.log() - count + 0.5 * (count * math.tau).log()

- name: batch_of_frames(Tensor log_probs) -> Tensor
  doc: Autocast widens them for `ctc_loss`, whose kernel takes no halves.
  body: widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))

- name: reduced_ctc(Tensor losses, Tensor lengths, SymInt[] sizes, int reduction,
    bool zero_infinity) -> Tensor
  body: >
    apply_loss_reduction(((where(losses == math.inf, 0, losses) if zero_infinity else losses)
    / (lengths.to(losses.device).clamp_min(1) if reduction == Reduction::Mean
    else losses.new_ones([]))).reshape(sizes), reduction)
