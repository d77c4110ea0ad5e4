# The functions that PyTorch and Python define outside ATen, as formulas.
#
# A key is one or more names, then Python's parameters. It is tried only when ATen has no
# signature that fits the call. `Tensor.NAME` is a method, and `_NAME` is private.
#
# A condition on constants is decided while resolving, and so are `is_tensor(value)`,
# `is_list`, `is_text` and `is_number`. `refuse(message, help)` is an error there too,
# or at run time in a branch that is chosen then. `misfit()` leaves ATen's own message.
# A parameter that the formula does not read must keep its default.
# `at::NAME` never comes back to this file.

# Activations

F.relu(input, inplace=False): at::relu_(input) if inplace else at::relu(input)
F.relu6(input, inplace=False): at::relu6_(input) if inplace else at::relu6(input)
F.silu(input, inplace=False): at::silu_(input) if inplace else at::silu(input)
F.mish(input, inplace=False): at::mish_(input) if inplace else at::mish(input)
F.selu(input, inplace=False): at::selu_(input) if inplace else at::selu(input)
F.hardsigmoid(input, inplace=False):
  at::hardsigmoid_(input) if inplace else at::hardsigmoid(input)
F.hardswish(input, inplace=False):
  at::hardswish_(input) if inplace else at::hardswish(input)
F.elu(input, alpha=1.0, inplace=False):
  at::elu_(input, alpha) if inplace else at::elu(input, alpha)
F.celu(input, alpha=1.0, inplace=False):
  at::celu_(input, alpha) if inplace else at::celu(input, alpha)
F.leaky_relu(input, negative_slope=0.01, inplace=False):
  at::leaky_relu_(input, negative_slope) if inplace
  else at::leaky_relu(input, negative_slope)
F.hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False):
  refuse("`min_val` must not be greater than `max_val`") if min_val > max_val
  else at::hardtanh_(input, min_val, max_val) if inplace
  else at::hardtanh(input, min_val, max_val)
F.threshold(input, threshold, value, inplace=False):
  at::threshold_(input, threshold, value) if inplace
  else at::threshold(input, threshold, value)
F.rrelu(input, lower=0.125, upper=0.3333333333333333, training=False, inplace=False):
  at::rrelu(input, lower, upper, training)
F.softsign(input): input / (1 + input.abs())
F.tanhshrink(input): input - input.tanh()
F.softmax(input, dim=None, _stacklevel=3, dtype=None):
  at::softmax(input, _given_dim(dim), dtype)
F.log_softmax(input, dim=None, _stacklevel=3, dtype=None):
  at::log_softmax(input, _given_dim(dim), dtype)
F.softmin(input, dim=None, _stacklevel=3, dtype=None):
  at::softmax(-input, _given_dim(dim), dtype)
_given_dim(dim):
  refuse("PyTorch has deprecated a softmax with no `dim`", "write `dim=-1`, or `dim=1`")
  if dim is None else dim
F.gumbel_softmax(logits, tau=1, hard=False, eps=1e-10, dim=-1):
  _hardened(((logits - at::exponential(logits.new_empty(logits.shape)).log()) / tau).softmax(dim), dim, hard)
_hardened(soft, dim, hard):
  at::zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1) - soft.detach() + soft
  if hard else soft

# Dropout

F.dropout(input, p=0.5, training=True, inplace=False):
  at::dropout_(input, p, training) if inplace else at::dropout(input, p, training)
F.dropout1d(input, p=0.5, training=True, inplace=False):
  _drop_channels(input, p, training, 3) if input.dim() == 2 or input.dim() == 3
  else refuse("the input of `dropout1d` must have 2 or 3 dimensions")
F.dropout2d(input, p=0.5, training=True, inplace=False): at::feature_dropout(input, p, training)
F.dropout3d(input, p=0.5, training=True, inplace=False): _drop_channels(input, p, training, 5)
_drop_channels(input, p, training, batched_rank):
  at::feature_dropout(input, p, training) if input.dim() == batched_rank
  else at::feature_dropout(input[None], p, training)[0]
F.alpha_dropout(input, p=0.5, training=False, inplace=False):
  at::alpha_dropout(input, p, training)
F.feature_alpha_dropout(input, p=0.5, training=False, inplace=False):
  at::feature_alpha_dropout(input, p, training)

