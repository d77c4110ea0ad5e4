# Fourier transforms. The adjoint of one is its inverse, with the scale of the original.
fft_fftn:
  also: [fft_fft2]
  linear: self
  gives: complex
  rule:
    let:
      dims: transformed_dims(s, dim, self.ndim)
    self: >
      handle_r_to_c(self.dtype,
      resized(fft_ifftn(grad, None, dims, adjoint_norm(norm)), self.shape))
fft_ifftn:
  also: [fft_ifft2]
  linear: self
  gives: complex
  rule:
    let:
      dims: transformed_dims(s, dim, self.ndim)
    self: >
      handle_r_to_c(self.dtype,
      resized(fft_fftn(grad, None, dims, adjoint_norm(norm)), self.shape))
fft_rfftn:
  also: [fft_rfft2]
  linear: self
  gives: complex
  rule:
    let:
      dims: transformed_dims(s, dim, self.ndim)
      size: self.size(dims[-1]) if s is None or s[-1] == -1 else s[-1]
      # The frequencies that forward left out have no gradient.
      whole: fft_ifftn(grad, [-1] * (len(dims) - 1) + [size], dims, adjoint_norm(norm))
    self: resized(real(whole), self.shape)
fft_irfftn:
  also: [fft_irfft2]
  linear: self
  gives: real
  rule:
    let:
      dims: transformed_dims(s, dim, self.ndim)
      half: fft_rfftn(grad, None, dims, adjoint_norm(norm))
    self: >
      handle_r_to_c(self.dtype,
      resized(half * mirror_counts(self.ndim, dims[-1], grad.size(dims[-1]), self.device),
      self.shape))
fft_hfftn:
  also: [fft_hfft2]
  linear: self
  gives: real
  body: fft_irfftn(self.conj(), s, dim, adjoint_norm(norm))
fft_ihfftn:
  also: [fft_ihfft2]
  linear: self
  gives: complex
  body: fft_rfftn(self, s, dim, adjoint_norm(norm)).conj()
fft_fft:
  linear: self
  gives: complex
  body: fft_fftn(self, as_sizes(n), [dim], norm)
fft_ifft:
  linear: self
  gives: complex
  body: fft_ifftn(self, as_sizes(n), [dim], norm)
fft_rfft:
  linear: self
  gives: complex
  body: fft_rfftn(self, as_sizes(n), [dim], norm)
fft_irfft:
  linear: self
  gives: real
  body: fft_irfftn(self, as_sizes(n), [dim], norm)
fft_hfft:
  linear: self
  gives: real
  body: fft_hfftn(self, as_sizes(n), [dim], norm)
fft_ihfft:
  linear: self
  gives: complex
  body: fft_ihfftn(self, as_sizes(n), [dim], norm)
fft_fftshift:
  kind: same_shape
  linear: self
  rule:
    self: fft_ifftshift(grad, dim)
fft_ifftshift:
  kind: same_shape
  linear: self
  rule:
    self: fft_fftshift(grad, dim)
_fft_c2c:
  kind: same_shape
  linear: self
  gives: complex
  rule:
    self: _fft_c2c(grad, dim, normalization, not forward)
_fft_r2c:
  linear: self
  gives: complex
  rule:
    self: real(_fft_c2c(resized(grad, self.shape), dim, normalization, False))
_fft_c2r:
  linear: self
  gives: real
  rule:
    self: >
      resized(_fft_r2c(grad, dim, normalization, True)
      * mirror_counts(self.ndim, dim[-1], last_dim_size, self.device), self.shape)
stft:
  gives: complex
  body: >
    stft(self, n_fft, hop_length, win_length, window, False, "reflect", normalized, onesided,
    return_complex, align_to_window)
stft.center:
  gives: complex
  widens: [self, window]
  body: >
    not_implemented("stft", "with align_to_window") if align_to_window.value_or(False)
    else as_pairs_unless(spectrogram(frames(
    pad(self.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).squeeze(-2) if center else self,
    n_fft, hop_length, win_length, window), normalized, onesided),
    return_complex.value_or(self.is_complex() or (window is not None and window.is_complex())))
