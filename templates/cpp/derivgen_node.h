// The base of the generated nodes, and the tables that describe them to the runtime.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_releases.h"

#include <torch/csrc/autograd/saved_variable.h>

#include <bit>

namespace DERIVGEN_NAMESPACE::runtime {

// A set of places in a schema's arguments or outputs.
class Positions {
 public:
  constexpr Positions() = default;
  constexpr Positions(std::initializer_list<size_t> positions) {
    for (const size_t position : positions) {
      add(position);
    }
  }

  constexpr void add(size_t position) { bits_ |= uint64_t{1} << position; }
  constexpr bool operator[](size_t position) const { return bits_ >> position & 1; }
  constexpr explicit operator bool() const { return bits_ != 0; }
  constexpr bool operator==(const Positions&) const = default;
  constexpr Positions operator-(Positions other) const { return of(bits_ & ~other.bits_); }
  constexpr Positions operator&(Positions other) const { return of(bits_ & other.bits_); }
  constexpr Positions operator|(Positions other) const { return of(bits_ | other.bits_); }
  constexpr size_t size() const { return std::popcount(bits_); }
  constexpr size_t num_before(size_t position) const {
    return std::popcount(bits_ & ((uint64_t{1} << position) - 1));
  }

  // A set is its own iterator: the positions that are left.
  constexpr Positions begin() const { return *this; }
  constexpr Positions end() const { return {}; }
  constexpr size_t operator*() const { return std::countr_zero(bits_); }
  constexpr void operator++() { bits_ &= bits_ - 1; }

  static constexpr Positions of(uint64_t bits) {
    Positions positions;
    positions.bits_ = bits;
    return positions;
  }

 private:
  uint64_t bits_ = 0;
};

// Where each position's tensors lie in the flat lists that autograd works with.
struct Layout {
  Positions positions;
  std::vector<int64_t> ends;  // Empty if each position has just one tensor.

  size_t size() const { return ends.empty() ? positions.size() : ends.back(); }
  size_t start(size_t position) const {
    const size_t rank = positions.num_before(position);
    return ends.empty() || rank == 0 ? rank : ends[rank - 1];
  }
  size_t stop(size_t position) const {
    const size_t rank = positions.num_before(position);
    return ends.empty() ? rank + 1 : ends[rank];
  }
};

// Gradients or tangents, by position.
struct Tensors {
  const Layout& layout;
  std::vector<at::Tensor> flat;

  const at::Tensor& one(size_t position) const { return flat[layout.start(position)]; }
  std::vector<at::Tensor> many(size_t position) const;
  void set(size_t position, at::Tensor tensor) { flat[layout.start(position)] = std::move(tensor); }
  void set(size_t position, std::vector<at::Tensor> tensors);
};

// A tensor that a node keeps.
struct Saved {
  torch::autograd::SavedVariable variable;
  bool is_output = false;
  at::Tensor lent;  // In place of `variable`, in a node that is in no graph.
};

// Reads or replaces all that a node keeps, for compiled autograd.
class Fields {
 public:
  virtual ~Fields() = default;

  template <class... Items>
  void operator()(Items&... items) {
    (visit(items), ...);
  }

 private:
  virtual void tensor(Saved& saved) = 0;
  virtual void size(c10::SymInt& size) = 0;
  virtual void constant(c10::IValue& value) = 0;

  void visit(Saved& saved) { tensor(saved); }
  void visit(c10::SymInt& value) { size(value); }
  void visit(c10::IValue& value) { constant(value); }
  void visit(formulas::Metadata& metadata);

  template <class T>
  void visit(T& field) {
    if constexpr (is_a<T, std::vector> && !std::is_same_v<T, std::vector<bool>>) {
      int64_t length = formulas::length(field);
      visit(length);
      field.resize(length);
      for (auto& item : field) {
        visit(item);
      }
    } else if constexpr (requires { field.value().resize(0); } ||
                         std::is_same_v<T, std::optional<c10::SymInt>>) {
      bool is_present = field.has_value();
      visit(is_present);
      if (is_present) {
        visit(field ? *field : field.emplace());
      }
    } else {
      c10::IValue value(field);
      constant(value);
      field = unbox<T>(value);
    }
  }
};

struct Derivatives;
struct Entry;

class Node : public releases::Node {
 public:
  // Called before the kernel, and then after it.
  virtual void save_inputs(Values /*arguments*/, Positions /*needs*/) {}
  virtual void save_outputs(Values /*arguments*/, Values /*outputs*/, Positions /*needs*/) {}
  virtual void backward(const Tensors& gradients, Positions needs, Tensors& results) = 0;
  virtual void visit(Fields& /*fields*/) {}

