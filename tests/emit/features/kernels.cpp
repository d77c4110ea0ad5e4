#include "kernels.h"

#include <ATen/Dispatch.h>
#include <c10/core/impl/FakeGuardImpl.h>

#include <atomic>
#include <cmath>

namespace raw {
namespace {

// The calls of `wave_backward`, and its last mask and addresses.
std::array<std::atomic<int64_t>, 4> entries;

template <typename Number>
Number* items(const Tensor& tensor) {
  TORCH_CHECK(tensor.is_contiguous(), "a raw kernel was given a strided tensor");
  return tensor.data_ptr<Number>();
}

void fill_wave(const Tensor& output, const Tensor& input, const Tensor& weight, bool rounds) {
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "wave", [&] {
    for (int64_t at = 0; at < input.numel(); ++at) {
      scalar_t value =
          std::sin(items<scalar_t>(input)[at]) * items<scalar_t>(weight)[at % weight.numel()];
      items<scalar_t>(output)[at] = rounds ? std::nearbyint(value) : value;
    }
  });
}

} // namespace

Tensor wave(const Tensor& input, const Tensor& weight, bool rounds) {
  Tensor output = input.new_empty(input.sizes());
  fill_wave(output, input, weight, rounds);
  return output;
}

Tensor wave_(const Tensor& input, const Tensor& weight, bool rounds) {
  fill_wave(input, input, weight, rounds);
  return input;
}

std::tuple<Tensor, Tensor> wave_and_sine(const Tensor& input, const Tensor& weight) {
  return {wave(input, weight, false), wave(input, input.new_ones({1}), false)};
}

std::tuple<Tensor, Tensor> wave_backward(
    const Tensor& grad,
    const Tensor& input,
    const Tensor& weight,
    const Tensor& sine,
    std::array<bool, 2> mask) {
  entries[0] += 1;
  entries[1] = mask[0] + 2 * mask[1];
  entries[2] = reinterpret_cast<int64_t>(grad.data_ptr());
  entries[3] = reinterpret_cast<int64_t>(input.data_ptr());
  Tensor for_input = input.new_empty(input.sizes());
  Tensor for_weight = weight.new_zeros(weight.sizes());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "wave_backward", [&] {
    for (int64_t at = 0; at < input.numel(); ++at) {
      int64_t column = at % weight.numel();
      scalar_t incoming = items<scalar_t>(grad)[at];
      items<scalar_t>(for_input)[at] =
          incoming * items<scalar_t>(weight)[column] * std::cos(items<scalar_t>(input)[at]);
      items<scalar_t>(for_weight)[column] += incoming * items<scalar_t>(sine)[at];
    }
  });
  return {for_input, for_weight};
}

void add_to(const Tensor& total, const Tensor& input) {
  for (int64_t at = 0; at < total.numel(); ++at) {
    items<double>(total)[at] += items<double>(input)[at];
  }
}

Tensor combine(const Tensor& first, const std::optional<Tensor>& second) {
  Tensor output = first.new_empty(first.sizes());
  for (int64_t at = 0; at < first.numel(); ++at) {
    items<double>(output)[at] =
        items<double>(first)[at] + (second ? 2 * items<double>(*second)[at] : 100);
  }
  return output;
}

Tensor identity(const Tensor& input) {
  return input;
}

Tensor log(const Tensor& like) {
  Tensor output = like.new_empty({4}, at::kLong);
  std::copy(entries.begin(), entries.end(), items<int64_t>(output));
  return output;
}

Tensor jitter(const Tensor& input) {
  return input.add(input.clone().uniform_());
}

// PyTorch's own stand-in for a machine with eight devices.
using EightDevices = c10::impl::FakeGuardImpl<at::kPrivateUse1>;

extern "C" C10_EXPORT void simulate_eight_devices() {
  c10::impl::DeviceGuardImplRegistrar(at::kPrivateUse1, new EightDevices);
}

int64_t current_device(const Tensor&) {
  return EightDevices::getDeviceIndex();
}

Tensor cosine(const Tensor& input) {
  return input.cos();
}

} // namespace raw
