// Numbers the named barriers that the kernel asks for, avoiding those that it names itself.
//
// Before: tile operations are lowered, and roles are not.
// After:  no alloc_barrier remains, and every warpgroup_sync has an id.
//
//   T.ptx.bar.sync(1, 64)                     T.ptx.bar.sync(1, 64)
//   b: T.let = T.cuda.alloc_barrier(2)   =>   b: T.let = 2
//   T.cuda.warpgroup_sync()                   T.cuda.warpgroup_sync(warpgroup + 4)
//
// A run-time number takes all the barriers in its range. If that leaves too few, the kernel traps
// where the number turns out to be an allocated one.
#include <algorithm>
#include <bitset>
#include <regex>
#include <unordered_map>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

using Barriers = std::bitset<kNamedBarriers>;

struct Request {
  int count = 0;
  Location location;
  int first = 0;
};

bool is_allocation(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->name == kAllocBarrier;
}

bool lacks_id(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  return call != nullptr && call->instruction->name == "cuda.warpgroup_sync" &&
         argument<Expr>(*call, "id") == nullptr;
}

// The barriers that a statement names. Null stands for one that inline PTX works out by itself.
Exprs ids_in(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  if (call == nullptr) return {};
  if (const Expr* id = argument<Expr>(*call, "id")) return {*id};
  const auto* text = argument<std::string>(*call, "template");
  if (text == nullptr || text->find("bar") == std::string::npos) return {};
  static const std::regex kBarrier(
      R"(\bbar(?:rier)?(?:\.cta)?\.(?:(?:sync|arrive)[.\w]{0,16}\s|red[^,;]{0,64},)\s{0,16})"
      R"((?:(%?)(0x[\da-f]{1,2}|\d{1,4})\b)?)",
      std::regex::icase);
  Exprs operands = *argument<Exprs>(*call, "args");
  if (call->result) operands.insert(operands.begin(), Expr());
  Exprs ids;
  for (std::sregex_iterator use(text->begin(), text->end(), kBarrier), end; use != end; ++use) {
    const bool is_operand = use->length(1) != 0;
    const int64_t number = use->length(2) != 0 ? std::strtol(use->str(2).c_str(), nullptr, 0) : -1;
    Expr id = number < 0 || is_operand ? Expr() : integer(number);
    if (is_operand && number < std::ssize(operands)) id = operands[number];
    ids.push_back(id && id.type().is_integer() ? id : Expr());
  }
  return ids;
}

// Printing it takes a call, around which ptxas would serialise wgmma.
std::string clash_message(const Kernel& kernel) {
  const bool has_wgmma = has_any(kernel.body, [](const Stmt& stmt) {
    return stmt.as<Call>() && stmt.as<Call>()->instruction->starts == AsyncUnit::wgmma;
  });
  return has_wgmma ? "" : "this named barrier has been allocated for another use";
}

Expr warpgroup() { return special(Special::warp_rank) / kWarpgroupWarps; }

