#include "compiler/ir/tile_operation.h"

#include <algorithm>

#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

using namespace operands;
using enum Access;
using Family = TileOperation::Family;
using Compute = Expr (*)(const Exprs&);

Operand dispatch() { return text("dispatch").optional(); }
Operand fill() { return number("fill", {}).optional(); }

TileOperation filling(TileOperation operation) {
  operation.operands.push_back(fill());
  return operation;
}

TileOperation elementwise(std::string_view name, std::string_view doc, Signature sources,
                          Compute compute) {
  sources.insert(sources.begin(), region("dst", writes));
  sources.push_back(dispatch());
  return {name, doc, Family::elementwise, std::move(sources), compute};
}

template <Op kOp>
Expr applied(const Exprs& operands) {
  return apply(kOp, operands);
}

template <Op kOp>
TileOperation binary(std::string_view name, std::string_view doc) {
  return elementwise(name, doc, {region_or_value("a"), region_or_value("b")}, applied<kOp>);
}

// For the operations that T.ptx has under the same name, with a choice of rounding.
TileOperation roundable(TileOperation operation) {
  operation.operands.push_back(rounding_mode().optional());
  return operation;
}

bool is_constant(const Expr& value, double expected) {
  const Apply* lanes = match(value, Op::vector);
  const auto* known = (lanes != nullptr ? lanes->operands[0] : value).as<FloatConstant>();
  return known != nullptr && known->value == expected;
}

template <Op kOp>
TileOperation of_affine(std::string_view name, std::string_view doc) {
  const Signature sources{region("src", reads), region_or_value("bias").or_else(int64_t{0}),
                          region_or_value("scale").or_else(1)};
  return elementwise(name, doc, sources, [](const Exprs& x) {
    const bool is_plain = is_constant(x[1], 0) && is_constant(x[2], 1);
    return apply(kOp, {is_plain ? x[0] : apply(Op::fma, {x[0], x[2], x[1]})});
  });
}

template <Op kOp>
TileOperation reduction(std::string_view name, std::string_view doc) {
  return {name,
          doc,
          Family::reduction,
          {region("dst", updates), region("src", reads), values("axes", kInt32).optional(),
           flag("accum"), flag("thread_reduce").or_else("True"), dispatch()},
          applied<kOp>};
}

Expr one_over(const Expr& x) { return apply(Op::divide, {constant(x.type(), 1), x}); }

