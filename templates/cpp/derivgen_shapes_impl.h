// DERIVGEN_LOG_SHAPES: reports each kind of call that fits no kernel, with the `shapes` for it.
#pragma once

#include "derivgen_node.h"

#include <ATen/core/function_schema.h>

#include <cstdio>
#include <mutex>
#include <set>

namespace DERIVGEN_NAMESPACE::runtime {

inline const bool logs_shapes = [] {
  const char* const value = std::getenv("DERIVGEN_LOG_SHAPES");
  return value && *value && std::string_view(value) != "0";
}();

// What to log if the call fits no kernel. It is the same for calls of one kind, since equal sizes
// share a name and only small ones are given. It is empty if no `shapes` would serve the call.
inline std::string advice_for(const Operator& op, const c10::FunctionSchema& schema, Values arguments) {
  std::vector<std::string> items, dtypes;
  std::vector<int64_t> named;
  for (size_t position = 0; position < arguments.size() - op.reads_needs; ++position) {
    const c10::Argument& argument = schema.arguments()[position];
    const c10::IValue& value = arguments[position];
    if (const at::Tensor& tensor = unbox_tensor(value); tensor.defined()) {
      if (!tensor.is_cpu() || tensor.is_nested() ||
          tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || !tensor.numel()) {
        return {};
      }
      std::vector<std::string> sizes;
      for (const int64_t size : tensor.sizes()) {
        const size_t place = std::ranges::find(named, size) - named.begin();
        size > 4 && place == named.size() ? named.push_back(size) : void();
        sizes.push_back(size > 4 ? std::string(place / 26 + 1, 'A' + place % 26) : c10::str(size));
      }
      items.push_back(c10::str(argument.name(), ": [", c10::Join(", ", sizes), "]"));
      dtypes.push_back(c10::str(tensor.scalar_type()));
      continue;
    }
    // A `Scalar` decides nothing about a kernel, and a dtype is only boxed as an integer.
    const c10::TypePtr& given = argument.real_type();
    const bool is_optional = given->kind() == c10::TypeKind::OptionalType;
    const c10::TypeKind kind = (is_optional ? given->containedType(0) : given)->kind();
    const bool decides = value.isInt()
                             ? kind == c10::TypeKind::IntType || kind == c10::TypeKind::SymIntType
                             : value.isBool() || value.isString() || value.isIntList();
    if (decides && argument.default_value() != value) {
      items.push_back(c10::str(argument.name(), ": ", value));
    }
  }
  return c10::str("derivgen: ATen runs a call of ", op.title, "(", c10::Join(", ", dtypes),
                  ") that fits no kernel. It has\n    shapes: {",
                  c10::Join(", ", items), "}\n");
}

// While it lives, the regions that this thread tries belong to the call that `advice` is for.
class LoggedCall {
 public:
  explicit LoggedCall(std::string advice)
      : advice_(std::move(advice)), outer_(std::exchange(current_, this)) {}
  ~LoggedCall() { current_ = outer_; }

  static void log() {
    static std::mutex mutex;
    static std::set<std::string> logged;
    const std::lock_guard lock(mutex);
    if (current_ && logged.insert(current_->advice_).second) {
      std::fputs(current_->advice_.c_str(), stderr);
    }
  }

 private:
  static inline thread_local const LoggedCall* current_ = nullptr;
  const std::string advice_;
  const LoggedCall* const outer_;
};

}  // namespace DERIVGEN_NAMESPACE::runtime
