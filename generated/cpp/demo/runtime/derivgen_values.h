// Moves values between the dispatcher's stack and the types that formulas use.
//
// Those types own their contents. An absent tensor is an undefined one, in a list too.
#pragma once

#include "derivgen_config.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <atomic>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace c10 {
class OperatorHandle;
}

namespace DERIVGEN_NAMESPACE::runtime {

using Stack = std::vector<c10::IValue>;
using Values = c10::ArrayRef<c10::IValue>;

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Items>
inline constexpr bool is_a<Template<Items...>, Template> = true;

extern const at::Tensor absent_tensor;

inline const at::Tensor& unbox_tensor(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : absent_tensor;
}

template <class T>
T unbox(const c10::IValue& value) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    return unbox_tensor(value);
  } else if constexpr (is_a<T, std::optional>) {
    return value.isNone() ? T() : T(unbox<typename T::value_type>(value));
  } else if constexpr (is_a<T, std::vector>) {
    T items;
    items.reserve(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) {
      items.push_back(unbox<typename T::value_type>(item));
    }
    return items;
  } else {
    return value.to<T>();
  }
}

template <class T>
void push(Stack& stack, T value) {
  if constexpr (is_a<T, std::tuple>) {
    std::apply([&](auto&... items) { (push(stack, std::move(items)), ...); }, value);
  } else {
    stack.emplace_back(std::move(value));
  }
}

// An op of the dispatcher, found when it is first called.
struct Callee {
  const char* name;
  const char* overload;
  const char* title;  // Who needs it.
  mutable std::atomic<const c10::OperatorHandle*> handle = nullptr;

  const c10::OperatorHandle& find() const;
  void call_boxed(Stack& stack) const;

  template <class Result, class... Arguments>
  Result call(const Arguments&... arguments) const {
    Stack stack;
    (push(stack, arguments), ...);
    call_boxed(stack);
    if constexpr (is_a<Result, std::tuple>) {
      return [&]<size_t... Index>(std::index_sequence<Index...>) {
        return Result(unbox<std::tuple_element_t<Index, Result>>(stack.at(Index))...);
      }(std::make_index_sequence<std::tuple_size_v<Result>>());
    } else {
      return unbox<Result>(stack.at(0));
    }
  }
};

}  // namespace DERIVGEN_NAMESPACE::runtime