std::vector<TileOperation> make_table() {
  const Operand dst = region("dst", writes);
  const Operand src = region("src", reads);
  std::vector<TileOperation> table{
      {"copy",
       "Copies between global memory, shared memory and registers. With `atomic_add`, it adds "
       "each element to the one in memory.",
       Family::copy,
       {dst, src, dispatch(), fill(), flag("atomic_add")}},
      {"copy_async",
       "Starts a copy by TMA or cp.async, to a peer CTA, or to or from tensor memory. With "
       "`gather4`, `src` is one row, and `dst` gets the four that lie so many rows after it. "
       "With `tf32`, TMA rounds float32 to the nearest tf32, which the tensor cores would truncate "
       "to.",
       Family::copy_async,
       {dst, src, dispatch(), pointer("mbar", Space::cluster).optional(), cta_group(), cta_mask(),
        tma_reduction("use_tma_reduce").optional(), eviction_priority("cache_hint").optional(),
        flag("prefetch_tensormap"),
        words("tensormap_l2_promotion", {"0", "64", "128", "256"}).or_else("128"),
        value("remote_cta_id", kUInt32).optional(), fill(), values("gather4", kInt32).optional(),
        flag("tf32")}},
      {"gemm",
       "`C = A @ B.T`, or `C += A @ B.T` if `accum`, and waits for it. float32 operands are exact "
       "unless `tf32`.",
       Family::gemm,
       {region("C", updates), region("A", reads), region("B", reads), flag("transA"),
        flag("transB"), value("accum", kBool).or_else(int64_t{0}), flag("tf32"), dispatch()}},
      {"gemm_async",
       "Starts `C = A @ B.T`, or `C += A @ B.T` if `accum`, on the tensor cores. `SFA` and "
       "`SFB` scale blocks of the rows of `A` and `B`. `idesc` replaces tcgen05's instruction "
       "descriptor.",
       Family::gemm_async,
       {region("C", updates), region("A", reads), region("B", reads),
        region("SFA", reads).optional(), region("SFB", reads).optional(), flag("transA"),
        flag("transB"), value("accum", kBool).or_else(int64_t{0}), dispatch(), cta_group(),
        value("idesc", kUInt32).optional()}},

      filling(elementwise(
          "cast", "`dst = src`, rounded to the nearest float, or toward zero to an integer.", {src},
          [](const Exprs& x) { return x[0]; })),
      elementwise("zero", "`dst = 0`", {}, [](const Exprs&) { return integer(0); }),
      elementwise("fill", "`dst = value`", {region_or_value("value")},
                  [](const Exprs& x) { return x[0]; }),
      roundable(binary<Op::add>("add", "`dst = a + b`")),
      roundable(binary<Op::subtract>("sub", "`dst = a - b`")),
      roundable(binary<Op::multiply>("mul", "`dst = a * b`")),
      binary<Op::divide>("fdiv", "`dst = a / b`"),
      binary<Op::max>("maximum", "`dst = max(a, b)`"),
      binary<Op::min>("minimum", "`dst = min(a, b)`"),
      roundable(elementwise("fma", "`dst = a * b + c`, rounded once.",
                            {region_or_value("a"), region_or_value("b"), region_or_value("c")},
                            applied<Op::fma>)),
      elementwise("reciprocal", "`dst = 1 / src`", {src},
                  [](const Exprs& x) { return one_over(x[0]); }),
      elementwise("silu", "`dst = src / (1 + exp(-src))`", {src},
                  [](const Exprs& x) {
                    return apply(Op::divide,
                                 {x[0], apply(Op::exp, {apply(Op::negate, {x[0]})}) + 1});
                  }),
      of_affine<Op::exp>("exp", "`dst = exp(src * scale + bias)`"),
      of_affine<Op::exp2>("exp2", "`dst = 2 ** (src * scale + bias)`"),
      of_affine<Op::log2>("log2", "`dst = log2(src * scale + bias)`"),
      of_affine<Op::sqrt>("sqrt", "`dst = sqrt(src * scale + bias)`"),

      reduction<Op::add>("sum", "Adds up `src` along `axes`, by default the last."),
      reduction<Op::max>("max", "The largest of `src` along `axes`, by default the last."),
      reduction<Op::min>("min", "The smallest of `src` along `axes`, by default the last."),
      {"cumsum",
       "The running sums of `src` along `axis`, by default the last.",
       Family::scan,
       {dst, src, value("axis", kInt32).or_else(-1), dispatch()}},
  };
  for (TileOperation& operation : table) operation.operands.push_back(flag("unchecked"));
  return table;
}

}  // namespace

std::span<const TileOperation> tile_operations() {
  static const std::vector<TileOperation> kTable = make_table();
  return kTable;
}

TileOp make_tile_op(std::string_view name, Scope scope, const CallArguments& given) {
  const auto table = tile_operations();
  const auto found = std::ranges::find(table, name, &TileOperation::name);
  if (found == table.end()) throw error("there is no tile operation Tx.{}", name);
  TileOp op{&*found, scope, {}};
  op.arguments = bind_arguments(spelling_of(op), found->operands, given);
  return op;
}

TileOp with_arguments(TileOp op, const std::vector<std::pair<std::string_view, Argument>>& named) {
  for (const auto& [name, argument] : named) {
    op.arguments[position_of(op.operation->operands, name).value()] = argument;
  }
  return op;
}

bool adds_atomically(const TileOp& op) {
  const auto* flag = argument<std::string>(op, "atomic_add");
  return flag != nullptr && *flag == "True";
}

std::string_view name_of(Scope scope) {
  constexpr std::array<std::string_view, 5> kNames{"thread", "warp", "wg", "cta", "cluster"};
  return kNames[static_cast<size_t>(scope)];
}

std::string spelling_of(const TileOp& op) {
  if (op.scope == Scope::thread) return fmt::format("Tx.{}", op.operation->name);
  return fmt::format("Tx.{}.{}", name_of(op.scope), op.operation->name);
}

}  // namespace ww::compiler
