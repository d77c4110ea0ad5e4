#pragma once

#include <ATen/core/Tensor.h>

namespace scatter {

// Gives each group's gradient to the item that won the group.
at::Tensor spread(const at::Tensor& grad, const at::Tensor& winners, c10::SymInt length);

} // namespace scatter
