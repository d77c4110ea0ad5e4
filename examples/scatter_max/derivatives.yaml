namespace: scatter

helpers:
  - name: spread(Tensor grad, Tensor winners, SymInt length) -> Tensor
    cpp: scatter::spread
    include: kernels.h
    fake: grad.new_empty([length])

ops:
  # With no `forward`, the kernel is the op that csrc/kernels.cpp defines.
  - name: >-
      scatter_max(Tensor source, Tensor index, SymInt size)
      -> (Tensor output, Tensor winners)
    output_differentiability: [true, false]
    contiguous: [source, index, grad]
    source: spread(grad, winners, source.size(0))
    index: non_differentiable
    output: at::cat([source_t, source_t.new_zeros([1])])[winners]
