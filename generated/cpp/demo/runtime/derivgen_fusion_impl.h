// One call of a region: its arguments as the host sees them, and its memory, which is torch's.
#pragma once

#include "derivgen_fusion.h"
#include "derivgen_host_impl.h"
#include "derivgen_modes_impl.h"
#include "derivgen_samples_impl.h"
#include "derivgen_shapes_impl.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/strides.h>

#include <forward_list>
#include <map>
#include <numeric>

namespace DERIVGEN_NAMESPACE::fusion {

// The levels of vmap at which some tensor is batched, outermost first, with their sizes.
using Batch = std::map<int64_t, int64_t>;

struct Call {
  c10::ArrayRef<Given> arguments;
  at::Tensor* outputs;
  const Batch& batch;
  std::forward_list<at::Tensor> temporaries = {};
};

namespace {

// By `Dtype`.
constexpr at::ScalarType scalar_types[] = {at::ScalarType::Undefined, at::kBool,     at::kInt,
                                           at::kLong,                 at::kHalf,     at::kBFloat16,
                                           at::kFloat,                at::kDouble};

Dtype dtype_of(at::ScalarType type) {
  return Dtype(std::ranges::find(scalar_types, type) - std::begin(scalar_types));
}

using runtime::Key;
constexpr c10::DispatchKeySet plain_keys(
    {Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU, Key::AutocastCPU});

// Whether its memory is just its numbers.
bool is_plain(const c10::TensorImpl& tensor) {
  return tensor.key_set().has(Key::CPU) && plain_keys.isSupersetOf(tensor.key_set());
}

// What holds all the samples of `tensor`. `visit` gets the level, the size and the stride of each batch.
template <class Visit>
const at::Tensor& whole_of(const at::Tensor& tensor, const Visit& visit) {
  if (!tensor.key_set().has(Key::FuncTorchBatched)) {
    return tensor;
  }
  const auto& batched = *at::functorch::unsafeGetBatchedImpl(tensor);
  const at::Tensor& inner = batched.value();
  visit(batched.level(), inner.size(batched.bdim()), inner.stride(batched.bdim()));
  return whole_of(inner, visit);
}

const at::Tensor& whole_of(const at::Tensor& tensor) {
  return whole_of(tensor, [](auto...) {});
}

void add_levels(Batch& batch, const Argument& argument) {
  if (argument.tensor) {
    whole_of(*static_cast<const at::Tensor*>(argument.tensor),
             [&](int64_t level, int64_t count, int64_t) { batch[level] = count; });
  }
}

int64_t num_layers(at::functorch::TransformType type) {
  return std::ranges::count(at::functorch::getDynamicLayerStack(), type,
                            &at::functorch::DynamicLayer::type);
}

// Whether a key that this thread has turned on may be watching, beside those of torch.func.
bool is_watched() {
  constexpr c10::DispatchKeySet layers({Key::FuncTorchDynamicLayerFrontMode,
                                        Key::FuncTorchDynamicLayerBackMode, Key::FuncTorchVmapMode});
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return !(c10::default_included_set | layers).isSupersetOf(included);
}

// Its samples lie one after another.
at::Tensor empty_batch(const Batch& batch, at::IntArrayRef sizes, at::IntArrayRef strides, Dtype dtype) {
  if (batch.empty()) {
    return at::detail::empty_strided_cpu(sizes, strides, scalar_types[dtype]);
  }
  std::vector<int64_t> all_sizes = sizes.vec(), all_strides = strides.vec();
  for (auto level = batch.rbegin(); level != batch.rend(); ++level) {
    all_strides.insert(all_strides.begin(), c10::multiply_integers(all_sizes));
    all_sizes.insert(all_sizes.begin(), level->second);
  }
  at::Tensor tensor = at::detail::empty_strided_cpu(all_sizes, all_strides, scalar_types[dtype]);
  for (const auto& level : batch) {
    tensor = at::functorch::addBatchDim(tensor, 0, level.first);
  }
  return tensor;
}

Argument described(const at::Tensor& tensor) {
  const c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
  return {.is_present = true,
          .dtype = dtype_of(tensor.scalar_type()),
          .rank = own.dim(),
          .sizes = own.sizes().data(),
          .strides = own.strides().data(),
          .data = const_cast<void*>(whole_of(tensor).unsafeGetTensorImpl()->data()),
          .tensor = &tensor};
}

void describe(Given& given, c10::SymIntArrayRef sizes) {
  const std::optional<at::IntArrayRef> known = c10::asIntArrayRefSlowOpt(sizes);
  given.is_present = true;
  given.is_suitable = known && known->size() <= max_rank;
  if (given.is_suitable) {
    given.rank = known->size();
    given.sizes = known->data();
  }
}

Target chosen_target() {
  static const Target target = target_for(at::get_cpu_capability().c_str());
  return target;
}

int64_t num_threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

// `at::parallel_for` would be inlined here, and run on one thread unless this file were built
// with torch's own OpenMP. An iterator over a byte for each task calls torch's.
void for_tasks(int64_t num_tasks, void (*run)(int64_t, int64_t, void*), void* context) {
  const at::TensorBase tasks = at::detail::empty_cpu({num_tasks}, at::kByte);
  const char* const first = static_cast<const char*>(tasks.const_data_ptr());
  at::TensorIterator::borrowing_nullary_op(tasks).for_each(
      [&](char** data, const int64_t*, int64_t count) {
        run(data[0] - first, data[0] - first + count, context);
      },
      /*grain_size=*/1);
}

std::pair<void*, void*> acquire(int64_t num_bytes) {
  auto* const owner = new at::DataPtr(c10::GetCPUAllocator()->allocate(num_bytes));
  return {owner->get(), owner};
}

void release(void* owner) { delete static_cast<at::DataPtr*>(owner); }

}  // namespace

Given::Given(const at::Tensor& value) {
  if (!value.defined()) {
    return;
  }
  const at::Tensor& whole = whole_of(value);
  if (value.key_set().has(Key::FuncTorchBatched) && !runtime::is_transforming()) {
    is_suitable = false;  // It has outlived its vmap.
    return;
  }
  const c10::TensorImpl& own = *whole.unsafeGetTensorImpl();
  is_suitable = is_plain(own) && !own.is_wrapped_number() && own.dim() <= max_rank &&
                (c10::impl::tls_is_dispatch_key_excluded(runtime::Key::AutogradFunctionality) ||
                 !runtime::is_followed(whole));
  if (is_suitable) {
    static_cast<Argument&>(*this) = described(value);
    is_suitable = dtype != other;
  }
}

Given::Given(const c10::SymInt& value) : Given(value.maybe_as_int().value_or(0)) {
  is_suitable = value.maybe_as_int().has_value();
}

Given::Given(const at::Scalar& value) : is_suitable(!value.isSymbolic() && !value.isComplex()) {
  is_present = true;
  is_real = value.isFloatingPoint();
  number = is_suitable ? value.toDouble() : 0;
}

Given::Given(at::ScalarType value) : Argument{.is_present = true, .dtype = dtype_of(value)} {
  is_suitable = dtype != other;
}

Given::Given(const std::vector<int64_t>& value) { describe(*this, c10::fromIntArrayRefUnchecked(value)); }

Given::Given(const std::vector<c10::SymInt>& value) { describe(*this, value); }

Given::Given(const formulas::Metadata& value) {
  if (value.is_present) {
    describe(*this, value.sizes);
    dtype = dtype_of(value.dtype);
    is_suitable &= dtype != other && value.device.is_cpu() && value.layout == at::kStrided;
  }
}

// What the engine expects of a gradient along that edge. It is absent if that is not plain.
Given::Given(const Edge& value) {
  const runtime::Node& node = *value.node;
  if (!node.state.is_in_graph) {  // It stands for one sample of a batch, and has no edges.
    is_suitable = false;
    return;
  }
  const size_t place = node.state.inputs.start(value.position), first = node.state.first_edge;
  const size_t index = place == first ? 0 : place == 0 ? first : place;
  if (index >= node.num_outputs() || !node.next_edge(index).is_valid()) {
    return;
  }
  const torch::autograd::Edge& next = node.next_edge(index);
  const torch::autograd::InputMetadata& expected = next.function->input_metadata(next.input_nr);
  if (!expected.was_default_constructed() && !expected.is_nested_tensor() &&
      !expected.is_tensor_subclass()) {
    describe(*this, expected.shape_as_dim_vector());
    dtype = dtype_of(runtime::releases::gradient_dtype(expected).value_or(
        c10::typeMetaToScalarType(expected.dtype())));
  }
}

Dtype default_dtype() { return dtype_of(c10::get_default_dtype_as_scalartype()); }

const Argument& argument(const Call& call, int position) { return call.arguments[position]; }

bool is_autocast(const Call&) {
  return !c10::impl::tls_is_dispatch_key_excluded(runtime::Key::AutocastCPU);
}

Argument contiguous(Call& call, const Argument& tensor) {
  const auto* const given = static_cast<const at::Tensor*>(tensor.tensor);
  if (!given || given->is_contiguous()) {
    return tensor;
  }
  const at::Tensor& copy = call.temporaries.emplace_front(empty_batch(
      call.batch, given->sizes(), c10::contiguous_strides(given->sizes()), tensor.dtype));
  return described(copy.copy_(given->detach()));
}

Argument allocate(Call& call, int output, bool is_wanted, const Shape& shape, Dtype dtype,
                  const Order& layout, int64_t contents) {
  if (!is_wanted) {
    return {};
  }
  int64_t dims[2 * max_rank], strides[2 * max_rank], stride = 1;
  std::iota(dims, dims + shape.rank, -shape.rank);
  if (!is_ordered(layout) && is_valid(layout)) {
    std::stable_sort(dims, dims + shape.rank, [&](int64_t first, int64_t second) {
      return layout.from_end(first, INT64_MAX) > layout.from_end(second, INT64_MAX);
    });
  }
  for (int64_t place = shape.rank - 1; place >= 0; --place) {
    strides[shape.rank + dims[place]] = stride;
    stride *= shape.from_end(dims[place], 1);
  }
  at::Tensor& tensor = output < 0 ? call.temporaries.emplace_front() : call.outputs[output];
  tensor = empty_batch(call.batch, at::IntArrayRef(shape.items, shape.rank),
                       at::IntArrayRef(strides, shape.rank), dtype);
  const Argument allocated = described(tensor);
  prepare(allocated, whole_of(tensor).numel(), contents);
  return allocated;
}

bool launch(const Variants<Kernel>& kernel, const Work& work, List<Use> uses,
            List<int64_t> integers, List<double> reals) {
  RECORD_FUNCTION("derivgen::fused", c10::ArrayRef<const c10::IValue>());
  const Uses all(uses.begin(), uses.size());
  if (!runtime::is_transforming()) {
    return run_kernel(kernel, work, all, integers.begin(), reals.begin());
  }
  Batch batch;
  for (const Use& use : uses) {
    add_levels(batch, use.tensor);
  }
  Shape sizes;
  std::vector<Shape> steps(uses.size());
  for (const auto& level : batch) {
    for (size_t index = 0; index < all.size(); ++index) {
      int64_t& step = steps[index].items[steps[index].rank++] = 0;
      if (const auto* const tensor = static_cast<const at::Tensor*>(all[index].tensor.tensor)) {
        whole_of(*tensor, [&](int64_t own, int64_t, int64_t stride) { step = own == level.first ? stride : step; });
      }
    }
    sizes.items[sizes.rank++] = level.second;
  }
  return run_samples(kernel, work, all, integers.begin(), reals.begin(), sizes, steps);
}

bool share(Call& call, int output, bool is_wanted, const Shape& shape, Dtype dtype,
           const Argument& tensor) {
  const bool fits = is_wanted && tensor.tensor && tensor.dtype == dtype && has_shape(tensor, shape);
  if (fits) {
    call.outputs[output] = *static_cast<const at::Tensor*>(tensor.tensor);
  }
  return fits;
}

bool runs_as_op(const formulas::Tensors& tensors, bool is_for_tangents, bool has_derivatives) {
  using at::functorch::TransformType;
  constexpr c10::DispatchKeySet wrappers({Key::FuncTorchGradWrapper, Key::FuncTorchBatched});
  const bool has_other_tangents = is_for_tangents
                                      ? num_layers(TransformType::Jvp) > 1
                                      : bool(torch::autograd::ForwardADLevel::try_get_by_idx(0));
  if (!DERIVGEN_HAS_KERNELS || has_other_tangents || is_watched() ||
      num_layers(TransformType::Functionalize)) {
    return false;
  }
  bool requires_grad = false, has_dead = false;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) {
      const at::Tensor& plain = runtime::without_transforms(tensor);
      if (!is_plain(*plain.unsafeGetTensorImpl()) ||
          !(plain_keys | wrappers).isSupersetOf(tensor.key_set())) {
        return false;
      }
      requires_grad |= plain.requires_grad();
      has_dead |= !at::functorch::unwrapIfDead(tensor).is_same(tensor);
    }
  }
  const bool is_transforming = runtime::is_transforming();
  if (is_for_tangents && !is_transforming && !(requires_grad && at::GradMode::is_enabled())) {
    return false;  // Nothing is in the way of the node's own kernels.
  }
  // The last backward of `torch.func.grad` records a graph that nothing can use.
  const bool is_last = !is_for_tangents && !has_dead && !formulas::retains_graph();
  return has_derivatives || (!requires_grad && num_layers(TransformType::Grad) <= is_last);
}

bool run(const Region& region, c10::ArrayRef<Given> arguments, at::Tensor* outputs, size_t count) {
  if (is_watched() || !std::ranges::all_of(arguments, &Given::is_suitable)) {
    return false;
  }
  Batch batch;
  if (runtime::is_transforming()) {
    for (const Given& given : arguments) {
      add_levels(batch, given);
    }
    const int64_t num_levels = std::ssize(at::functorch::getDynamicLayerStack());
    const auto is_open = [&](const auto& level) { return level.first <= num_levels && level.second > 0; };
    if (num_layers(at::functorch::TransformType::Vmap) < num_levels || num_levels > max_rank ||
        !std::ranges::all_of(batch, is_open)) {
      return false;
    }
  }
  for (size_t index = 0; index < region.num_specializations; ++index) {
    Call call{arguments, outputs, batch};
    if (region.specializations[index](call)) {
      return true;
    }
    std::fill_n(outputs, count, at::Tensor());
  }
  if (runtime::logs_shapes) {
    runtime::LoggedCall::log();
  }
  return false;
}

}  // namespace DERIVGEN_NAMESPACE::fusion
