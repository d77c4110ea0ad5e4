// One call of a fused group: which outputs are wanted, their memory, and the runs that fill it.
#pragma once

#include "derivgen_blocks_impl.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/record_function.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace DERIVGEN_NAMESPACE::fusion {

Argument::Argument(const c10::SymInt& value) : kind(Kind::other) {
  if (const std::optional<int64_t> known = value.maybe_as_int()) {
    *this = *known;
  }
}

Argument::Argument(const at::Scalar& value) : kind(Kind::other) {
  if (!value.isSymbolic() && !value.isComplex()) {
    kind = value.isBoolean() ? Kind::truth : value.isFloatingPoint() ? Kind::real : Kind::integer;
    number = value.toDouble();
  }
}

namespace {

at::Tensor allocate(const Shape& shape, const Dims& strides, at::ScalarType dtype) {
  at::Tensor tensor(
      at::detail::empty_strided_cpu(shape.listed(shape.sizes), shape.listed(strides), dtype));
#ifdef MADV_HUGEPAGE
  // Faulting in new memory a small page at a time would take longer than the loop.
  constexpr uintptr_t page = 2 << 20;
  if (const size_t size = tensor.storage().nbytes(); size >= 2 * page) {
    const auto first = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    const uintptr_t start = (first + page - 1) / page * page;
    madvise(reinterpret_cast<void*>(start), (first + size - start) / page * page, MADV_HUGEPAGE);
  }
#endif
  return tensor;
}

// What the engine would make of a gradient along `edge`. Null if that is not plain.
const torch::autograd::InputMetadata* expected_along(const Edge& edge) {
  const runtime::Node& node = *edge.node;
  const size_t place = node.state.inputs.start(edge.position), first = node.state.first_edge;
  const size_t index = place == first ? 0 : place == 0 ? first : place;
  if (index >= node.num_outputs() || !node.next_edge(index).is_valid()) {
    return nullptr;
  }
  const torch::autograd::Edge& next = node.next_edge(index);
  const torch::autograd::InputMetadata& metadata = next.function->input_metadata(next.input_nr);
  const bool is_plain = !metadata.was_default_constructed() && !metadata.is_nested_tensor() &&
                        !metadata.is_tensor_subclass();
  return is_plain ? &metadata : nullptr;
}

class Call {
 public:
  Call(const Group& group, c10::ArrayRef<Argument> arguments)
      : group_(group), arguments_(arguments), inference_(group, arguments) {}

  bool run(at::Tensor* outputs) {
    for (size_t index = 0; index < group_.outputs.size(); ++index) {
      const Output& output = group_.outputs[index];
      if (output.wanted < 0 || arguments_[output.wanted].number) {
        if (!inference_.infer(output.step)) {
          return false;
        }
        results_.push_back({&output, &inference_.facts[output.step], outputs + index});
      }
    }
    if (!inference_.settle_rows() ||
        !std::ranges::all_of(results_, [&](Result& result) { return plan(result); })) {
      return false;
    }
    // As a built-in sum does, it gives two inputs one tensor if their gradients are equal.
    c10::SmallVector<std::pair<at::Tensor*, const at::Tensor*>, 2> shared;
    for (auto result = results_.begin(); result != results_.end();) {
      const auto first = std::find_if(results_.begin(), result, [&](const Result& other) {
        return other.output->finish == Finish::gradient &&
               result->output->finish == Finish::gradient && other.facts == result->facts &&
               other.shape == result->shape && other.dtype == result->dtype;
      });
      if (first == result) {
        ++result;
      } else {
        shared.emplace_back(result->tensor, first->tensor);
        result = results_.erase(result);
      }
    }
    if (!run_all()) {
      return false;
    }
    for (const auto& [copy, original] : shared) {
      *copy = *original;
    }
    return true;
  }

 private:
  struct Result {
    const Output* output;
    const Facts* facts;
    at::Tensor* tensor;
    Level level = Level::element;
    // These three have a row's dimensions, even at the outer level.
    Shape whole = {}, summed = {}, domain = {};
    Shape shape = {};  // The tensor's.
    at::ScalarType dtype = at::kFloat;
    double divisor = 1;
    std::vector<double> totals = {};
  };

  // Outputs of unlike shapes each get a run, in which the others' inputs are not read.
  bool run_all() {
    while (true) {
      const Result* largest = nullptr;
      for (const Result& result : results_) {
        if (!result.tensor->defined() &&
            (!largest || result.domain.numel() > largest->domain.numel())) {
          largest = &result;
        }
      }
      if (!largest || !run_with(*largest)) {
        return !largest;
      }
    }
  }

