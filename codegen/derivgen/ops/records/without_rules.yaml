# Functions with no rule. Lint still needs to know what they are linear in.
mse_loss_backward:
  also: [_grid_sampler_2d_cpu_fallback_backward, _masked_softmax_backward,
    _nested_select_backward, _prelu_kernel_backward, _slow_conv2d_backward,
    _sparse_log_softmax_backward_data, _sparse_softmax_backward_data,
    _upsample_lanczos2d_aa_backward, binary_cross_entropy_backward, cudnn_batch_norm_backward,
    cudnn_grid_sampler_backward, glu_backward, huber_loss_backward, linear_backward,
    masked_scatter_backward, max_pool2d_backward, miopen_batch_norm_backward,
    mkldnn_adaptive_avg_pool2d_backward, mkldnn_linear_backward, mkldnn_max_pool2d_backward,
    mkldnn_max_pool3d_backward, mps_convolution_backward, mps_convolution_transpose_backward,
    multi_margin_loss_backward, multilabel_margin_loss_backward, nll_loss2d_backward,
    nll_loss_backward, rrelu_with_noise_backward, smooth_l1_loss_backward,
    soft_margin_loss_backward]
  linear: grad_output
gather_backward:
  also: [_cdist_backward, _ctc_loss_backward, _embedding_bag_backward,
    _embedding_bag_dense_backward, _embedding_bag_per_sample_weights_backward,
    _embedding_bag_sparse_backward, _fake_quantize_learnable_per_channel_affine_backward,
    _fake_quantize_learnable_per_tensor_affine_backward, _gather_sparse_backward,
    _nested_sum_backward, _pack_padded_sequence_backward, _pdist_backward,
    _segment_reduce_backward, _sparse_sum_backward, affine_grid_generator_backward,
    cudnn_affine_grid_generator_backward, cummaxmin_backward, cumprod_backward,
    embedding_backward, embedding_sparse_backward,
    fake_quantize_per_channel_affine_cachemask_backward,
    fake_quantize_per_tensor_affine_cachemask_backward, index_select_backward,
    infinitely_differentiable_gelu_backward, masked_select_backward, matmul_backward,
    to_dense_backward, to_mkldnn_backward, trace_backward, value_selecting_reduction_backward]
  linear: grad
multilabel_margin_loss_forward:
  also: [attention_forward]
  gives: real
attention_backward:
  linear: grad_output
native_layer_norm_backward:
  also: [_fused_rms_norm_backward, _sparse_mm_reduce_impl_backward, batch_norm_backward,
    native_batch_norm_backward, native_group_norm_backward]
  linear: grad_out
_weight_norm_interface_backward:
  also: [_weight_norm_differentiable_backward]
  linear: grad_w
_masked_scale:
  also: [_to_dense, coalesce, sparse_mask, to_sparse]
  linear: self
lift:
  also: [to_dense]
  linear: self
  view: true
dequantize:
  view: true
native_batch_norm:
  also: [batch_norm_update_stats, _batch_norm_impl_index]
  view: false
  writes: [running_mean, running_var]