  std::string name() const final;
  void release_variables() final;
  void compiled_args(torch::autograd::CompiledNodeArgs& args) const final;
  std::vector<at::Tensor> apply_with_saved(const std::vector<at::Tensor>& gradients,
                                           torch::autograd::SwapSavedVariables& swap) final;

  // What the runtime keeps.
  struct State {
    const Entry* entry = nullptr;
    const Derivatives* derivatives = nullptr;
    Layout inputs, outputs;
    // The input whose edge has changed places with the first.
    int64_t first_edge = 0;
    std::vector<int64_t> autocast;  // What forward ran under, from `autocast_state`.
    bool is_in_graph = true;
    std::string advice;  // Only under DERIVGEN_LOG_SHAPES.
  } state;

 protected:
  Saved keep(const at::Tensor& tensor, bool is_output = false) const;
  at::Tensor unpack(const Saved& saved);

  template <class T>
    requires(is_a<T, std::vector> || is_a<T, std::optional>)
  auto keep(const T& tensors, bool is_output = false) const {
    return formulas::map_items(tensors, [&](const at::Tensor& tensor) { return keep(tensor, is_output); });
  }

  template <class T>
  auto unpack(const T& saved) {
    return formulas::map_items(saved, [this](const Saved& item) { return unpack(item); });
  }

  // So that backward can free what was saved as it goes, unless the graph is retained.
  void let_go();
  // Lets a kernel overwrite what was unpacked, if nothing else holds it.
  void offer_saved(const at::Tensor& tensor);

  using releases::Node::release;
  static void release(Saved& saved) { saved.variable.reset_data(); }
  static void release(std::vector<Saved>& saved);
  static void release(std::optional<std::vector<Saved>>& saved);

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) final;
  std::vector<at::Tensor> run(std::vector<at::Tensor>&& gradients, Positions needs);
  Positions wanted() const;
  void visit_all(Fields& fields);
};

using NodePointer = releases::Pointer<Node>;

template <class T>
NodePointer make() {
  return releases::make_node<T>();
}

// An op's derivatives for one dispatch key.
struct Derivatives {
  const char* name;
  const char* dispatch_key = nullptr;  // Null for the default.
  Positions inputs;                    // The tracked arguments. With none, no node is made.
  Positions outputs;
  Positions constants;  // The arguments that are `non_differentiable`.
  // The tensors whose storage backward reads.
  Positions arguments_read;
  Positions outputs_read;
  Positions reused_gradients;  // The outputs whose gradients backward may overwrite.
  bool tangents_read_original = false;
  bool refuses_complex = false;
  Positions guarded;  // Hidden outputs that take no gradient, and so may be complex.
  bool reuses_saved = false;
  bool (*condition)(Values arguments) = nullptr;
  NodePointer (*make)() = nullptr;
  void (*tangents)(Values arguments, Values outputs, const Tensors& tangents,
                   Tensors& results) = nullptr;
};

using Kernel = void (*)(Values arguments, Stack& results);

// The arguments that this call is differentiated with respect to, at any level.
inline Positions needs_of(Values arguments) { return Positions::of(arguments.back().toInt()); }

constexpr uint64_t dtype_set(std::initializer_list<at::ScalarType> dtypes) {
  uint64_t bits = 0;
  for (const at::ScalarType dtype : dtypes) {
    bits |= uint64_t{1} << static_cast<int>(dtype);
  }
  return bits;
}

struct Operator {
  const char* schema;
  const char* title;        // What messages call it.
  Kernel kernel = nullptr;  // Null for an op that is defined elsewhere.
  Kernel fake = nullptr;
  Kernel choice = nullptr;  // That of `wrapper`, if it gives large calls to other ops.
  c10::ArrayRef<Derivatives> derivatives;
  bool is_opaque = false;  // The kernel is the user's.
  bool may_alias = false;  // The kernel may return an input, or a view, undeclared.
  bool is_random = false;
  bool reads_needs = false;  // The kernel and the fake call `needs_of`.
  bool forbids_view_writes = false;
  Positions contiguous;
  Positions reused;  // The arguments that forward may overwrite.
  // The results that may stay views, of the helper with this name, or with none of the op.
  Positions (*lent)(std::string_view name) = nullptr;
  std::optional<at::ScalarType> autocast;
  Positions cast_back;  // The results that get the caller's dtype again.
  uint64_t dtypes = 0;  // The floating ones that it takes, or 0 for any.
  // The schemas of the ops that serve this one.
  const char* wrapper = nullptr;
  Positions shown;  // The returns that `wrapper` has.
  const char* batched = nullptr;
  const char* functional = nullptr;
};

// The ops of one file.
struct Operators {
  c10::ArrayRef<const Operator*> definitions;
  const char* digest;  // Of that file's code.
};

}  // namespace DERIVGEN_NAMESPACE::runtime
