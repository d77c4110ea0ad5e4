// Registers ops and their kernels with the dispatcher.
#pragma once

#include "derivgen_autograd_impl.h"
#include "derivgen_functional_impl.h"
#include "derivgen_kernels_impl.h"
#include "derivgen_library.h"
#include "derivgen_self_check_impl.h"

#include <ATen/core/PythonFallbackKernel.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include <cstdio>
#include <list>

namespace DERIVGEN_NAMESPACE::runtime {

// The schema of a private op that also takes the bits of `needs_of`.
inline std::string with_needs(std::string schema) {
  const size_t levels = schema.rfind("SymInt[] _vmap_levels) -> ");
  levels == schema.npos ? schema.insert(schema.rfind(") -> "), ", int _derivgen_needs=0")
                        : schema.insert(levels, "int _derivgen_needs, ");
  return "_" + schema.insert(schema.find_first_of(".("), "_needing");
}

class Registry {
 public:
  // A throw while a library loads would abort the process, so this only says what is wrong.
  // No op runs before `probe`, if there is one, has passed the self-check.
  Registry(const char* name, std::initializer_list<const Operators*> groups, const Callee* probe)
      : name_(name), probe_(probe) {
    try {
      TORCH_CHECK(!is_defined("_derivgen_python"),
                  "the Python back end already serves it, and only one back end can");
      library_.emplace(torch::Library::FRAGMENT, name, std::nullopt, __FILE__, __LINE__);
      lookouts_.emplace(torch::Library::IMPL, name, std::nullopt, __FILE__, __LINE__);
      if (!is_defined("_derivgen_cpp")) {
        library_->def("_derivgen_cpp() -> ()");
      }
      if (!is_defined("_derivgen_inlined")) {
        add_inlined();
      }
      for (const Operators* group : groups) {
        for (const Operator* definition : group->definitions) {
          add(*definition);
        }
        notice_.add_digest(group->digest);
      }
    } catch (const c10::Error& error) {
      lookouts_.reset();
      library_.reset();
      std::fprintf(stderr, "derivgen: the C++ library for `%s` registers nothing: %s\n", name,
                   error.msg().c_str());
    }
  }

 private:
  using Handle = const c10::OperatorHandle&;
  using Keys = c10::DispatchKeySet;
  using BoxedFunction = std::function<void(Handle, Keys, Stack&)>;

  struct Boxed final : c10::OperatorKernel {
    explicit Boxed(BoxedFunction function) : function(std::move(function)) {}
    void operator()(Handle op, Keys keys, Stack* stack) { function(op, keys, *stack); }
    BoxedFunction function;
  };

  bool is_defined(const std::string& name) const {
    return c10::Dispatcher::singleton().findSchema({name_ + "::" + name, ""}).has_value();
  }

  static bool has_kernel(const Entry& entry, Key key) {
    const auto op = c10::Dispatcher::singleton().findOp(entry.signature.schema.operator_name());
    return op && op->hasKernelForDispatchKey(key);
  }

  void implement(const Entry& entry, Key key, BoxedFunction function) {
    torch::Library& library = key == Key::Python ? *lookouts_ : *library_;
    auto kernel =
        torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(std::move(function)));
    library.impl(c10::toString(entry.signature.schema.operator_name()).c_str(),
                 torch::dispatch(key, std::move(kernel)));
  }

  // With a kernel, the op is this library's to define.
  Entry& declare(const Operator& definition, const std::string& schema, Function kernel) {
    Entry& entry = entries_.emplace_back(definition, torch::jit::parseSchema(name_ + "::" + schema),
                                         std::move(kernel));
    entry.notice = &notice_;
    entry.inlined = &inlined_;
    const Signature& signature = entry.signature;
    notice_.add_name(signature.schema.name());
    if (entry.kernel) {
      TORCH_CHECK(!c10::Dispatcher::singleton().findSchema(signature.schema.operator_name()),
                  definition.title, " is already defined in this process");
      // TorchScript merges equal calls, even of a random op, unless it is told to assume the
      // worst. It cannot be told that of a schema with alias marks.
      c10::FunctionSchema defined = signature.schema;
      defined.setAliasAnalysis(defined.hasAnyAliasInfo() ? c10::AliasAnalysisKind::FROM_SCHEMA
                                                         : c10::AliasAnalysisKind::CONSERVATIVE);
      const std::vector<at::Tag> tags(definition.is_random, at::Tag::nondeterministic_seeded);
      library_->def(std::move(defined), tags);
      if (definition.is_random && signature.views && !signature.mutated) {
        implement(entry, Key::Tracer, [title = definition.title](Handle, Keys, Stack&) {
          TORCH_CHECK_NOT_IMPLEMENTED(false, "torch.jit.trace would merge calls of ", title,
                                      ", which returns a random view; use torch.export");
        });
      }
    }
    return entry;
  }

