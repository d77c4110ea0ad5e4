// torch.compile caches a backward graph on disk under the names of the forward's ops, so
// it would go on using a formula that has since been changed.
#pragma once

#include "derivgen_config.h"

#include <memory>
#include <string>

#ifdef __ELF__
// Weak, so these are null in a process with no Python.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();
[[gnu::weak, gnu::visibility("default")]] int Py_AddPendingCall(int (*)(void*), void*);
[[gnu::weak, gnu::visibility("default")]] int PyRun_SimpleString(const char*);
}
#endif

namespace DERIVGEN_NAMESPACE::runtime {

// `tag` holds only a name and digests. Python adds it as soon as loading has finished.
inline void add_to_cache_key([[maybe_unused]] const std::string& tag) {
#ifdef __ELF__
  if (Py_IsInitialized && Py_IsInitialized()) {
    const auto run = [](void* owned) {
      const std::unique_ptr<std::string> code(static_cast<std::string*>(owned));
      PyRun_SimpleString(code->c_str());
      return 0;
    };
    Py_AddPendingCall(
        run, new std::string("__import__('torch').compiler.config.cache_key_tag += '" + tag + "'"));
  }
#endif
}

}  // namespace DERIVGEN_NAMESPACE::runtime
