# For the `accepts` of records.
- name: is_like(Tensor other, Tensor input) -> bool
  body: input.is_floating_point() and other.dtype == input.dtype

- name: may_scale(Tensor? weight, Tensor input) -> bool
  doc: ATen multiplies by it in place.
  body: weight is None or (weight.dtype == input.dtype and (input * weight).shape == input.shape)

- name: are_labels(Tensor target, Tensor input) -> bool
  doc: "`gather` would take fewer."
  body: >
    target.dtype == torch.int64
    and target.numel() * input.size(class_dim(input.ndim)) == input.numel()

- name: are_scores(Tensor input, Tensor? weight) -> bool
  doc: Autocast makes one dtype of a half and float32.
  body: >
    input.is_floating_point() and (weight is None or (weight.is_floating_point()
    and (weight.dtype == torch.float64) == (input.dtype == torch.float64)
    and weight.shape == [input.size(class_dim(input.ndim))]))

- name: ends_in(Tensor input, SymInt[] sizes) -> bool
  body: >
    input.is_floating_point() and len(sizes) > 0
    and [input.size(d) for d in range(-len(sizes), 0)] == sizes

- name: is_parameter(Tensor? values, Tensor input, SymInt[] sizes) -> bool
  doc: Of a norm, which takes float32 beside a half.
  body: >
    values is None or (values.shape == sizes and (values.dtype == input.dtype
    or values.dtype == promote_types(input.dtype, torch.float32)))