  void add(const Operator& definition) {
    const bool reads_needs = definition.reads_needs;
    const auto own = [&](const char* schema) { return reads_needs ? with_needs(schema) : schema; };
    Entry& entry = declare(definition, own(definition.schema), definition.kernel);
    add_kernels(entry);
    add_autograd(entry);
    add_autocast(entry);
    if (entry.is_made_of_ops()) {
      add_subclasses(entry);
    }
    if (definition.functional && !has_kernel(entry, Key::Functionalize)) {
      add_functional(entry, own(definition.functional));
    }
    if (definition.batched) {
      add_batched(entry, own(definition.batched));
    }
    if (reads_needs) {
      add_composite(entry, definition.schema, [&entry](Values arguments, Stack& results) {
        results = arguments.vec();
        entry.callee.call_boxed(results);
      });
    }
    if (definition.choice) {
      add_composite(entry, definition.wrapper, definition.choice);
    } else if (definition.wrapper) {
      add_composite(entry, definition.wrapper, [&entry](Values arguments, Stack& results) {
        Stack outputs = arguments.vec();
        entry.callee.call_boxed(outputs);
        for (const size_t position : entry.definition.shown) {
          results.push_back(outputs[position]);
        }
      });
    }
  }

  // This key is set by any subclass or dispatch mode, even where autograd's are not.
  void add_subclasses(const Entry& entry) {
    implement(entry, Key::PythonTLSSnapshot, [&entry](Handle op, Keys keys, Stack& stack) {
      const at::impl::MaybeSetTLSOnEntryGuard snapshot;  // All that this key is for.
      keys = keys & Keys(Keys::FULL_AFTER, Key::PythonTLSSnapshot);
      if (is_for_onnx()) {
        return run(entry, entry.kernel, stack);
      }
      !keys.has_any(c10::autograd_dispatch_keyset) && subclasses::are_among(entry, stack)
          ? subclasses::call(entry, op, keys, stack)
          : op.redispatchBoxed(keys, &stack);
    });
  }

  void add_inlined() {
    const Entry& entry = declare({.title = ""}, inlined_schema, [](auto, auto&) {});
    add_kernels(entry);
    implement(entry, Key::Autograd, [this](Handle op, Keys keys, Stack& stack) {
      notice_.give_if_compiling();
      forbid_derivatives(torch::jit::last(stack, 3));
      const at::AutoDispatchBelowADInplaceOrView below;
      op.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
    });
    implement(entry, Key::FuncTorchBatched, [](Handle op, Keys, Stack& stack) {
      const int64_t level = innermost_layer()->level;
      const c10::impl::ExcludeDispatchKeyGuard below(Key::FuncTorchBatched);
      change_tensors(top(stack, 3), {0, 1}, [&](const at::Tensor& tensor) {
        return std::get<0>(functorch::unwrapTensorAtLevel(tensor, level));
      });
      op.callBoxed(stack);
    });
  }

  void add_kernel(const Entry& entry, Key key, Function kernel) {
    implement(entry, key, [&entry, kernel](Handle, Keys, Stack& stack) {
      const at::AutoDispatchBelowADInplaceOrView below;
      run(entry, kernel, stack);
    });
  }

  // Python cannot safely be called while a library loads. So the rules for fakes wait for the
  // first call that is on its way to Python, at the one key that no such call skips.
  void add_lookout(const Entry& entry) {
    faked_ += c10::str("'", entry.signature.schema.operator_name(), "',");
    implement(entry, Key::Python, [this](Handle op, Keys, Stack& stack) { meet_python(op, stack); });
  }

  void meet_python(Handle op, Stack& stack) {
    python::run(c10::str(compiler_module, "add_fake_rules({", faked_, "})"));
    std::call_once(has_met_python_, [this] { lookouts_.reset(); });
    op.callBoxedForDispatchKey(Key::Python, stack);
  }

