// What a library asks of the runtime as a whole. It needs none of torch's headers.
#pragma once

#include "derivgen_config.h"

#include <initializer_list>

namespace c10 {
class OperatorHandle;
}

namespace DERIVGEN_NAMESPACE::runtime {

struct Operators;

bool register_library(const char* name, std::initializer_list<const Operators*> groups);
const c10::OperatorHandle& find_operator(const char* name, const char* overload);

}  // namespace DERIVGEN_NAMESPACE::runtime
