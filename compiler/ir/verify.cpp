#include "compiler/ir/verify.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "runtime/artifact/tensor_map.h"

namespace ww::compiler {
namespace {

class ScopeChecker {
 public:
  void bind(const void* name) {
    ++bindings_[name];
    trail_.push_back(name);
  }

  void check(const Block& block, bool in_loop, bool in_unrolled) {
    for (const Stmt& stmt : block) {
      located(stmt->location, [&] { check(stmt, in_loop, in_unrolled); });
    }
  }

 private:
  void check(const Stmt& stmt, bool in_loop, bool in_unrolled) {
    for_each_use(
        stmt, [&](const Expr& used) { require(used.get(), used.as<Variable>()->name); },
        [&](const Buffer& used) { require(used.get(), used->name); });
    if (const auto* jump = stmt.as<Jump>(); jump && *jump != Jump::exit_thread) {
      if (!in_loop) throw error("this is outside any loop");
      if (in_unrolled) {
        throw error("an unrolled loop cannot be left early")
            .with_fix("guard the rest of its body with `if`, or loop with range");
      }
    }
    const auto* loop = stmt.as<For>();
    if (loop != nullptr || stmt.as<While>()) {
      in_loop = true;
      in_unrolled = loop != nullptr && loop->unroll >= Unroll::expanded;
    }
    for (const Block* inner : blocks_of(stmt)) {
      const size_t mark = trail_.size();
      if (loop != nullptr) bind(loop->variable.get());
      check(*inner, in_loop, in_unrolled);
      for (; trail_.size() > mark; trail_.pop_back()) --bindings_[trail_.back()];
    }
    if (const Expr bound = bound_variable(stmt); bound && loop == nullptr) bind(bound.get());
    if (const Buffer bound = bound_buffer(stmt)) bind(bound.get());
  }

  void require(const void* used, const std::string& name) {
    if (bindings_[used] > 0) return;
    throw error("{} is used outside the branch, loop, role or kernel that made it", name)
        .with_fix("make it before that block starts");
  }

  std::unordered_map<const void*, int> bindings_;
  std::vector<const void*> trail_;
};

void check_scopes(const Kernel& kernel) {
  ScopeChecker checker;
  for (const auto& parameter : kernel.parameters) {
    std::visit([&](const auto& bound) { checker.bind(bound.get()); }, parameter);
  }
  for (const Expr& size : kernel.sizes) checker.bind(size.get());
  for (const TensorMapDecl& map : kernel.tensor_maps) checker.bind(map.variable.get());
  checker.check(kernel.host, false, false);
  checker.check(kernel.body, false, false);
}

void check_roles(const Block& body) {
  const auto is_role = [](const Stmt& stmt) { return stmt.as<Role>() != nullptr; };
  const auto after = std::find_if_not(std::ranges::find_if(body, is_role), body.end(), is_role);
  if (std::any_of(after, body.end(), is_role)) {
    throw error("this stands between two roles, which run side by side")
        .with_fix("move it above the first role, below the last, or into one")
        .at((*after)->location);
  }
}

void require_on_host(const Kernel& kernel, const Expr& expr, std::string_view what) {
  if (const Expr culprit = first_device_value(kernel, expr)) {
    throw error("{} needs {}, which the host cannot work out", what, to_source(culprit))
        .with_fix("use integer sizes and parameters, or values named above T.device_entry()");
  }
}

void check_host_values(const Kernel& kernel) {
  for (const Stmt& stmt : kernel.host) {
    located(stmt->location, [&] {
      for_each_expr(stmt, [&](const Expr& expr) { require_on_host(kernel, expr, "host code"); });
    });
  }
  for (const Expr& extent : kernel.grid) require_on_host(kernel, extent, "the grid");
  for (const TensorMapDecl& map : kernel.tensor_maps) {
    for (const Exprs& values : {map.extents, map.byte_strides, {map.byte_offset}}) {
      for (const Expr& value : values) require_on_host(kernel, value, "a tensor map");
    }
    if (!parameter_number(kernel, map.tensor)) {
      throw error("a tensor map describes a parameter, and {} is not one", map.tensor->name);
    }
  }

  Exprs given;
  for (const auto& parameter : kernel.parameters) {
    if (const auto* tensor = std::get_if<Buffer>(&parameter)) {
      if (*tensor == nullptr) throw error("a parameter is never bound to a buffer");
      given.insert(given.end(), (*tensor)->shape.begin(), (*tensor)->shape.end());
      given.insert(given.end(), (*tensor)->strides.begin(), (*tensor)->strides.end());
    }
  }
  for (const Expr& extent : given) require_on_host(kernel, extent, "a parameter's shape");
  for (const Expr& size : kernel.sizes) {
    if (std::ranges::any_of(given, [&](const Expr& value) { return value.same_as(size); })) {
      continue;
    }
    throw error("the size {} is no tensor's dimension or stride, so nothing sets it",
                to_source(size))
        .with_fix("use it alone in a shape, or pass it as a T.int32 parameter");
  }
}

}  // namespace

std::optional<int> parameter_number(const Kernel& kernel, const Buffer& tensor) {
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    const auto* parameter = std::get_if<Buffer>(&kernel.parameters[i]);
    if (parameter != nullptr && *parameter == tensor) return i;
  }
  return std::nullopt;
}

Expr first_device_value(const Kernel& kernel, const Expr& expr) {
  const auto is_host_variable = [&](const Expr& node) {
    const auto is_node = [&](const Expr& other) { return other.same_as(node); };
    return std::ranges::any_of(kernel.sizes, is_node) ||
           std::ranges::any_of(kernel.host, is_node, bound_variable) ||
           std::ranges::any_of(kernel.parameters, [&](const auto& parameter) {
             return std::holds_alternative<Expr>(parameter) && is_node(std::get<Expr>(parameter));
           });
  };
  Expr culprit;
  walk(expr, [&](const Expr& node) {
    const auto* which = node.as<Special>();
    const bool is_known = node.as<IntConstant>() || node.as<Apply>() ||
                          (which != nullptr && *which == Special::sm_count) ||
                          (node.as<Variable>() && is_host_variable(node));
    const bool is_whole = node.type().is_integer() || node.type().is_bool();
    if (!culprit && !(is_known && is_whole)) culprit = node;
  });
  return culprit;
}

void verify(const Kernel& kernel) {
  check_host_values(kernel);
  check_scopes(kernel);
  check_roles(kernel.body);
}

void verify(const TensorMapDecl& map) {
  const std::string problem =
      problem_with({.dtype = map.dtype,
                    .extents = std::vector<Formula>(map.extents.size()),
                    .byte_strides = std::vector<Formula>(map.byte_strides.size()),
                    .box = map.box,
                    .swizzle_bytes = map.swizzle_bytes,
                    .l2_promotion_bytes = map.l2_promotion_bytes,
                    .padded = map.padded});
  if (!problem.empty()) throw error("this tensor map {}", problem);
}

}  // namespace ww::compiler
