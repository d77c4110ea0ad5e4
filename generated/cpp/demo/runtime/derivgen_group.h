// Describes a fused group to the runtime, which works out from it, call by call, the shape and
// the dtype that ATen would have given each value. It needs nothing of torch's.
#pragma once

#include "derivgen_loop.h"

#include <span>

namespace DERIVGEN_NAMESPACE::fusion {

// How a step's shape and dtype follow from its operands'.
enum class Rule : uint8_t {
  argument,
  single,  // An argument that must have one element.
  real_constant,
  integer_constant,
  truth_constant,
  // Element-wise. They differ in what they make of integers and truth values.
  additive,
  multiplicative,
  selecting,
  real,
  real_only,
  comparing,
  logical,
  bitwise,
  where,
  promote,  // Of two dtypes, or of two tensors' dtypes.
  refuse,   // What the loop does not compute, such as an absent tensor.
  // The value is that of the first operand.
  rounded,     // (value, what it is compared with)
  cast,        // (value, dtype or tensor)
  expand,      // (value, sizes or tensor)
  filled,      // (number, tensor)
  contiguous,  // (value)
  unsqueeze,   // (value, dims)
  squeeze,     // (value, dims)
  only_if,     // (value, flag)
  unless,      // (value, flag)
  choose,      // (flag, then, otherwise)
  // Along a row.
  sum,      // (value, dims)
  mean,     // (value, dims)
  extreme,  // (value, dims)
  sum_to,   // (value, sizes or tensor)
  first,    // (truth, dim): the first column where it holds.
  gather,   // (value, dim, index)
  scatter,  // (value, dim, index, source)
};

// What a value varies with. `row` has size 1 where `element` has a row, and `outer` lacks
// those dimensions.
enum class Level : uint8_t { uniform, outer, row, element };

struct Operands {
  int16_t first = -1, second = -1, third = -1, fourth = -1;
};

// The first steps are the arguments. A step comes after those that it reads.
struct Step {
  Rule rule;
  Level level;
  Operands operands = {};
  double constant = 0;  // Its size.
};

// What is made of a step's value.
enum class Finish : uint8_t {
  value,
  gradient,  // Summed and cast for the `Edge` that is `target`.
  sum_to,    // Summed to the sizes `target`.
  sum,       // Over the dims `target`, which it keeps if `keeps_dims`.
  mean,
};

struct Output {
  int16_t step;
  int16_t wanted = -1;  // The argument that says so, unless it always is.
  Finish finish = Finish::value;
  int16_t target = -1;
  bool keeps_dims = false;
};

struct Group {
  std::span<const Step> steps;
  std::span<const Output> outputs;
  Variants<Loop> loops;
  int num_scratch_rows = 0;
  // It stands for a function that autocast may run in float32.
  bool has_composite = false;
};

}  // namespace DERIVGEN_NAMESPACE::fusion