# Norms and distances

F.normalize(input, p=2.0, dim=1, eps=1e-12, out=None):
  input / at::linalg_vector_norm(input, p, dim, True).clamp_min(eps)
F.batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-05):
  at::batch_norm(_with_spread(input, input.size(0) * math.prod(input.shape[2:])) if training else input,
  weight, bias, running_mean, running_var, training, momentum, eps, True)
F.instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, eps=1e-05):
  at::instance_norm(_with_spread(input, math.prod(input.shape[2:])) if use_input_stats else input,
  weight, bias, running_mean, running_var, use_input_stats, momentum, eps, True)
_with_spread(input, count):
  input if count != 1 else refuse("training needs more than one value for each statistic")
F.local_response_norm(input, size, alpha=0.0001, beta=0.75, k=1.0):
  input / (k + alpha * _window_means((input * input).flatten(2), size, input.dim()).view_as(input)) ** beta
# Autocast widens one of these pools, and not the other.
_window_means(squares, size, rank):
  at::avg_pool2d(_padded_channels(squares, size), [size, 1], [1]) if rank == 3
  else at::avg_pool3d(_padded_channels(squares, size)[:, None], [1, size, 1], [1])
_padded_channels(squares, size):
  at::constant_pad_nd(squares[:, None], [0, 0, size // 2, (size - 1) // 2])
F.pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False):
  at::pairwise_distance(x1, x2, p, eps, keepdim)
F.pdist(input, p=2): at::pdist(input, p)
torch.norm Tensor.norm(input, p="fro", dim=None, keepdim=False, dtype=None):
  at::linalg_vector_norm(input, 2, dim, keepdim, dtype=dtype)
  if p is None or (is_text(p) and p == "fro")
  else at::linalg_matrix_norm(input, p, [-2, -1] if dim is None else dim, keepdim, dtype=dtype)
  if is_text(p)
  else at::linalg_vector_norm(input, p, dim, keepdim, dtype=dtype)
torch.cdist(x1, x2, p=2.0, compute_mode="use_mm_for_euclid_dist_if_necessary"):
  at::cdist(x1, x2, p,
  1 if compute_mode == "use_mm_for_euclid_dist"
  else 2 if compute_mode == "donot_use_mm_for_euclid_dist"
  else None if compute_mode == "use_mm_for_euclid_dist_if_necessary"
  else refuse("this is no `compute_mode` of `cdist`"))

# Losses

_reduction(name):
  1 if name == "mean" else 2 if name == "sum" else 0 if name == "none"
  else refuse("`reduction` must be 'mean', 'sum' or 'none'")
_reduced(losses, name):
  losses.mean() if name == "mean" else losses.sum() if name == "sum"
  else losses if name == "none" else refuse("`reduction` must be 'mean', 'sum' or 'none'")
_weighted(losses, weight, name):
  (losses * weight).sum() / weight.sum() if name == "mean" else _reduced(losses * weight, name)
_scaled(losses, weight): losses if weight is None else losses * weight
# Reduced here, since ATen's own means miscount in backward if the input is broadcast.
F.mse_loss(input, target, size_average=None, reduce=None, reduction="mean", weight=None):
  _reduced(at::mse_loss(input, target, 0), reduction) if weight is None
  else _weighted((input - target) ** 2, _same_shape(weight, input), reduction)
F.l1_loss(input, target, size_average=None, reduce=None, reduction="mean", weight=None):
  at::l1_loss(input, target, _reduction(reduction)) if weight is None
  else _weighted((input - target).abs(), _same_shape(weight, input), reduction)
F.smooth_l1_loss(input, target, size_average=None, reduce=None, reduction="mean", beta=1.0):
  _reduced(at::l1_loss(input, target, 0) if beta == 0 else at::smooth_l1_loss(input, target, 0, beta), reduction)
F.huber_loss(input, target, reduction="mean", delta=1.0, weight=None):
  _reduced(_scaled(at::huber_loss(input, target, 0, delta), None if weight is None else _same_shape(weight, input)), reduction)
F.cross_entropy(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean", label_smoothing=0.0):
  at::cross_entropy_loss(input, target, weight, _reduction(reduction), ignore_index, label_smoothing)
F.linear_cross_entropy(input, linear_weight, target, linear_bias=None, weight=None, reduction="mean", ignore_index=None, label_smoothing=0.0, options=None):
  F.cross_entropy(at::linear(input, linear_weight, linear_bias), target, weight, None,
  -100 if ignore_index is None else ignore_index, None, reduction, label_smoothing)
F.nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean"):
  at::nll_loss_nd(input, target, weight, _reduction(reduction), ignore_index)
F.binary_cross_entropy(input, target, weight=None, size_average=None, reduce=None, reduction="mean"):
  at::binary_cross_entropy(input, _same_shape(target, input), weight, _reduction(reduction))
F.binary_cross_entropy_with_logits(input, target, weight=None, size_average=None, reduce=None, reduction="mean", pos_weight=None):
  at::binary_cross_entropy_with_logits(input, _same_shape(target, input), weight, pos_weight, _reduction(reduction))
_same_shape(other, input):
  other if other.shape == input.shape else refuse("a target or a weight must have the input's shape")
_of_one_rank(first, second, third):
  first if first.dim() == second.dim() and first.dim() == third.dim()
  else refuse("the three tensors must have as many dimensions")
_positive(margin): margin if margin > 0 else refuse("`margin` must be positive")
F.kl_div(input, target, size_average=None, reduce=None, reduction="mean", log_target=False):
  at::kl_div(input, target, 2, log_target=log_target) / (input.size(0) if input.dim() > 0 else 1)
  if reduction == "batchmean"
  else at::kl_div(input, target, _reduction(reduction), log_target=log_target)
F.poisson_nll_loss(input, target, log_input=True, full=False, size_average=None, eps=1e-08, reduce=None, reduction="mean"):
  at::poisson_nll_loss(input, target, log_input, full, eps, _reduction(reduction))
F.gaussian_nll_loss(input, target, var, full=False, eps=1e-06, reduction="mean"):
  _reduced(_gaussian(input - target, _floored(_variances(var, input), eps), full), reduction)
_variances(var, input):
  at::full_like(input, var) if is_number(var)
  else refuse("`var` must be floating") if not var.is_floating_point()
  else var if var.shape == input.shape
  else var[..., None] if var.shape == input.shape[:-1]
  else var if var.dim() == input.dim() and sum([0 if own == size else own for own, size in zip(var.shape, input.shape)]) == 1
  else refuse("`var` may differ from the input's shape in one dimension, of size 1")
# The gradient passes the floor, as PyTorch's does.
_floored(var, eps): var.detach().clamp_min(eps) + (var - var.detach())
_gaussian(error, var, full):
  (var.log() + error.square() / var) / 2 + (math.log(math.tau) / 2 if full else 0.0)
F.soft_margin_loss(input, target, size_average=None, reduce=None, reduction="mean"):
  at::soft_margin_loss(input, target, _reduction(reduction))
F.hinge_embedding_loss(input, target, margin=1.0, size_average=None, reduce=None, reduction="mean"):
  at::hinge_embedding_loss(input, target, margin, _reduction(reduction))
F.cosine_embedding_loss(input1, input2, target, margin=0, size_average=None, reduce=None, reduction="mean"):
  at::cosine_embedding_loss(input1, input2, target, margin, _reduction(reduction))
F.margin_ranking_loss(input1, input2, target, margin=0, size_average=None, reduce=None, reduction="mean"):
  at::margin_ranking_loss(input1, input2, _of_one_rank(target, input1, input2), margin, _reduction(reduction))
F.triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2, eps=1e-06, swap=False, size_average=None, reduce=None, reduction="mean"):
  at::triplet_margin_loss(anchor, positive, negative, _positive(margin), p, eps, swap, _reduction(reduction))
F.triplet_margin_with_distance_loss(anchor, positive, negative, distance_function=None, margin=1.0, swap=False, reduction="mean"):
  _reduced((_positive(margin) + at::pairwise_distance(anchor, _of_one_rank(positive, anchor, negative))
  - (at::pairwise_distance(anchor, negative).minimum(at::pairwise_distance(positive, negative)) if swap
  else at::pairwise_distance(anchor, negative))).clamp_min(0), reduction)
F.multi_margin_loss(input, target, p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction="mean"):
  at::multi_margin_loss(input, target, p, margin, weight, _reduction(reduction))
F.multilabel_margin_loss(input, target, size_average=None, reduce=None, reduction="mean"):
  at::multilabel_margin_loss(input, target, _reduction(reduction))
F.multilabel_soft_margin_loss(input, target, weight=None, size_average=None, reduce=None, reduction="mean"):
  _reduced(_scaled((target - 1) * at::log_sigmoid(-input) - target * at::log_sigmoid(input), weight)
  .sum(input.dim() - 1) / input.size(-1), reduction)
F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction="mean", zero_infinity=False):
  at::ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)

