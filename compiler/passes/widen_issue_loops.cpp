// Has a whole warp go round the loops in which its elected lane waits and issues.
//
// Blackwell's TMA and MMA instructions take their operands from uniform registers, which a warp's
// lanes share. While one lane spins on a barrier the others may run, so ptxas keeps nothing there
// across its wait, and fetches every operand afresh. With the warp together it keeps them all, and
// drops the guards too.
//
// Before: warps are reconverged.
// After:  the other lanes have followed the elected one's waits and arithmetic, and nothing else.
//         Their variables are as they were.
//
//   if elected:                    own = stage; stage = warp_uniform(stage)
//       for k in range(n):         for k in range(n):
//           wait(stage)       =>       wait(stage)
//           mma(stage)                 if elect_sync(): mma(stage)
//           stage += 1                 stage += 1
//                                  if not elected: stage = own
#include <algorithm>
#include <unordered_map>

#include "compiler/analysis/lanes.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/ptx_template.h"

namespace ww::compiler {
namespace {

std::string_view instruction_of(const Stmt& stmt) {
  return stmt.as<Call>() ? stmt.as<Call>()->instruction->name : "";
}

bool is_election(const Stmt& stmt) { return instruction_of(stmt) == "ptx.elect_sync"; }
bool is_wait(const Stmt& stmt) { return instruction_of(stmt) == "ptx.mbarrier.try_wait"; }

bool is_note(const Stmt& stmt) { return instruction_of(stmt) == kNoteIndex; }

// Whether other threads could tell that `stmt` itself ran.
bool has_effect(const Stmt& stmt) {
  if (const auto* store = stmt.as<Store>()) return store->buffer->space != Space::local;
  const auto* call = stmt.as<Call>();
  if (call == nullptr) return stmt.as<Assert>() != nullptr;
  if (is_note(stmt)) return false;
  if (is_wait(stmt) || instruction_of(stmt).find(".fence.") != std::string_view::npos) return false;
  return !call->result || !expand_template(*call).is_pure;
}

// Whether any lane may run `stmt` itself, or else skip it and be none the wiser.
bool can_be_followed(const Stmt& stmt) {
  if (has_effect(stmt)) return !bound_variable(stmt);
  const auto* store = stmt.as<Store>();
  bool only_scalars = store == nullptr || store->buffer->is_scalar;
  for_each_expr(stmt, [&](const Expr& expr) {
    walk(expr, [&](const Expr& node) {
      if (const auto* read = node.as<Load>()) only_scalars &= read->buffer->is_scalar;
    });
  });
  return only_scalars;
}

// Whether `body` waits in a loop, and lanes that start it alike would stay together to its end.
bool is_issue_loop(const Block& body) {
  const auto loops_and_waits = [](const Stmt& stmt) {
    return (stmt.as<For>() || stmt.as<While>()) && has_any({stmt}, is_wait);
  };
  constexpr std::array kJumps{Jump::break_loop, Jump::continue_loop, Jump::exit_thread};
  if (!has_any(body, loops_and_waits) || has_any(body, std::not_fn(can_be_followed)) ||
      std::ranges::any_of(kJumps, [&](Jump jump) { return jumps_out(body, jump); })) {
    return false;
  }
  const Variance variance(body);
  return !has_any(body, [&](const Stmt& stmt) {
    return (is_wait(stmt) || is_note(stmt) || !blocks_of(stmt).empty()) && variance.diverges(stmt);
  });
}

// What a block takes from outside, and which may differ between lanes or which it changes.
struct Inputs {
  Exprs variables;
  std::vector<Buffer> scalars;
};

// Nothing, if one of them cannot be sent to the other lanes.
std::optional<Inputs> inputs_of(const Block& body, const Variance& variance) {
  const auto is_word = [](Type type) {
    return type.is_bool() || (type.is_integer() && type.bits() <= 32);
  };
  Inputs inputs;
  bool can_send = true;
  std::unordered_set<const void*> seen;
  const auto note_variable = [&](const Expr& variable) {
    // ptxas would work out a tensor map's address again at each use.
    const bool is_map = variable.type() == Type::pointer(Space::tensor_map);
    if (!seen.insert(variable.get()).second || !(is_map || variance.varies(variable))) return;
    can_send &= is_map || is_word(variable.type());
    inputs.variables.push_back(variable);
  };
  const auto note_buffer = [&](const Buffer& buffer) {
    if (!seen.insert(buffer.get()).second) return;
    can_send &= !variance.varies(address(buffer));
    // One that `body` changes varies for that reason.
    if (!buffer->is_scalar || !variance.varies(load(buffer, {integer(0)}))) return;
    can_send &= is_word(buffer->element);
    inputs.scalars.push_back(buffer);
  };
  walk(body, [&](const Stmt& stmt) {
    for_each_use(stmt, note_variable, note_buffer);
    seen.insert({bound_variable(stmt).get(), bound_buffer(stmt).get()});
  });
  return can_send ? std::optional(inputs) : std::nullopt;
}

// `block`, with its effects left to the `elected` lane.
Block guarded(const Block& block, const Expr& elected) {
  const auto is_arrival = [](const Stmt& stmt) {
    return instruction_of(stmt).starts_with("ptx.mbarrier.");
  };
  Builder code;
  for (auto first = block.begin(); first != block.end();) {
    const Stmt& stmt = *first;
    if (!has_effect(stmt)) {
      code.emit_all(
          {map_blocks(stmt, [&](const Block& inner) { return guarded(inner, elected); })});
      ++first;
      continue;
    }
    // An election waits for the other lanes, so none can lag and miss a phase. ptxas drops it, with
    // its guard, around uniform instructions. An arrival is not one, and keeps to the first result.
    code.location = stmt->location;
    const Expr again = code.call("ptx.elect_sync");
    const auto last = std::find_if(first, block.end(), [&](const Stmt& next) {
      return !has_effect(next) || is_arrival(next) != is_arrival(stmt);
    });
    code.branch(is_arrival(stmt) ? elected : again, {first, last});
    first = last;
  }
  return code.close();
}

Block with_variables_replaced(const Block& block,
                              const std::unordered_map<const ExprNode*, Expr>& replacements) {
  const auto replaced = [&](const Expr& node) {
    const auto found = replacements.find(node.get());
    return found != replacements.end() ? found->second : node;
  };
  return rewrite(block, [&](const Stmt& stmt, Block& out) {
    out.push_back(map_exprs(stmt, [&](const Expr& expr) { return rewrite(expr, replaced); }));
  });
}

Block widened(const Block& body, const Expr& elected, const Inputs& inputs,
              const Location& location) {
  Builder code;
  code.location = location;
  const auto uniform = [&](const Expr& value, const std::string& name) {
    if (value.type().is_pointer()) return code.call("cuda.warp_uniform", {{value}}, name);
    return cast(value.type(), code.call("cuda.warp_uniform", {{cast(kInt32, value)}}, name));
  };
  std::unordered_map<const ExprNode*, Expr> sent;
  for (const Expr& variable : inputs.variables) {
    sent[variable.get()] = uniform(variable, variable.as<Variable>()->name);
  }
  Block restore;
  for (const Buffer& scalar : inputs.scalars) {
    const Expr own = code.let("own", load(scalar, {integer(0)}));
    code.store(scalar, {integer(0)}, uniform(own, scalar->name));
    restore.emplace_back(Store{scalar, {integer(0)}, own}, location);
  }
  code.emit_all(guarded(with_variables_replaced(body, sent), elected));
  if (!restore.empty()) code.branch(apply(Op::logical_not, {elected}), restore);
  return code.close();
}

class Widener {
 public:
  explicit Widener(const Block& body) : variance_(body) {}