  Shape aligned(const Shape& shape, Level level) const {
    return level == Level::outer ? shape.with_ones(inference_.row_dims) : shape;
  }

  bool plan(Result& result) {
    const Output& output = *result.output;
    const Facts& facts = *result.facts;
    Shape summed = result.shape = facts.shape;
    result.dtype = facts.dtype;
    if (output.finish == Finish::gradient) {
      fit_to_edge(*arguments_[output.target].edge, result);
      summed = result.shape;
      const Step& step = group_.steps[output.step];
      const size_t source = step.rule == Rule::cast ? step.operands.first : output.step;
      if (source < arguments_.size() && summed == facts.shape &&
          inference_.facts[source].dtype == facts.dtype) {
        *result.tensor = *arguments_[source].tensor;
        return true;
      }
    } else if (output.finish == Finish::sum_to) {
      if (!inference_.infer(output.target) || !is_real(facts.dtype)) {
        return false;
      }
      summed = result.shape = inference_.facts[output.target].shape;
    } else if (output.finish != Finish::value) {
      const DimSet dims = dims_of(arguments_[output.target], facts.shape.rank);
      summed = facts.shape.reduced(dims);
      result.shape = output.keeps_dims ? summed : summed.without(dims);
      result.dtype = is_real(facts.dtype) ? facts.dtype : at::kLong;
      result.divisor = output.finish == Finish::mean ? facts.shape.numel() / summed.numel() : 1;
      const bool is_single = facts.shape.rank == 0 && arguments_[output.target].kind == Kind::none;
      // A run of integers is added up as reals.
      if ((dims == 0 && !is_single) ||
          (!is_real(facts.dtype) && (output.finish == Finish::mean || facts.bound > 1))) {
        return false;
      }
    }
    inference_.is_double |= facts.dtype == at::kDouble;
    result.level = group_.steps[output.step].level;
    result.domain = result.whole = aligned(facts.shape, result.level);
    result.summed = aligned(summed, result.level);
    // A reduced row of one element must not be stretched.
    return !facts.is_number && summed.expands_to(facts.shape) &&
           (!facts.is_reduced ||
            (result.domain.broadcast(*inference_.row) &&
             result.domain.reduced(~inference_.row_dims).sizes == inference_.row->sizes));
  }

  // Where it cannot, the engine will, or will say what is wrong.
  static void fit_to_edge(const Edge& edge, Result& result) {
    const torch::autograd::InputMetadata* const expected = expected_along(edge);
    const auto sizes =
        expected ? c10::asIntArrayRefSlowOpt(expected->shape_as_dim_vector()) : std::nullopt;
    Shape shape;
    if (sizes && is_real(result.dtype) && shape.assign(*sizes) && shape.expands_to(result.shape)) {
      const at::ScalarType dtype = runtime::releases::gradient_dtype(*expected).value_or(result.dtype);
      result.shape = shape;
      result.dtype = is_real(dtype) ? dtype : result.dtype;
    }
  }

  // Whether a run over `domain` gives `result` too.
  bool is_within(const Result& result, const Shape& domain) const {
    if (result.level == Level::element || result.facts->is_reduced) {
      return result.domain.sizes == domain.sizes;
    }
    return result.domain.sizes == domain.reduced(inference_.row_dims).sizes;
  }

  // Zero where `shape` is broadcast.
  Dims aligned(Dims strides, const Shape& shape, Level level) const {
    for (int dim = 0; dim < max_rank; ++dim) {
      strides[dim] = shape.sizes[dim] == 1 ? 0 : strides[dim];
    }
    return level == Level::outer ? spread(strides, inference_.row_dims, 0) : strides;
  }