# Layers

F.bilinear(input1, input2, weight, bias=None): at::bilinear(input1, input2, weight, bias)
F.embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False):
  at::embedding(weight, input, _row(padding_idx, weight), scale_grad_by_freq, sparse)
_row(index, weight):
  -1 if index is None
  else refuse("`padding_idx` must be a row of the weight") if index >= max(weight.size(0), 1) or index < -weight.size(0)
  else index + weight.size(0) if index < 0 else index + 0
F.embedding_bag(input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, mode="mean", sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=None):
  at::embedding_bag(weight,
  input.flatten() if input.dim() == (2 if offsets is None else 1)
  else refuse("the input must have one dimension with `offsets`, and two without"),
  at::arange(input.size(0), dtype=input.dtype, device=input.device) * input.size(1) if offsets is None else offsets,
  scale_grad_by_freq,
  0 if mode == "sum" else 1 if mode == "mean" else 2 if mode == "max" else refuse("`mode` must be 'sum', 'mean' or 'max'"),
  sparse, None if per_sample_weights is None else _same_shape(per_sample_weights, input).flatten(),
  offsets is not None and include_last_offset, padding_idx)[0]
F.unfold(input, kernel_size, dilation=1, padding=0, stride=1):
  at::im2col(input, kernel_size, dilation, padding, stride)
