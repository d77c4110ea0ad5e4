- name: adjoint_norm(str? norm) -> str
  doc: The inverse transform under this name has the same scale.
  body: '"ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"'

- name: transformed_dims(SymInt[]? s, int[]? dim, int rank) -> int[]
  body: dim.value_or(range(0 if s is None else rank - len(s), rank))

- name: as_sizes(SymInt? n) -> SymInt[]?
  body: None if n is None else [n.value()]

- name: mirror_counts(int rank, int dim, SymInt size, Device device) -> Tensor
  doc: How often each frequency of a half spectrum stands in the whole one, of this size.
  body: >
    (2 - (arange(size // 2 + 1, device=device) * 2 % size == 0).long())
    .reshape([-1] + [1] * (rank - 1 - wrapped(dim, rank)))

- name: frames(Tensor signal, int n_fft, int? hop_length, int? win_length, Tensor? window)
    -> Tensor
  body: >
    signal.unfold(-1, n_fft, hop_length.value_or(n_fft // 4))
    * centered_window(signal.new_ones([win_length.value_or(n_fft)]) if window is None
    else window, n_fft)

- name: centered_window(Tensor window, int size) -> Tensor
  body: >
    constant_pad_nd(window, [(size - window.size(0)) // 2, (size - window.size(0) + 1) // 2])

- name: spectrogram(Tensor frames, bool normalized, bool? onesided) -> Tensor
  body: >
    (fft_rfft(frames, None, -1, "ortho" if normalized else "backward")
    if onesided.value_or(not frames.is_complex())
    else fft_fft(frames, None, -1, "ortho" if normalized else "backward")).mT

- name: as_pairs_unless(Tensor input, bool stays_complex) -> Tensor
  body: input if stays_complex else view_as_real(input)
