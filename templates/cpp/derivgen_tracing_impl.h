// What keeps torch.compile, torch.export and make_fx from changing a result.
#pragma once

#include "derivgen_compiler.h"
#include "derivgen_modes_impl.h"
#include "derivgen_python_impl.h"
#include "derivgen_signature_impl.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <fstream>
#include <sstream>
#include <unordered_set>

namespace DERIVGEN_NAMESPACE::runtime {

using Mode = c10::impl::TorchDispatchModeKey;

inline bool is_in(Mode mode) { return c10::impl::TorchDispatchModeTLS::get_mode(mode).has_value(); }

// Whether a graph is being recorded for anything but torch.compile's own use.
inline bool may_differentiate_later() {
  return is_in(Mode::PROXY) &&
         !(is_in(Mode::FUNCTIONAL) &&
           python::run("import torch\nanswer = torch._guards.CompileContext.try_get() is not None"));
}

// ONNX knows only ATen's ops, and has no derivatives to lose.
inline bool is_for_onnx() {
  return is_in(Mode::FUNCTIONAL) && python::run("import sys\nonnx = sys.modules.get('torch.onnx')\n"
                                                "answer = onnx and onnx.is_in_onnx_export()");
}

// What the compiler has to be told of a library. It is told when it first meets one of the
// ops, since Python cannot safely be called while a library loads.
class CompilerNotice {
 public:
  explicit CompilerNotice(const std::string& name) : name_(name), tag_(name) {
#ifndef _WIN32
    // Opened now, since a build may replace the file later.
    if (Dl_info library; dladdr(&absent_tensor, &library)) {
      file_.open(library.dli_fname, std::ios::binary);
    }
#endif
  }

  void add_digest(const char* digest) { tag_ = tag_ + ":" + digest; }
  void add_name(const std::string& name) { names_ += "'" + name + "',"; }

  void give_if_compiling() {
    if (!is_given_ && (is_in(Mode::FAKE) || is_in(Mode::PROXY))) {
      // No lock is held over Python, whose own lock would deadlock with it.
      std::call_once(is_hashed_, [&] { file_digest_ = digest_of_file(); });
      python::run(c10::str(
          compiler_module, "keep_calls_apart({", names_, "})\n",
          "add_to_cache_key('", tag_, "', lambda: '", file_digest_, "')\n",
          // Or it is removed as dead code.
          "torch.fx.node.has_side_effect(getattr(torch.ops, '", name_, "')._derivgen_inlined.default)"));
      is_given_ = true;
    }
  }

 private:
  // The calls in the user's `differentiable` kernels are part of a cached graph too.
  std::string digest_of_file() {
    std::ostringstream bytes;
    bytes << file_.rdbuf();
    file_.close();
    return std::to_string(std::hash<std::string>()(std::move(bytes).str()));
  }

  std::string name_, tag_, names_, file_digest_;
  std::ifstream file_;
  std::once_flag is_hashed_;
  std::atomic<bool> is_given_ = false;
};

// This op stands in a graph beside the calls that replaced one of the spec's.
inline constexpr const char* inlined_schema =
    "_derivgen_inlined(Tensor[] inputs, Tensor[] outputs, str title) -> ()";

inline bool reaches(torch::autograd::Node* root, std::unordered_set<torch::autograd::Node*> sources) {
  std::unordered_set<torch::autograd::Node*> seen;
  for (std::vector stack{root}; !stack.empty() && !sources.empty();) {
    torch::autograd::Node* const node = stack.back();
    stack.pop_back();
    if (node && seen.insert(node).second) {
      sources.erase(node);
      for (const torch::autograd::Edge& edge : node->next_edges()) {
        stack.push_back(edge.function.get());
      }
    }
  }
  return sources.empty();
}

// Takes that op's arguments. Raises in backward where that is sure to be noticed, and
// otherwise now.
inline void forbid_derivatives(Values arguments) {
  const auto refuse = [title = arguments[2].toStringRef()](const at::Tensor&) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false, "this graph holds the forward of ", title, " and not its formulas, because it ",
        "returns a view or was traced under autocast; differentiate the program as ",
        "torch.export returns it, or use torch.compile");
  };
  std::unordered_set<torch::autograd::Node*> sources;
  for_each_tensor(arguments, {0}, [&](const at::Tensor& input) {
    has_tangent(input) ? refuse(input) : void();
    if (input.requires_grad() && at::GradMode::is_enabled()) {
      sources.insert(torch::autograd::impl::gradient_edge(input).function.get());
    }
  });
  for_each_tensor(arguments, {1}, [&](const at::Tensor& output) {
    if (!sources.empty() && is_differentiable(output)) {
      // The compiler would make a view again outside its graph, without the hook.
      const bool can_wait = !is_in(Mode::FUNCTIONAL) && reaches(output.grad_fn().get(), sources);
      can_wait ? void(output.register_hook(refuse)) : refuse(output);
    }
  });
}

}  // namespace DERIVGEN_NAMESPACE::runtime