F.fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1):
  at::col2im(input, output_size, kernel_size, dilation, padding, stride)
F.channel_shuffle(input, groups): at::channel_shuffle(input, groups)

# Pooling

_stride(stride, kernel_size): kernel_size if stride is None else stride
_pooled(pair, return_indices): pair if return_indices else pair[0]
F.max_pool1d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
  _pooled(at::max_pool1d_with_indices(input, kernel_size, _stride(stride, kernel_size), padding, dilation, ceil_mode), return_indices)
F.max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
  _pooled(at::max_pool2d_with_indices(input, kernel_size, _stride(stride, kernel_size), padding, dilation, ceil_mode), return_indices)
F.max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
  _pooled(at::max_pool3d_with_indices(input, kernel_size, _stride(stride, kernel_size), padding, dilation, ceil_mode), return_indices)
F.avg_pool1d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
  at::avg_pool1d(input, kernel_size, _stride(stride, kernel_size), padding, ceil_mode, count_include_pad)
F.avg_pool2d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
  at::avg_pool2d(input, kernel_size, _stride(stride, kernel_size), padding, ceil_mode, count_include_pad, divisor_override)
F.avg_pool3d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
  at::avg_pool3d(input, kernel_size, _stride(stride, kernel_size), padding, ceil_mode, count_include_pad, divisor_override)
# None keeps the input's size.
_sizes_or_own(sizes, input):
  "[input.size(i - len(sizes)) if size is None else size for i, size in enumerate(sizes)] if is_list(sizes) else sizes"
F.adaptive_avg_pool2d(input, output_size):
  at::adaptive_avg_pool2d(input, _sizes_or_own(output_size, input))
F.adaptive_avg_pool3d(input, output_size):
  at::adaptive_avg_pool3d(input, _sizes_or_own(output_size, input))
F.adaptive_max_pool1d(input, output_size, return_indices=False):
  _pooled(at::adaptive_max_pool1d(input, output_size), return_indices)
F.adaptive_max_pool2d(input, output_size, return_indices=False):
  _pooled(at::adaptive_max_pool2d(input, _sizes_or_own(output_size, input)), return_indices)
F.adaptive_max_pool3d(input, output_size, return_indices=False):
  _pooled(at::adaptive_max_pool3d(input, _sizes_or_own(output_size, input)), return_indices)
