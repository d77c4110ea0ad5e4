// Talks to Python, if the process has it, without linking to it.
#pragma once

#include "derivgen_config.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include <string>

#ifdef _WIN32
struct HINSTANCE__;
extern "C" {
__declspec(dllimport) HINSTANCE__* __stdcall GetModuleHandleA(const char*);
__declspec(dllimport) __int64(__stdcall* __stdcall GetProcAddress(HINSTANCE__*, const char*))();
}
#else
#include <dlfcn.h>
#endif

namespace DERIVGEN_NAMESPACE::runtime::python {

inline void* find(const char* name) {
#ifdef _WIN32
  for (int minor = 9; minor < 100; ++minor) {
    if (const auto module = GetModuleHandleA(c10::str("python3", minor, ".dll").c_str())) {
      return reinterpret_cast<void*>(GetProcAddress(module, name));
    }
  }
  return nullptr;
#else
  return dlsym(RTLD_DEFAULT, name);
#endif
}

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  void* const function = find(name);
  TORCH_CHECK(function, "derivgen's nodes cannot find ", name, " in this Python");
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

inline bool has_attribute(void* object, const char* name) {
  const int lock = call<int>("PyGILState_Ensure");
  const bool is_found = call<int>("PyObject_HasAttrString", object, name);
  call<void>("PyGILState_Release", lock);
  return is_found;
}

// Whether the message has `words`. If so, the error is no longer pending in Python, where
// PyTorch leaves some errors with no message in the C++ exception.
inline bool take_error(const char* words, const std::exception& error) {
  const int lock = call<int>("PyGILState_Ensure");
  void *type = nullptr, *value = nullptr, *traceback = nullptr;
  call<void>("PyErr_Fetch", &type, &value, &traceback);
  std::string message = error.what();
  if (void* const text = value ? call<void*>("PyObject_Str", value) : nullptr) {
    const char* const characters = call<const char*>("PyUnicode_AsUTF8", text);
    message += characters ? characters : "";
    call<void>("Py_DecRef", text);
  }
  call<void>("PyErr_Restore", type, value, traceback);
  const bool has_words = message.find(words) != message.npos;
  has_words ? call<void>("PyErr_Clear") : void();
  call<void>("PyGILState_Release", lock);
  return has_words;
}

// Runs statements, and says whether they bound the name `answer` to something true.
inline bool run(const std::string& code) {
  const int lock = call<int>("PyGILState_Ensure");
  void* const names = call<void*>("PyDict_New");
  const auto finish = c10::make_scope_exit([&] {
    call<void>("Py_DecRef", names);
    call<void>("PyGILState_Release", lock);
  });
  constexpr int statements = 257;  // Py_file_input
  void* const result = call<void*>("PyRun_StringFlags", code.c_str(), statements, names, names,
                                   static_cast<void*>(nullptr));
  if (!result) {
    call<void>("PyErr_PrintEx", 0);
    TORCH_CHECK(false, "derivgen's nodes cannot be traced by this release of torch, for the ",
                "reason printed above; generate them with a later derivgen");
  }
  call<void>("Py_DecRef", result);
  void* const answer = call<void*>("PyDict_GetItemString", names, "answer");
  return answer && call<int>("PyObject_IsTrue", answer) == 1;
}

}  // namespace DERIVGEN_NAMESPACE::runtime::python
