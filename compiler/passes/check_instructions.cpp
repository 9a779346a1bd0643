// Checks the kernel against its target, after putting in the stand-ins for what that lacks.
//
// Before: only plain instructions remain, and everything that can be a constant is one.
// After:  LLVM and ptxas will take it. LLVM aborts on what a target lacks, so this must come first.
#include <unordered_set>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/target/stand_ins.h"

namespace ww::compiler {
namespace {

// Each CTA is then a cluster of its own.
Expr without_clusters(const Expr& node) {
  const auto* which = node.as<Special>();
  if (which == nullptr) return node;
  switch (*which) {
    case Special::cluster_x: return special(Special::cta_x);
    case Special::cluster_y: return special(Special::cta_y);
    case Special::cluster_z: return special(Special::cta_z);
    case Special::cta_in_cluster_x:
    case Special::cta_in_cluster_y:
    case Special::cta_in_cluster_z:
    case Special::cluster_rank: return constant(node.type(), 0);
    default: return node;
  }
}

Block with_stand_ins(const Block& block, const Target& target) {
  return rewrite(block, [&](Stmt stmt, Block& out) {
    if (!target.has(Feature::clusters))
      stmt = map_exprs(stmt, [](const Expr& expr) { return rewrite(expr, without_clusters); });
    const auto* call = stmt.as<Call>();
    const Instruction* row = call != nullptr ? stand_in_for(*call->instruction, target) : nullptr;
    if (row == nullptr) return out.push_back(stmt);
    Call replaced = *call;
    replaced.instruction = row;
    if (!row->ptx.empty()) out.emplace_back(std::move(replaced), stmt->location);
  });
}

class Checker {
 public:
  Checker(Kernel& kernel, const Target& target) : kernel_(kernel), target_(target) {}

  void check(const Stmt& stmt, const Analyzer& known) {
    if (const auto* call = stmt.as<Call>()) check(*call);
    if (const auto* store = stmt.as<Store>()) {
      check_access(store->buffer, store->indices[0], store->value.type(), stmt, known);
    }
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) { check(node, stmt, known); });
    });
  }

 private:
  void check(const Call& call) {
    const Instruction& row = *call.instruction;
    const std::string callee = fmt::format("T.{}", row.name);
    require(target_, row.needs, callee);
    if (row.also_needs != nullptr) {
      require(target_, row.also_needs(call), fmt::format("{} of these operands", callee));
    }
    check_constants(callee, row.operands, call.arguments);
    if (row.check != nullptr) row.check(call);

    const auto* group = argument<std::string>(call, "cta_group");
    if (group != nullptr && *group == "2") {
      require(target_, Feature::tcgen05, "cta_group=2");
      if (kernel_.cluster_size() % 2 != 0) {
        throw error("cta_group=2 pairs the CTAs of a cluster, but this cluster has {}",
                    kernel_.cluster_size())
            .with_fix("declare T.cta_id_in_cluster([2])");
      }
    }
    if (group == nullptr || row.needs != Feature::tcgen05) return;
    if (!cta_group_.empty() && cta_group_ != *group) {
      throw error("this has cta_group={}, but an earlier tcgen05 instruction has {}", *group,
                  cta_group_)
          .with_fix("give every tcgen05 instruction of a kernel the same cta_group");
    }
    cta_group_ = *group;
  }

  void check(const Expr& node, const Stmt& stmt, const Analyzer& known) {
    if (const auto* read = node.as<Load>()) {
      check_access(read->buffer, read->indices[0], node.type(), stmt, known);
    }
    if (match(node, Op::cast) != nullptr && node.type().dtype == DType::float8_e8m0fnu) {
      throw error("the hardware cannot round to the nearest float8_e8m0fnu")
          .with_fix("work out the exponent as a uint8, and T.reinterpret it");
    }
    if (node.type() == Type::pointer(Space::cluster)) {
      require(target_, Feature::clusters, "a peer's shared memory");
    }
  }

  void check_access(const Buffer& buffer, const Expr& index, Type type, const Stmt& stmt,
                    const Analyzer& known) {
    const auto element = index.constant();
    if (buffer->space != Space::local) {
      const int needed = std::min(type.bytes(), 16);
      if (element && known.storage(buffer).alignment >= needed &&
          *element * buffer->element.bits() / 8 % needed != 0) {
        throw error("a {} at element {} of {} is not aligned to {} bytes", to_string(type),
                    *element, buffer->name, needed);
      }
      return;
    }
    if (element && *element * buffer->element.bits() + type.bits() >
                       *buffer->storage_elements() * buffer->element.bits()) {
      throw error("a {} at element {} runs past the end of {}", to_string(type), *element,
                  buffer->name);
    }
    const Buffer root = known.storage(buffer).root;
    if (!element && root != nullptr && spilled_.insert(root).second) {
      kernel_.warnings.push_back(
          {fmt::format("{} is indexed at run time, so it may fall into local memory", buffer->name),
           "index it with constants, in a T.unroll loop", stmt->location});
    }
  }

  Kernel& kernel_;
  const Target& target_;
  std::string cta_group_;
  std::unordered_set<Buffer> spilled_;
};

}  // namespace

void check_instructions(Kernel& kernel, const Target& target) {
  if (kernel.cluster_size() > 1) require(target, Feature::clusters, "a cluster");
  if (kernel.cluster_size() > target.cluster_ctas) {
    throw error("a cluster has at most {} CTAs on {}, not {}", target.cluster_ctas, target.name,
                kernel.cluster_size());
  }
  if (kernel.block[2] > 64) {
    throw error("a CTA has at most 64 threads along z, not {}", kernel.block[2]);
  }
  kernel.body = with_stand_ins(kernel.body, target);
  Checker checker(kernel, target);
  Context::walk(kernel,
                [&](const Stmt& stmt, const Analyzer& known) { checker.check(stmt, known); });
}

}  // namespace ww::compiler