class Allocator {
 public:
  explicit Allocator(const Kernel& kernel) : kernel_(kernel), requests_(1) {
    while (trace()) {
    }
    Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) { survey(stmt, known); });
    if (place(constants_ | ranges_, 1) == nullptr) return;
    // Far from the low numbers that kernels tend to choose.
    const int middle = kNamedBarriers / 2 + static_cast<int>(warpgroups_.least);
    if (const Request* unmet = place(constants_, middle)) {
      throw error("this needs {} more of a CTA's {} named barriers, and no such run is free",
                  unmet->count, kNamedBarriers)
          .with_fix("allocate a barrier once, and pass it to all that use it")
          .at(unmet->location);
    }
  }

  Block numbered() const {
    return without_aliases(Context::rewrite(kernel_, [&](const Stmt& stmt, Context& context) {
      for (const Expr& id : ids_in(stmt)) {
        if (!id || origin_of(id) || (possible(id, context.known()) & allocated_).none()) continue;
        const Expr taken = constant(kUInt32, static_cast<int64_t>(allocated_.to_ulong())) >> id & 1;
        context.emit(Stmt(Assert{taken < 1, clash_message(kernel_)}, stmt->location));
      }
      if (is_allocation(stmt)) {
        const Expr& name = stmt.as<Call>()->result;
        context.emit(Stmt(Let{name, integer(requests_[*origin_of(name)].first)}, stmt->location));
      } else if (lacks_id(stmt)) {
        const Expr id = warpgroup() + (requests_[0].first - static_cast<int>(warpgroups_.least));
        context.emit(Stmt(make_call("cuda.warpgroup_sync", {{id}}), stmt->location));
      } else {
        context.emit(stmt);
      }
    }));
  }

 private:
  // Follows each allocation into the names and variables that are computed from it, and says
  // whether it found any more.
  bool trace() {
    const size_t before = origins_.size();
    walk(kernel_.body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      const void* name =
          store ? static_cast<const void*>(store->buffer.get()) : bound_variable(stmt).get();
      if (name == nullptr || origins_.contains(name)) return;
      if (is_allocation(stmt)) return request(stmt);
      if (origins_.empty()) return;
      for_each_expr(stmt, [&](const Expr& expr) {
        if (const auto origin = origin_of(expr)) origins_[name] = *origin;
      });
    });
    return origins_.size() > before;
  }

  void request(const Stmt& stmt) {
    const Call& call = *stmt.as<Call>();
    located(stmt->location, [&] {
      check_constants(fmt::format("T.{}", kAllocBarrier), call.instruction->operands,
                      call.arguments);
    });
    origins_[call.result.get()] = requests_.size();
    requests_.push_back(
        {static_cast<int>(*argument<Expr>(call, "count")->constant()), stmt->location});
  }

  std::optional<size_t> origin_of(const Expr& expr) const {
    std::optional<size_t> origin;
    walk(expr, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      const auto found =
          origins_.find(read ? static_cast<const void*>(read->buffer.get()) : node.get());
      if (found != origins_.end()) origin = found->second;
    });
    return origin;
  }

  static Barriers possible(const Expr& id, const Analyzer& known) {
    const Facts facts = id ? known.facts(id) : Facts::any(kInt32);
    Barriers barriers;
    for (int i = 0; i < kNamedBarriers; ++i) {
      barriers[i] = facts.least <= i && i <= facts.most && (i & ~facts.ones) == 0;
    }
    return barriers;
  }

  void survey(const Stmt& stmt, const Analyzer& known) {
    if (lacks_id(stmt)) {
      const Facts here = known.facts(warpgroup());
      warpgroups_ = requests_[0].count == 0 ? here : warpgroups_.either(here);
      requests_[0] = {static_cast<int>(warpgroups_.most - warpgroups_.least + 1), stmt->location};
    }
    for (const Expr& id : ids_in(stmt)) {
      if (id && origin_of(id)) continue;
      const Barriers barriers = possible(id, known);
      (barriers.count() == 1 ? constants_ : ranges_) |= barriers;
    }
  }

  // Gives each request the first free run from `start` on, going round. Returns one that has none.
  const Request* place(Barriers taken, int start) {
    allocated_.reset();
    for (Request& request : requests_) {
      const auto run_at = [&](int first) { return Barriers((1U << request.count) - 1) << first; };
      const auto is_free = [&](int first) {
        return first + request.count <= kNamedBarriers &&
               (run_at(first) & (taken | allocated_)).none();
      };
      int tried = 0;
      while (tried < kNamedBarriers && !is_free((start + tried) % kNamedBarriers)) ++tried;
      if (tried == kNamedBarriers) return &request;
      request.first = (start + tried) % kNamedBarriers;
      allocated_ |= run_at(request.first);
    }
    return nullptr;
  }

  const Kernel& kernel_;
  std::vector<Request> requests_;  // the first is for the warpgroups' own
  std::unordered_map<const void*, size_t> origins_;
  Facts warpgroups_;
  Barriers constants_ = 1;  // barrier 0 is the whole CTA's
  Barriers ranges_;
  Barriers allocated_;
};

}  // namespace

void allocate_barriers(Kernel& kernel, const Target& /*target*/) {
  const auto asks = [](const Stmt& stmt) { return is_allocation(stmt) || lacks_id(stmt); };
  if (has_any(kernel.body, asks)) kernel.body = Allocator(kernel).numbered();
}

}  // namespace ww::compiler