_sides(value, count): list(value) if is_list(value) else [value] * count
# At 0 the root's slope is infinite, and PyTorch gives no gradient.
_root(mean, area, p): (mean.masked_fill(mean == 0, 0) * area) ** (1.0 / p)
F.lp_pool1d(input, norm_type, kernel_size, stride=None, ceil_mode=False):
  F.max_pool1d(input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == math.inf
  else -F.max_pool1d(-input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == -math.inf
  else _root(F.avg_pool1d(input ** norm_type, kernel_size, stride, 0, ceil_mode), kernel_size, norm_type)
F.lp_pool2d(input, norm_type, kernel_size, stride=None, ceil_mode=False):
  F.max_pool2d(input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == math.inf
  else -F.max_pool2d(-input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == -math.inf
  else _root(F.avg_pool2d(input ** norm_type, kernel_size, stride, 0, ceil_mode), math.prod(_sides(kernel_size, 2)), norm_type)
F.lp_pool3d(input, norm_type, kernel_size, stride=None, ceil_mode=False):
  F.max_pool3d(input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == math.inf
  else -F.max_pool3d(-input.abs(), kernel_size, stride, 0, 1, ceil_mode) if norm_type == -math.inf
  else _root(F.avg_pool3d(input ** norm_type, kernel_size, stride, 0, ceil_mode), math.prod(_sides(kernel_size, 3)), norm_type)
_unpooled(input, kernel_size, stride, padding, output_size, count):
  list(output_size)[-count:] if output_size is not None else
  [(size - 1) * step + width - 2 * margin for size, step, width, margin in
  zip(input.shape[-count:], _sides(_stride(stride, kernel_size), count), _sides(kernel_size, count), _sides(padding, count))]
F.max_unpool1d(input, indices, kernel_size, stride=None, padding=0, output_size=None):
  at::max_unpool2d(input[..., None], indices[..., None], _unpooled(input, kernel_size, stride, padding, output_size, 1) + [1])[..., 0]
F.max_unpool2d(input, indices, kernel_size, stride=None, padding=0, output_size=None):
  at::max_unpool2d(input, indices, _unpooled(input, kernel_size, stride, padding, output_size, 2))
F.max_unpool3d(input, indices, kernel_size, stride=None, padding=0, output_size=None):
  at::max_unpool3d(input, indices, _unpooled(input, kernel_size, stride, padding, output_size, 3), _stride(stride, kernel_size), padding)

# Resampling

F.interpolate F.upsample(input, size=None, scale_factor=None, mode="nearest", align_corners=None, recompute_scale_factor=None, antialias=False):
  refuse("`interpolate` needs one of `size` and `scale_factor`")
  if (size is None) == (scale_factor is None)
  else refuse("`align_corners` is only for the linear and cubic modes")
  if align_corners is not None and mode in ("nearest", "nearest-exact", "area")
  else _resized(input, _per_side(size, input), None, mode, align_corners == True, antialias)
  if size is not None
  else refuse("`interpolate` needs one of `size` and `scale_factor`") if scale_factor is None
  else _resized(input, _scaled_sizes(input, _per_side(scale_factor, input)), None, mode, align_corners == True, antialias)
  if mode == "area" or recompute_scale_factor == True
  else _resized(input, None, _per_side(scale_factor, input), mode, align_corners == True, antialias)
F.upsample_nearest(input, size=None, scale_factor=None): F.interpolate(input, size, scale_factor)
F.upsample_bilinear(input, size=None, scale_factor=None):
  F.interpolate(input, size, scale_factor, "bilinear", True)
_per_side(value, input): _sides(value, input.dim() - 2)
_scaled_sizes(input, factors):
  "[int(size * factor) for size, factor in zip(input.shape[2:], factors)]"
_resized(input, sizes, factors, mode, aligns, antialias):
  (at::_upsample_bilinear2d_aa(input, sizes, aligns, factors) if mode == "bilinear"
  else at::_upsample_bicubic2d_aa(input, sizes, aligns, factors) if mode == "bicubic"
  else refuse("`antialias` needs the mode 'bilinear' or 'bicubic'"))
  if antialias
  else _nearest(input, sizes, factors, len(factors if sizes is None else sizes)) if mode == "nearest"
  else at::upsample_bilinear2d(input, sizes, aligns, factors) if mode == "bilinear"
  else at::upsample_bicubic2d(input, sizes, aligns, factors) if mode == "bicubic"
  else at::upsample_linear1d(input, sizes, aligns, factors) if mode == "linear"
  else at::upsample_trilinear3d(input, sizes, aligns, factors) if mode == "trilinear"
  else _nearest_exact(input, sizes, factors, len(factors if sizes is None else sizes)) if mode == "nearest-exact"
  else _area(input, sizes) if sizes is not None and mode == "area"
  else refuse("this is no mode of `interpolate`", "the modes are nearest, nearest-exact, linear, bilinear, bicubic, trilinear and area")
_nearest(input, sizes, factors, rank):
  at::upsample_nearest1d(input, sizes, factors) if rank == 1
  else at::upsample_nearest2d(input, sizes, factors) if rank == 2
  else at::upsample_nearest3d(input, sizes, factors)
_nearest_exact(input, sizes, factors, rank):
  at::_upsample_nearest_exact1d(input, sizes, factors) if rank == 1
  else at::_upsample_nearest_exact2d(input, sizes, factors) if rank == 2
  else at::_upsample_nearest_exact3d(input, sizes, factors)
_area(input, sizes):
  at::adaptive_avg_pool1d(input, sizes) if len(sizes) == 1
  else at::adaptive_avg_pool2d(input, sizes) if len(sizes) == 2
  else at::adaptive_avg_pool3d(input, sizes)
F.grid_sample(input, grid, mode="bilinear", padding_mode="zeros", align_corners=None):
  at::grid_sampler(input, grid,
  0 if mode == "bilinear" else 1 if mode == "nearest" else 2 if mode == "bicubic"
  else refuse("`mode` must be 'bilinear', 'nearest' or 'bicubic'"),
  0 if padding_mode == "zeros" else 1 if padding_mode == "border" else 2 if padding_mode == "reflection"
  else refuse("`padding_mode` must be 'zeros', 'border' or 'reflection'"),
  align_corners == True)
F.affine_grid(theta, size, align_corners=None):
  at::affine_grid_generator(theta, size, align_corners == True)

# Making tensors

torch.tensor(data, dtype=None, device=None, requires_grad=False):
  _tensor(data, dtype, device).detach().clone() if is_tensor(data)
  else _tensor(data, dtype, device)
torch.as_tensor torch.asarray(data, dtype=None, device=None):
  _moved(data, dtype, device) if is_tensor(data) else _tensor(data, dtype, device)
Tensor.new_tensor(input, data, dtype=None, device=None, requires_grad=False):
  torch.tensor(data, input.dtype if dtype is None else dtype, input.device if device is None else device)
torch.Tensor(data): _tensor(data, torch.get_default_dtype(), None) if is_list(data) else misfit()
torch.FloatTensor(data): _tensor(data, torch.float32, None) if is_list(data) else misfit()
torch.LongTensor(data): _tensor(data, torch.int64, None) if is_list(data) else misfit()
_moved(tensor, dtype, device):
  tensor if dtype is None and device is None else tensor.to(dtype=dtype, device=device)
_tensor(data, dtype, device):
  _moved(data.detach(), dtype, device) if is_tensor(data)
  else at::full([], data, dtype=dtype, device=device) if not is_list(data)
  else at::empty([0], dtype=dtype, device=device) if len(data) == 0
  else at::stack([_tensor(item, dtype, device) for item in data])
_indices(tensor, items):
  at::empty([0], dtype=torch.int64, device=tensor.device) if len(items) == 0
  else at::stack([at::full([], item, device=tensor.device) for item in items])
_with_axes(tensor, place, count):
  tensor.view(tensor.shape + [1] * count if place is None
  else tensor.shape[:place] + [1] * count + tensor.shape[place:])
torch.get_default_dtype(): at::empty([]).dtype
Tensor.cuda(input): input.to("cuda")

# Tensor functions with a Python signature of their own

torch.unique Tensor.unique(input, sorted=True, return_inverse=False, return_counts=False, dim=None):
  _asked(at::_unique2(input, sorted, return_inverse, return_counts) if dim is None
  else at::unique_dim(input, dim, sorted, return_inverse, return_counts), return_inverse, return_counts)
_asked(found, has_inverse, has_counts):
  (found if has_counts else (found[0], found[1])) if has_inverse
  else (found[0], found[2]) if has_counts else found[0]
Tensor.unique_consecutive(input, return_inverse=False, return_counts=False, dim=None):
  _asked(at::unique_consecutive(input, return_inverse, return_counts, dim), return_inverse, return_counts)
torch.nonzero Tensor.nonzero(input, as_tuple=False):
  at::nonzero_numpy(input) if as_tuple else at::nonzero(input)
torch.tensordot torch.linalg.tensordot(a, b, dims=2):
  at::tensordot(a, b, _sides(dims[0], 1), _sides(dims[1], 1)) if is_list(dims)
  else at::tensordot(a, b, range(-dims, 0), range(dims))
torch.split(tensor, split_size_or_sections, dim=0): at::split(tensor, split_size_or_sections, dim)
torch.broadcast_shapes(first, second=(), third=()):
  _broadcast(_broadcast(_sides(first, 1), _sides(second, 1)), _sides(third, 1))
_broadcast(left, right):
  left if len(right) == 0 else
  [b if a == 1 else a if b == 1 or a == b else refuse("these shapes do not broadcast")
  for a, b in zip([1] * (len(right) - len(left)) + left, [1] * (len(left) - len(right)) + right)]
torch.atleast_1d(first, second): at::atleast_1d([first, second])
torch.atleast_2d(first, second): at::atleast_2d([first, second])
torch.unravel_index(indices, shape):
  "[indices // math.prod(list(shape)[i + 1:]) % size for i, size in enumerate(shape)]"
torch.nn.utils.rnn.pad_sequence(sequences, batch_first=False, padding_value=0.0, padding_side="right"):
  at::pad_sequence(sequences, batch_first, padding_value, padding_side)
torch.numel(input): input.numel()
torch.is_tensor(value): value is not None if is_tensor(value) else False
# Python's bindings take a number on the left too.
torch.add(input, other): input + other if is_tensor(other) else misfit()
torch.sub torch.subtract(input, other): input - other if is_tensor(other) else misfit()
torch.mul torch.multiply(input, other): input * other if is_tensor(other) else misfit()
torch.div torch.divide torch.true_divide(input, other):
  input / other if is_tensor(other) else misfit()

# Numbers and lists

round(number, ndigits=None):
  misfit() if not is_number(number) else _to_even(math.floor(number), number) if ndigits is None
  else refuse("`round` of a number takes no digits", "write `round(number * 100) / 100.0`")
_to_even(below, number):
  int(below) + int(number - below > 0.5 or (number - below == 0.5 and fmod(below, 2) != 0))
complex(real, imag=0):
  real + imag * 1j if is_number(real) and is_number(imag) else misfit()
divmod(left, right): (left // right, remainder(left, right))
math.trunc torch.sym_int(number): int(number)
torch.sym_float(number): float(number)
torch.sym_min(left, right): min(left, right)
torch.sym_max(left, right): max(left, right)
math.log(number, base): math.log(number) / math.log(base)
math.exp2(number): 2.0 ** float(number)
math.cbrt(number): math.copysign(math.fabs(number) ** (1 / 3), number)
math.isqrt(number): int(math.sqrt(number))
math.hypot(x, y): math.sqrt(float(x) * x + float(y) * y)
math.radians(angle): angle * (math.pi / 180)
math.degrees(angle): angle * (180 / math.pi)
math.isnan(number): number != number
math.isinf(number): math.fabs(number) == math.inf
math.isfinite(number): math.fabs(number) < math.inf
math.isclose(a, b, rel_tol=1e-09, abs_tol=0.0):
  a == b or (math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))
_is_negative(number): number < 0 or (number == 0 and 1.0 / float(number) < 0)
math.copysign(size, sign): -abs(float(size)) if _is_negative(sign) else abs(float(size))
math.atan2(y, x):
  at::atan2(at::full([], y, dtype=torch.float64), at::full([], x, dtype=torch.float64)).item().toDouble()
math.gamma(number):
  math.exp(math.lgamma(number)) * (-1 if number < 0 and fmod(math.floor(number), 2) != 0 else 1)
math.factorial(number): math.prod(range(1, number + 1))
math.perm(n, k): math.prod(range(n - k + 1, n + 1))
math.comb(n, k):
  0 if k > n else math.perm(n, min(k, n - k)) // math.factorial(min(k, n - k))
list.index tuple.index(items, value):
  "[i for i, item in enumerate(items) if item == value][0]"
list.count tuple.count(items, value): sum([item == value for item in items])