  void add_kernels(const Entry& entry) {
    const Operator& definition = entry.definition;
    if (entry.kernel || definition.is_opaque) {
      add_lookout(entry);
    }
    const bool has_numbers = definition.fake && number_outputs(entry.signature);
    const Function checked = [&entry](Values arguments, Stack& results) {
      entry.kernel(arguments, results);
      check_numbers(entry, arguments, results);
    };
    if (entry.kernel) {
      add_kernel(entry, Key::CompositeExplicitAutograd, has_numbers ? checked : entry.kernel);
    } else if (definition.contiguous || definition.dtypes) {
      // This runs before the user's kernel even in inference mode, which skips autograd's.
      implement(entry, Key::BackendSelect, [&entry](Handle op, Keys keys, Stack& stack) {
        check_schema(entry, op);
        check_dtypes(entry, entry.signature.arguments_on(stack));
        make_contiguous(entry, top(stack, entry.signature.num_arguments));
        op.redispatchBoxed(keys & Keys(Keys::FULL_AFTER, Key::BackendSelect), &stack);
      });
    }
    if (definition.is_opaque) {
      const Function refuse = [title = definition.title](Values, Stack&) {
        // Tracing would swallow a NotImplementedError, and this message with it.
        TORCH_CHECK(false, title, " has no `fake`, which tracing and meta tensors need");
      };
      const Function fake = [&entry, has_numbers](Values arguments, Stack& results) {
        const auto is_fake = [](const at::Tensor& item) { return item.key_set().has(Key::Python); };
        const Positions tensors = entry.signature.tensors;
        if (has_numbers && (!tensors || any_tensor(arguments, tensors, is_fake))) {
          entry.is_traced = true;
        }
        entry.definition.fake(arguments, results);
      };
      add_kernel(entry, Key::Meta, definition.fake ? fake : refuse);
      if (needs_own_loop(entry.signature)) {
        implement(entry, Key::FuncTorchBatched,
                  [&entry](Handle, Keys, Stack& stack) { looping_rule(entry, stack); });
      }
      // A lazy zero says it is contiguous, and PyTorch would then hand over an expanded one.
      implement(entry, Key::ZeroTensor, [&entry](Handle op, Keys, Stack& stack) {
        const Signature& signature = entry.signature;
        change_tensors(top(stack, signature.num_arguments), signature.tensors,
                       [](const at::Tensor& tensor) {
                         return tensor._is_zerotensor()
                                    ? formulas::or_zeros(absent_tensor, formulas::metadata(tensor))
                                    : tensor;
                       });
        op.callBoxed(stack);
      });
    }
    if ((entry.signature.mutated || entry.signature.views) &&
        !has_kernel(entry, Key::ADInplaceOrView)) {
      implement(entry, Key::ADInplaceOrView, [&entry](Handle op, Keys keys, Stack& stack) {
        check_schema(entry, op);
        record_aliasing(entry, op, keys, stack);
      });
    }
  }

  void add_autograd(const Entry& entry) {
    std::map<Key, const Derivatives*> chosen;
    for (const Derivatives& derivatives : entry.definition.derivatives) {
      if (derivatives.dispatch_key) {
        chosen[c10::parseDispatchKey(derivatives.dispatch_key)] = &derivatives;
      } else if (entry.kernel) {
        chosen.emplace(Key::Autograd, &derivatives);
      } else {
        // A composite kernel of the user's would win over the alias key `Autograd`.
        for (const Key key : c10::getRuntimeDispatchKeySet(Key::Autograd)) {
          chosen.emplace(key, &derivatives);
        }
      }
    }
    for (const auto& [key, derivatives] : chosen) {
      implement(entry, key,
                [&entry, derivatives = derivatives, probe = probe_](Handle op, Keys keys,
                                                                    Stack& stack) {
                  probe ? self_check::require(*probe) : void();
                  const auto call = [&] { AutogradCall(entry, *derivatives, stack)(op, keys); };
                  if (!entry.definition.reused && !entry.definition.lent) {
                    return call();
                  }
                  memory::call_forward(entry.definition, entry.signature,
                                       entry.signature.num_arguments, stack, /*hides=*/false, call);
                });
    }
  }

  void add_autocast(const Entry& entry) {
    for (const auto& [key, device] : autocast_devices) {
      if (entry.definition.autocast) {
        implement(entry, key, [&entry, device = device](Handle op, Keys, Stack& stack) {
          call_with_casts(entry, device, op, stack);
        });
      } else if (entry.is_formula()) {
        implement(entry, key, [&entry, key = key](Handle op, Keys keys, Stack& stack) {
          // As in `AutogradCall::call_below`, which inference mode skips.
          if (c10::InferenceMode::is_enabled() && !is_transforming()) {
            return run_inlined(entry, stack);
          }
          op.redispatchBoxed(keys & Keys(Keys::FULL_AFTER, key), &stack);
        });
      }
    }
  }