  Stream open(Result& result, int64_t num_tasks) const {
    const Facts& facts = *result.facts;
    const int64_t num_totals = result.summed.numel();
    Stream stream{.dtype = result.dtype, .is_output = true};
    stream.position = static_cast<int>(arguments_.size() + (result.output - group_.outputs.data()));
    stream.is_per_row = result.level != Level::element;
    stream.has_one_column = result.whole.sizes != result.domain.sizes;
    // Totals that would take about as much memory as the terms are left to ATen.
    if (num_totals < result.whole.numel() &&
        (num_totals <= 1 << 16 || num_totals * num_tasks * 4 <= result.whole.numel())) {
      *result.tensor = allocate(result.shape, result_strides(result.shape), result.dtype);
      result.totals.resize(num_totals * num_tasks);
      stream.data = reinterpret_cast<char*>(result.totals.data());
      stream.strides = aligned(result_strides(result.summed), result.summed, Level::element);
      stream.num_totals = num_totals;
      return stream;
    }
    const Strided own{&facts.shape, &facts.strides};
    const bool is_contiguous = inference_.is_contiguous || result.output->finish >= Finish::sum;
    const Dims strides = result_strides(facts.shape, {&own, !is_contiguous});
    if (num_totals < result.whole.numel() && is_real(result.dtype)) {
      stream.dtype = inference_.is_double ? at::kDouble : at::kFloat;
    }
    *result.tensor = allocate(facts.shape, strides, stream.dtype);
    stream.data = static_cast<char*>(result.tensor->mutable_data_ptr());
    stream.strides = aligned(strides, facts.shape, result.level);
    return stream;
  }

  void close(Result& result) const {
    at::Tensor& tensor = *result.tensor;
    const int64_t size = result.summed.numel();
    if (!result.totals.empty()) {
      double* const totals = result.totals.data();
      for (size_t start = size; start < result.totals.size(); start += size) {
        transfers[chosen_target()][double_variant]->add(totals + start, totals, size);
      }
      with_stored_type(result.dtype, [&]<class Stored>(Stored) {
        auto* const target = static_cast<Stored*>(tensor.mutable_data_ptr());
        const double divisor = result.divisor;
        std::transform(totals, totals + size, target, [divisor](double total) {
          return static_cast<Stored>(divisor == 1 ? total : total / divisor);
        });
      });
    } else if (result.shape != result.facts->shape) {
      const Shape summed =
          result.level == Level::outer ? result.summed.without(inference_.row_dims) : result.summed;
      tensor = tensor.sum_to_size(summed.listed(summed.sizes));
      tensor = (result.divisor == 1 ? tensor : tensor.div(result.divisor)).to(result.dtype);
      tensor = at::_unsafe_view(tensor, result.shape.listed(result.shape.sizes));
    }
  }

  bool run_with(const Result& largest) {
    RECORD_FUNCTION("derivgen::fused", c10::ArrayRef<const c10::IValue>());
    const Shape& domain = largest.domain;
    const int64_t most_tasks = domain.numel() / 16384;
    const int64_t num_tasks = most_tasks < 2 || at::in_parallel_region()
                                  ? 1
                                  : std::min<int64_t>(most_tasks, at::get_num_threads());
    Streams streams;
    c10::SmallVector<Result*, 8> members;
    uint64_t reads = 0;
    bool uses_rows = false;
    for (Result& result : results_) {
      if (!result.tensor->defined() && is_within(result, domain)) {
        members.push_back(&result);
        streams.push_back(open(result, num_tasks));
        reads |= result.facts->reads;
        uses_rows |= result.facts->uses_rows || result.level != Level::element;
      }
    }
    for (; reads; reads &= reads - 1) {
      const int position = std::countr_zero(reads);
      const Facts& facts = inference_.facts[position];
      const Level level = group_.steps[position].level;
      const void* const data = arguments_[position].tensor->const_data_ptr();
      streams.push_back({.data = static_cast<char*>(const_cast<void*>(data)),
                         .dtype = facts.dtype,
                         .strides = aligned(facts.strides, facts.shape, level),
                         .position = position,
                         .is_per_row = level != Level::element});
    }
    Grid grid;
    const int num_operands = static_cast<int>(arguments_.size() + group_.outputs.size());
    const auto run_as = [&]<class Real>(Real) {
      return Blocks<Real>(group_, inference_, grid, uses_rows, streams, num_operands)
          .run(num_tasks);
    };
    if (members.empty() || !grid.arrange(domain, uses_rows ? inference_.row_dims : 0, streams) ||
        !(inference_.is_double ? run_as(double()) : run_as(float()))) {
      return false;
    }
    for (Result* result : members) {
      close(*result);
    }
    return true;
  }

  const Group& group_;
  c10::ArrayRef<Argument> arguments_;
  Inference inference_;
  c10::SmallVector<Result, 4> results_;
};

}  // namespace

bool run(const Group& group, c10::ArrayRef<Argument> arguments, at::Tensor* outputs) {
  // Any key that a thread has turned on may be watching.
  if (!c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_)) {
    return false;
  }
  if (Call(group, arguments).run(outputs)) {
    return true;
  }
  std::fill_n(outputs, group.outputs.size(), at::Tensor());
  return false;
}

}  // namespace DERIVGEN_NAMESPACE::fusion
