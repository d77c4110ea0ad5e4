// What the runtime needs to know of a schema, and how to find the tensors on a stack.
#pragma once

#include "derivgen_node.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

namespace DERIVGEN_NAMESPACE::runtime {

const at::Tensor absent_tensor;

using MutableValues = c10::IValue*;

// Calls `visit` for each place that holds a tensor, or that could.
template <class Visit>
void for_each_tensor(Values values, Positions positions, Visit visit) {
  for (const size_t position : positions) {
    const c10::IValue& value = values[position];
    for (const c10::IValue& item : value.isList() ? value.toListRef() : Values(value)) {
      visit(unbox_tensor(item));
    }
  }
}

template <class Test>
bool any_tensor(Values values, Positions positions, Test test) {
  bool is_found = false;
  for_each_tensor(values, positions, [&](const at::Tensor& tensor) {
    is_found = is_found || (tensor.defined() && test(tensor));
  });
  return is_found;
}

// Replaces each tensor that is present. A list is copied, since the caller may hold it.
inline void change_tensors(MutableValues values, Positions positions,
                           c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  const auto changed = [&](const c10::IValue& value) {
    return unbox_tensor(value).defined() ? c10::IValue(change(value.toTensor())) : value;
  };
  for (const size_t position : positions) {
    c10::IValue& value = values[position];
    if (value.isList()) {
      c10::impl::GenericList items = value.toList().copy();
      for (size_t index = 0; index < items.size(); ++index) {
        items.set(index, changed(items.get(index)));
      }
      value = std::move(items);
    } else {
      value = changed(value);
    }
  }
}

inline std::vector<at::Tensor> flatten(Values values, Positions positions) {
  std::vector<at::Tensor> tensors;
  for_each_tensor(values, positions, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

// The reverse of `flatten`, for values that have the same tensors present.
inline void unflatten(MutableValues values, Positions positions,
                      c10::ArrayRef<at::Tensor> tensors) {
  auto next = tensors.begin();
  change_tensors(values, positions, [&](const at::Tensor&) {
    next = std::find_if(next, tensors.end(), std::mem_fn(&at::Tensor::defined));
    return *next++;
  });
}

inline Layout layout_of(Values values, Positions positions, Positions lists) {
  Layout layout{positions};
  for (const size_t position : positions& lists ? positions : Positions()) {
    const c10::IValue& value = values[position];
    const int64_t start = layout.ends.empty() ? 0 : layout.ends.back();
    layout.ends.push_back(start + (value.isList() ? value.toListRef().size() : 1));
  }
  return layout;
}

inline bool is_alias(const at::Tensor& first, const at::Tensor& second) {
  return first.is_same(second) ||
         (first.has_storage() && second.has_storage() && first.is_alias_of(second));
}

inline bool is_written(const c10::Argument& item) {
  return item.alias_info() && item.alias_info()->isWrite();
}

inline c10::TypePtr required(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

inline bool is_list(const c10::Argument& item) {
  return required(item.type())->kind() == c10::TypeKind::ListType;
}

inline bool has_tensors(const c10::Argument& item) {
  const c10::TypePtr type = required(item.type());
  return (is_list(item) ? required(type->containedType(0)) : type)->kind() ==
         c10::TypeKind::TensorType;
}

// Formulas hold an absent tensor as an undefined one, and a schema may want None.
inline void fit_to_schema(MutableValues values, const std::vector<c10::Argument>& items) {
  for (size_t position = 0; position < items.size(); ++position) {
    c10::IValue& value = values[position];
    const c10::TypePtr& type = items[position].type();
    if (value.isTensor() && !value.toTensor().defined() &&
        type->kind() == c10::TypeKind::OptionalType) {
      value = c10::IValue();
    } else if (value.isTensorList() &&
               required(type)->containedType(0)->kind() == c10::TypeKind::OptionalType) {
      value = formulas::optionals(unbox<std::vector<at::Tensor>>(value));
    }
  }
}

struct Signature {
  explicit Signature(c10::FunctionSchema parsed) : schema(std::move(parsed)) {
    const auto& arguments = schema.arguments();
    num_arguments = arguments.size();
    std::vector<c10::Argument> outputs = schema.returns();
    for (size_t position = 0; position < num_arguments; ++position) {
      if (has_tensors(arguments[position])) {
        tensors.add(position);
        is_list(arguments[position]) ? lists.add(position) : void();
      }
      if (is_written(arguments[position])) {
        mutated.add(position);
        if (schema.returns().empty()) {
          outputs.push_back(arguments[position]);
          sources.push_back(position);
        }
      }
    }
    for (size_t position = 0; position < outputs.size(); ++position) {
      const c10::Argument& output = outputs[position];
      schema.returns().empty() ? void() : sources.push_back(source_of(output));
      if (has_tensors(output)) {
        tensor_outputs.add(position);
        is_list(output) ? list_outputs.add(position) : void();
      }
      if (output.alias_info()) {
        (is_written(output) ? written : views).add(position);
      }
    }
  }

  Values arguments_on(const Stack& stack) const { return torch::jit::last(stack, num_arguments); }

  // An op that returns nothing outputs what it mutates. And under torch.func, what an op
  // returns for a mutated argument is only a new wrapper around it.
  void place_written(Values arguments, Stack& results) const {
    results.resize(sources.size());
    for (const size_t position : written) {
      results[position] = arguments[sources[position]];
    }
  }

  // Whether two schemas would bind or treat an argument differently.
  bool differs_from(const c10::FunctionSchema& other) const {
    const auto is_alike = [](const c10::Argument& first, const c10::Argument& second) {
      return *first.type() == *second.type() && is_written(first) == is_written(second);
    };
    const auto& own = schema.arguments();
    const auto name = &c10::Argument::name;
    const bool is_reordered = !std::ranges::equal(own, other.arguments(), {}, name, name) &&
                              std::ranges::is_permutation(own, other.arguments(), {}, name, name);
    return is_reordered || !std::ranges::equal(own, other.arguments(), is_alike) ||
           !std::ranges::equal(schema.returns(), other.returns(), is_alike);
  }

  c10::FunctionSchema schema;
  size_t num_arguments;
  Positions tensors, lists, mutated;                       // Of arguments.
  Positions tensor_outputs, list_outputs, written, views;  // Of outputs.
  std::vector<size_t> sources;  // For an output in `written` or `views`, its argument.

 private:
  size_t source_of(const c10::Argument& output) const {
    const auto marks = [](const c10::AliasInfo& alias) {
      const auto& inner = alias.containedTypes();
      return inner.empty() || !alias.beforeSets().empty() ? alias.beforeSets()
                                                          : inner[0].beforeSets();
    };
    for (const size_t position : output.alias_info() ? tensors : Positions()) {
      const c10::AliasInfo* alias = schema.arguments()[position].alias_info();
      if (alias && marks(*alias) == marks(*output.alias_info())) {
        return position;
      }
    }
    return 0;
  }
};

// The last `count` values of a stack: a call's arguments, or its results.
inline MutableValues top(Stack& stack, size_t count) {
  return stack.data() + (stack.size() - count);
}

inline void replace_top(Stack& stack, size_t count, Stack&& values) {
  stack.erase(stack.end() - count, stack.end());
  std::ranges::move(values, std::back_inserter(stack));
}

const c10::OperatorHandle& Callee::find() const {
  if (const c10::OperatorHandle* known = handle.load(std::memory_order_acquire)) {
    return *known;
  }
  const auto found = c10::Dispatcher::singleton().findSchema({name, overload});
  TORCH_CHECK(found, title, " needs the op ", name,
              ", which is not defined; load the library that defines it first");
  handle.store(new c10::OperatorHandle(*found), std::memory_order_release);  // Lasts for ever.
  return *handle;
}

void Callee::call_boxed(Stack& stack) const {
  const c10::OperatorHandle& op = find();
  const auto& parameters = op.schema().arguments();
  TORCH_CHECK(stack.size() <= parameters.size(), title, " has more arguments than ", op.schema());
  for (size_t position = stack.size(); position < parameters.size(); ++position) {
    TORCH_CHECK(parameters[position].default_value(), title, " has fewer arguments than ",
                op.schema());
    stack.push_back(*parameters[position].default_value());
  }
  fit_to_schema(stack.data(), parameters);
  op.callBoxed(stack);
}

}  // namespace DERIVGEN_NAMESPACE::runtime