  // `others_idle` says that after the block, lanes do nothing before they next meet. The elected
  // one could otherwise be waiting for what they do there.
  Block widen(const Block& block, bool others_idle) const {
    Block out;
    for (size_t i = block.size(); i-- > 0;) {
      const Stmt& stmt = block[i];
      if (const auto both = i > 0 && others_idle ? widen(block[i - 1], stmt) : std::nullopt) {
        out.insert(out.end(), both->rbegin(), both->rend());
        --i;
        continue;
      }
      out.push_back(map_blocks(
          stmt, [&](const Block& inner) { return widen(inner, others_idle && stmt.as<If>()); }));
      const bool is_idle = blocks_of(stmt).empty() && !stmt.as<Jump>() && !has_effect(stmt);
      others_idle = converges(stmt) || (others_idle && is_idle);
    }
    std::ranges::reverse(out);
    return out;
  }

 private:
  // What replaces two statements, if `before` holds the election that `branch` tests.
  std::optional<Block> widen(const Stmt& before, const Stmt& stmt) const {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr || !branch->otherwise.empty()) return std::nullopt;
    if (!is_election(before)) return widen_short_circuit(before, stmt);
    const Expr elected = bound_variable(before);
    Block body = branch->then;
    if (const auto* both = match(branch->condition, Op::logical_and);
        both && both->operands[0].same_as(elected)) {
      body = {Stmt(If{both->operands[1], body, {}}, stmt->location)};
    } else if (!branch->condition.same_as(elected)) {
      return std::nullopt;
    }
    const auto inputs = is_issue_loop(body) ? inputs_of(body, variance_) : std::nullopt;
    if (!inputs) return std::nullopt;
    Block out{before};
    append(out, widened(body, elected, *inputs, stmt->location));
    return out;
  }

  // `if a and T.ptx.elect_sync(): body` has become
  //
  //   if a: elected = elect_sync(); chosen = elected
  //   else: chosen = False
  //   if chosen: body
  std::optional<Block> widen_short_circuit(const Stmt& before, const Stmt& stmt) const {
    const auto* outer = before.as<If>();
    const auto* chosen = stmt.as<If>()->condition.as<Load>();
    if (!outer || !chosen || outer->then.size() < 2 || outer->otherwise.size() != 1) {
      return std::nullopt;
    }
    const auto value_of = [&](const Stmt& each) {
      const auto* store = each.as<Store>();
      return store && store->buffer == chosen->buffer && store->buffer->is_scalar ? store->value
                                                                                  : Expr();
    };
    Block then = outer->then;
    const Stmt election = then[then.size() - 2];
    const Expr elected = value_of(then.back());
    const Expr otherwise = value_of(outer->otherwise[0]);
    if (!is_election(election) || !elected || !otherwise || otherwise.constant() != 0) {
      return std::nullopt;
    }
    const auto both = widen(election, Stmt(If{elected, stmt.as<If>()->then, {}}, stmt->location));
    if (!both) return std::nullopt;
    then.insert(then.end(), both->begin() + 1, both->end());
    return Block{Stmt(If{outer->condition, then, outer->otherwise}, before->location)};
  }

  Variance variance_;
};

}  // namespace

void widen_issue_loops(Kernel& kernel, const Target& target) {
  if (!target.has(Feature::tcgen05) || !has_any(kernel.body, is_election)) return;
  kernel.body = Widener(kernel.body).widen(kernel.body, true);
}

}  // namespace ww::compiler