  // An op that only calls `entry`.
  void add_composite(const Entry& entry, const char* schema, Function call) {
    const Operator definition{.title = entry.definition.title,
                              .is_random = entry.definition.is_random};
    const Entry& composite = declare(definition, schema, std::move(call));
    for (const Key key : {Key::CompositeImplicitAutograd, Key::FuncTorchBatchedDecomposition,
                          Key::FuncTorchVmapMode}) {
      implement(composite, key, [&entry, &composite](Handle, Keys, Stack& stack) {
        std::optional<c10::impl::ForceDispatchKeyGuard> watched;
        if (is_for_onnx()) {  // A mode expands this op with the key of `add_subclasses` shut off.
          auto keys = c10::impl::tls_local_dispatch_key_set();
          keys.excluded_ = keys.excluded_.remove(Key::PythonTLSSnapshot);
          watched.emplace(keys);
        }
        memory::call_forward(entry.definition, entry.signature, composite.signature.num_arguments,
                             stack, /*hides=*/true,
                             [&] { run(composite, composite.kernel, stack); });
      });
    }
  }

  void add_batched(const Entry& entry, const std::string& schema) {
    Operator definition = entry.definition;
    definition.may_alias = true;
    definition.contiguous = {};  // It holds for a sample.
    definition.reused = {};      // Every sample may read the same tensor.
    definition.lent = nullptr;
    Entry& batched = declare(
        definition, schema,
        [&entry](Values arguments, Stack& results) { run_batched(entry, arguments, results); });
    batched.sample = &entry;
    add_kernels(batched);
    add_autograd(batched);
    add_autocast(batched);
    for (const Entry* owner : {&entry, &std::as_const(batched)}) {
      const auto rule = [owner, &batched](Handle, Keys, Stack& stack) {
        batching_rule(*owner, batched, stack);
      };
      implement(*owner, Key::FuncTorchBatched, rule);
      if (definition.is_random) {  // It must see a vmap even if no argument is batched.
        implement(*owner, Key::FuncTorchVmapMode, rule);
      }
    }
  }

  void add_functional(Entry& entry, const std::string& schema) {
    const Signature& signature = entry.signature;
    const Operator definition{.title = entry.definition.title,
                              .is_random = entry.definition.is_random};
    const Entry& twin = declare(definition, schema, std::bind_front(run_on_copies, std::cref(entry)));
    add_kernels(twin);
    implement(twin, Key::Autograd, [&twin](Handle op, Keys keys, Stack& stack) {
      if (any_tensor(twin.signature.arguments_on(stack), twin.signature.tensors, is_followed)) {
        return run(twin, twin.kernel, stack);  // The op itself makes the node.
      }
      const at::AutoDispatchBelowADInplaceOrView below;
      op.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
    });
    const auto call = [&signature, &twin](Stack& stack) { call_twin(signature, twin, stack); };
    implement(entry, Key::Functionalize, [call](Handle, Keys, Stack& stack) { call(stack); });
    if (signature.written && signature.written.size() < signature.schema.returns().size()) {
      entry.call_functionally = call;
    }
  }

  const std::string name_, inlined_name_ = name_ + "::_derivgen_inlined";
  const Callee* const probe_;
  const Callee inlined_{inlined_name_.c_str(), "", name_.c_str()};
  CompilerNotice notice_{name_};
  std::list<Entry> entries_;
  std::optional<torch::Library> library_, lookouts_;
  std::string faked_;
  std::once_flag has_met_python_;
};

bool register_library(const char* name, std::initializer_list<const Operators*> groups) {
  // Between releases, torch's C++ changes under the same symbols. So this C function, which is
  // of its stable ABI, is the only one that may be called before the releases are known to match.
  const uint64_t version = aoti_torch_abi_version();
  const auto part = [&](int shift) { return static_cast<int>(version >> shift & 0xff); };
  if (part(56) != TORCH_VERSION_MAJOR || part(48) != TORCH_VERSION_MINOR) {
    std::fprintf(stderr,
                 "derivgen: the C++ library for `%s` registers nothing: it was built for torch %s, "
                 "and this is torch %d.%d.%d; build it again\n",
                 name, TORCH_VERSION, part(56), part(48), part(40));
    return false;
  }
  // These are never destroyed, since a node may outlive this library's statics.
  const Callee* probe = nullptr;
  if (self_check::is_needed()) {
    const std::string own = c10::str("_derivgen_check_", name, "_", &absent_tensor);
    const Operator* const definition = &self_check::definition;
    const Operators group{definition, ""};
    new Registry(own.c_str(), {&group}, nullptr);
    probe = new Callee{(new std::string(own + "::probe"))->c_str(), "", name};
  }
  return new Registry(name, groups, probe);
}

const c10::OperatorHandle& find_operator(const char* name, const char* overload) {
  return Callee{name, overload, "this program"}.find();
}

}  // namespace DERIVGEN_NAMESPACE::runtime
