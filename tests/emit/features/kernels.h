// The kernels of kernels.py, as loops over raw memory.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <tuple>

namespace raw {

using at::Tensor;

Tensor wave(const Tensor& input, const Tensor& weight, bool rounds);
Tensor wave_(const Tensor& input, const Tensor& weight, bool rounds);
std::tuple<Tensor, Tensor> wave_and_sine(const Tensor& input, const Tensor& weight);
std::tuple<Tensor, Tensor> wave_backward(
    const Tensor& grad,
    const Tensor& input,
    const Tensor& weight,
    const Tensor& sine,
    std::array<bool, 2> mask);
void add_to(const Tensor& total, const Tensor& input);
Tensor combine(const Tensor& first, const std::optional<Tensor>& second);
Tensor identity(const Tensor& input);
Tensor log(const Tensor& like);
Tensor jitter(const Tensor& input);
int64_t current_device(const Tensor& like);
Tensor cosine(const Tensor& input);

} // namespace raw
