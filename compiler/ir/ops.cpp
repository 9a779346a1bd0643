#include "compiler/ir/ops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace ww::compiler {
namespace {

enum Domain : uint8_t { kIntegers = 1, kFloats = 2, kBooleans = 4 };
constexpr int kNumbers = kIntegers | kFloats;

struct OpRow {
  OpSyntax syntax;
  int domain = 0;  // 0: the operation has rules of its own
};

// In the order of Op.
constexpr auto kOps = std::to_array<OpRow>({
    {{"+", 10}, kNumbers},
    {{"-", 10}, kNumbers},
    {{"*", 11}, kNumbers},
    {{"/", 11}, kFloats},
    {{"//", 11}, kIntegers},
    {{"%", 11}, kIntegers},
    {{"truncdiv"}, kIntegers},
    {{"truncmod"}, kIntegers},
    {{"ceildiv"}, kIntegers},
    {{"min"}, kNumbers},
    {{"max"}, kNumbers},
    {{"&", 8}, kIntegers | kBooleans},
    {{"|", 6}, kIntegers | kBooleans},
    {{"^", 7}, kIntegers | kBooleans},
    {{"<<", 9}, kIntegers},
    {{">>", 9}, kIntegers},
    {{"==", 5}, kNumbers | kBooleans},
    {{"!=", 5}, kNumbers | kBooleans},
    {{"<", 5}, kNumbers},
    {{"<=", 5}, kNumbers},
    {{"and", 3}},
    {{"or", 2}},
    {{"if_then_else", 0, 3}},
    {{"not", 4, 1}},
    {{"~", 12, 1}, kIntegers | kBooleans},
    {{"-", 12, 1}, kNumbers},
    {{"abs", 0, 1}, kNumbers},
    {{"sqrt", 0, 1}, kFloats},
    {{"exp", 0, 1}, kFloats},
    {{"exp2", 0, 1}, kFloats},
    {{"log", 0, 1}, kFloats},
    {{"log2", 0, 1}, kFloats},
    {{"floor", 0, 1}, kFloats},
    {{"ceil", 0, 1}, kFloats},
    {{"round", 0, 1}, kFloats},
    {{"fma", 0, 3}, kFloats},
    {{"cast", 0, -1}},
    {{"reinterpret", 0, -1}},
    {{"vector", 0, -1}},
    {{"extract", 0, -1}},
    {{"within", 0, 2}},
    {{"byte_offset", 0, 2}},
});
static_assert(kOps.size() == static_cast<size_t>(Op::offset) + 1);

Domain domain_of(DType dtype) {
  if (dtype == DType::boolean) return kBooleans;
  return is_float(dtype) ? kFloats : kIntegers;
}

// Floats win over integers and wide over narrow; at one width, unsigned wins, as in C.
Type common_type(Type a, Type b) {
  if (a == b) return a;
  if (a.is_pointer() || b.is_pointer() || (a.is_vector() && b.is_vector() && a.lanes != b.lanes)) {
    throw error("{} and {} have no common type", to_string(a), to_string(b))
        .with_fix("convert one of them with T.cast or T.reinterpret");
  }
  const auto rank = [](DType dtype) {
    return std::tuple(is_float(dtype), dtype != DType::boolean, bits_of(dtype), is_unsigned(dtype));
  };
  if (a.dtype != b.dtype && rank(a.dtype) == rank(b.dtype)) {
    throw error("{} and {} cannot be mixed: neither holds the other's values", to_string(a),
                to_string(b))
        .with_fix("convert both with T.float32(...)");
  }
  return {rank(a.dtype) < rank(b.dtype) ? b.dtype : a.dtype, std::max(a.lanes, b.lanes)};
}

// The type in which `op` works on these operands.
Type operand_type(Op op, const Exprs& operands) {
  const OpRow& row = kOps[static_cast<size_t>(op)];
  Type type = operands[0].type();
  const bool is_plain = type.is_integer() && (row.domain & kIntegers) != 0;
  if (is_plain && operands.back().type() == type) return type;
  for (const Expr& operand : operands) {
    if (operand.type().is_pointer() || operand.type().is_storage_only()) {
      throw error("'{}' cannot take a {}", row.syntax.spelling, to_string(operand.type()))
          .with_fix("{}", operand.type().is_pointer() ? "use T.byte_offset to move a pointer"
                                                      : "convert it with T.float32(...) first");
    }
    if (!is_shift(op) || is_float(operand.type().dtype)) type = common_type(type, operand.type());
  }
  // Ordering goes by value, as in Python, where C would make a negative number huge.
  const bool orders = is_comparison(op) || op == Op::min || op == Op::max;
  const auto may_be_negative = [](const Expr& x) {
    return is_signed(x.type().dtype) && x.constant().value_or(-1) < 0;
  };
  if (orders && is_unsigned(type.dtype) && std::ranges::any_of(operands, may_be_negative)) {
    if (type.dtype == DType::uint64) {
      throw error("no type holds both a uint64 and a signed value")
          .with_fix("convert one of them with T.int64 or T.uint64");
    }
    type.dtype = DType::int64;
  }
  if (type.is_bool() && (row.domain & kBooleans) == 0) type = kInt32;  // True + True is 2
  if ((row.domain & domain_of(type.dtype)) == 0) {
    auto mismatch = error("'{}' cannot take {}", row.syntax.spelling, to_string(type));
    if (op == Op::divide) throw std::move(mismatch).with_fix("use //, or convert with T.float32");
    throw std::move(mismatch).with_fix("convert the operands to {} type with T.cast",
                                       row.domain == kFloats ? "a float" : "an integer");
  }
  if (is_comparison(op) && type.is_vector()) {
    throw error("vectors cannot be compared").with_fix("compare their lanes, v[0], v[1], ...");
  }
  return type;
}

// x + 0 and its like.
std::optional<Expr> drop_identity(Op op, const Expr& a, const Expr& b) {
  const bool zero_is_identity = op == Op::add || op == Op::bit_or || op == Op::bit_xor;
  if (b.constant() == 0 && (zero_is_identity || op == Op::subtract || is_shift(op))) return a;
  if (a.constant() == 0 && zero_is_identity) return b;
  if (b.constant() == 1 && (op == Op::multiply || op == Op::floor_div)) return a;
  if (a.constant() == 1 && op == Op::multiply) return b;
  return std::nullopt;
}

Expr arithmetic(Op op, Exprs operands) {
  const Type type = operand_type(op, operands);
  if (const auto amount = operands.back().constant(); amount && is_shift(op)) {
    if (*amount < 0) throw error("the shift count {} is negative", *amount);
    operands[1] = integer(std::min<int64_t>(*amount, 64));
  } else if (const Type count = operands.back().type();
             is_shift(op) && bits_of(count.dtype) > bits_of(type.dtype)) {
    // Narrowing it as it is could turn a huge count into a small one.
    const Type wide(DType::uint64, count.lanes);
    operands[1] = apply(Op::min, {cast(wide, operands[1]), constant(wide, 64)});
  }
  for (Expr& operand : operands) {
    if (operand.type() != type) operand = cast(type, operand);
  }
  // Python turns `7 == x` round, so that is the form which reads back.
  const auto is_literal = [](const Expr& x) { return x.constant() || x.as<FloatConstant>(); };
  if ((op == Op::equal || op == Op::not_equal) && is_literal(operands[0]) &&
      !is_literal(operands[1])) {
    std::swap(operands[0], operands[1]);
  }
  const Type result = is_comparison(op) ? kBool : type;
  const auto a = operands.front().constant();
  const auto b = operands.back().constant();
  if (is_division(op) && b == 0) throw error("this divides by zero");
  if (a && b) return constant(result, evaluate(op, type, *a, *b).value_or(0));
  if (operands.size() == 2) {
    if (auto same = drop_identity(op, operands[0], operands[1])) return *same;
  } else if (const auto* value = operands[0].as<FloatConstant>(); value && op == Op::negate) {
    return float_constant(type, -value->value);
  }
  return Expr({result, Apply{op, std::move(operands)}});
}

Expr logical(Op op, const Expr& left, const Expr& right) {
  Expr a = truth(left);
  Expr b = truth(right);
  const int64_t decisive = op == Op::logical_or ? 1 : 0;
  if (a.constant()) return a.constant() == decisive ? a : b;
  if (b.constant()) return b.constant() == decisive ? b : a;
  return Expr({kBool, Apply{op, {std::move(a), std::move(b)}}});
}

Expr logical_not(const Expr& operand) {
  const Expr value = truth(operand);
  if (const auto known = value.constant()) return boolean(*known == 0);
  if (const Apply* inner = match(value, Op::logical_not)) return inner->operands[0];
  return Expr({kBool, Apply{Op::logical_not, {value}}});
}

Expr choose(const Expr& chooser, const Expr& a, const Expr& b) {
  const Type type = common_type(a.type(), b.type());
  const Expr condition = truth(chooser);
  if (const auto known = condition.constant()) return cast(type, *known != 0 ? a : b);
  return Expr({type, Apply{Op::select, {condition, cast(type, a), cast(type, b)}}});
}

Expr within(const Expr& index, const Expr& extent) {
  if (!index.type().is_integer() || !extent.type().is_integer()) {
    throw error("an index must be an integer, not {}",
                to_string((index.type().is_integer() ? extent : index).type()));
  }
  if (index.constant() >= 0 && index.constant() < extent.constant()) return index;
  return Expr({index.type(), Apply{Op::within, {index, extent}}});
}

Expr byte_offset(const Expr& pointer, const Expr& bytes) {
  if (!pointer.type().is_pointer() || !bytes.type().is_integer()) {
    throw error("byte_offset takes a pointer and an integer, not {} and {}",
                to_string(pointer.type()), to_string(bytes.type()));
  }
  if (bytes.constant() == 0) return pointer;
  const Type width = pointer.type().bits() == 64 ? kInt64 : kInt32;
  return Expr({pointer.type(), Apply{Op::offset, {pointer, cast(width, bytes)}}});
}

// Code is generated only for 4-bit integers to and from int32, and to the 16-bit floats.
Expr cast_of_4_bits(Type type, const Expr& value) {
  const Type from = value.type();
  const Type words(DType::int32, type.lanes);
  const bool is_to_half = is_float(type.dtype) && bits_of(type.dtype) == 16;
  if (from == words || type == words || is_to_half) return Expr({type, Apply{Op::cast, {value}}});
  if (is_float(type.dtype)) return cast(type, cast({DType::float16, type.lanes}, value));
  Expr whole = cast(words, value);
  if (is_float(from.dtype)) {
    const int least = is_signed(type.dtype) ? -8 : 0;
    whole = apply(Op::min, {apply(Op::max, {whole, integer(least)}), integer(least + 15)});
  }
  return cast(type, whole);
}

void check_indices(const Buffer& buffer, const Exprs& indices) {
  if (indices.size() != buffer->shape.size()) {
    throw error("{} has {} dimensions, but is given {} indices", buffer->name, buffer->rank(),
                indices.size());
  }
  for (const Expr& index : indices) {
    if (!index.type().is_integer()) {
      throw error("an index of {} is {}, not an integer", buffer->name, to_string(index.type()))
          .with_fix("convert it with T.int32(...)");
    }
  }
}

void check_addressable(const Buffer& buffer, const Exprs& indices) {
  if (buffer->space == Space::tmem) {
    throw error("{} is in tensor memory, which only tcgen05 instructions reach", buffer->name)
        .with_fix("move it to or from registers with Tx.wg.copy_async");
  }
  if (indices.empty()) return;
  check_indices(buffer, indices);
  // A tile value's indices are checked where its loops are shared out.
  if (buffer->layout && buffer->layout->has_thread_axes() && !buffer->holders) {
    throw error("{} is spread over threads, so one thread cannot index it", buffer->name)
        .with_fix("index this thread's part, {}.local(), or use a tile operation", buffer->name);
  }
}

}  // namespace

const OpSyntax& syntax_of(Op op) { return kOps[static_cast<size_t>(op)].syntax; }

std::optional<Op> find_op(std::string_view spelling, int arity) {
  for (size_t i = 0; i < kOps.size(); ++i) {
    const OpSyntax& syntax = kOps[i].syntax;
    if (syntax.spelling == spelling && syntax.arity == arity) return static_cast<Op>(i);
  }
  return std::nullopt;
}

Expr constant(Type type, int64_t value) {
  if (type.is_vector()) return cast(type, constant(type.dtype, value));
  if (type.is_float()) return float_constant(type, static_cast<double>(value));
  if (type.has_4_bit_integers()) return cast_of_4_bits(type, constant(kInt32, value));
  value = wrap(type, value);
  // Most of the nodes that are ever made are a few small constants, so the latest are kept. A large
  // one is seldom seen again, and would only outlive its kernel.
  constexpr int64_t kSmall = 4096;
  if (value < -kSmall || value > kSmall) return Expr({type, IntConstant{value}});
  thread_local std::array<Expr, 1021> recent;
  Expr& kept = recent[(value + uint64_t{337} * static_cast<int>(type.dtype)) % recent.size()];
  if (!kept || kept.type() != type || kept.as<IntConstant>()->value != value) {
    kept = Expr({type, IntConstant{value}});
  }
  return kept;
}

Expr float_constant(Type type, double value) {
  if (type.is_vector()) return cast(type, float_constant(type.dtype, value));
  if (type.is_storage_only()) return cast(type, float_constant(kFloat32, value));
  return Expr({type, FloatConstant{type == kFloat32 ? static_cast<float>(value) : value}});
}

Expr boolean(bool value) { return constant(kBool, value ? 1 : 0); }

Expr integer(int64_t value) {
  return constant(wrap(kInt32, value) == value ? kInt32 : kInt64, value);
}

Expr literal_beside(Type other, int64_t value) {
  if (other.is_pointer() || other.dtype == DType::boolean) return integer(value);
  const Type type = other.dtype;
  if (is_integer(type.dtype) &&
      (wrap(type, value) != value || (value < 0 && is_unsigned(type.dtype)))) {
    throw error("{} does not fit in {}", value, to_string(type))
        .with_fix("convert the other operand to a type that holds it, such as T.int64(...)");
  }
  return constant(type, value);
}

Expr literal_beside(Type other, double value) {
  return float_constant(is_float(other.dtype) ? Type(other.dtype) : kFloat32, value);
}

Exprs integers(const Shape& values) {
  Exprs exprs;
  for (const int64_t value : values) exprs.push_back(integer(value));
  return exprs;
}

Expr variable(std::string name, Type type) { return Expr({type, Variable{std::move(name)}}); }

Expr special(Special which) {
  return Expr({which == Special::shared_base ? Type::pointer(Space::shared) : kInt32, which});
}

Expr apply(Op op, Exprs operands) {
  if (syntax_of(op).arity != static_cast<int>(operands.size())) {
    throw internal_error("'{}' is given {} operands", syntax_of(op).spelling, operands.size());
  }
  switch (op) {
    case Op::logical_and:
    case Op::logical_or: return logical(op, operands[0], operands[1]);
    case Op::logical_not: return logical_not(operands[0]);
    case Op::select: return choose(operands[0], operands[1], operands[2]);
    case Op::within: return within(operands[0], operands[1]);
    case Op::offset: return byte_offset(operands[0], operands[1]);
    default: return arithmetic(op, std::move(operands));
  }
}

Expr rebuilt(const Expr& expr, Exprs new_children) {
  if (std::ranges::equal(children(expr), new_children, &Expr::same_as)) return expr;
  if (const auto* read = expr.as<Load>()) {
    return Expr({expr.type(), Load{read->buffer, std::move(new_children), read->location}});
  }
  if (const auto* place = expr.as<Address>()) {
    return Expr({expr.type(), Address{place->buffer, std::move(new_children)}});
  }
  switch (const Op op = expr.as<Apply>()->op) {
    case Op::cast: return cast(expr.type(), new_children[0]);
    case Op::reinterpret: return reinterpret(expr.type(), new_children[0]);
    case Op::vector: return vector_of(std::move(new_children));
    case Op::extract: return Expr({expr.type(), Apply{op, std::move(new_children)}});
    default: return apply(op, std::move(new_children));
  }
}

Expr cast(Type type, const Expr& value) {
  const Type from = value.type();
  if (from == type) return value;
  if (type.is_vector() && from.is_scalar()) {
    return vector_of(Exprs(type.lanes, cast(type.dtype, value)));
  }
  if (from.is_pointer() || type.is_pointer() || from.lanes != type.lanes) {
    throw error("{} cannot be converted to {}", to_string(from), to_string(type))
        .with_fix("to keep the bits, use T.reinterpret");
  }
  if (type.is_bool()) return truth(value);
  if (const auto known = value.constant(); known && (type.is_integer() || *known >= 0)) {
    // A larger integer would be rounded twice on its way through a double.
    if (type.is_integer() || *known < (int64_t{1} << 53)) return constant(type, *known);
  }
  if (const auto* known = value.as<FloatConstant>(); known && from.bits() >= 32) {
    if (type.is_float() && !type.is_storage_only()) return float_constant(type, known->value);
    // What does not fit is left to the hardware.
    const double limit = std::ldexp(1, type.bits() - (is_signed(type.dtype) ? 1 : 0));
    const double whole = std::trunc(known->value);
    if (type.is_integer() && whole < limit && whole >= (is_signed(type.dtype) ? -limit : 0)) {
      return constant(type, static_cast<int64_t>(static_cast<Wide>(whole)));
    }
  }
  if (from.has_4_bit_integers() || type.has_4_bit_integers()) return cast_of_4_bits(type, value);
  // The hardware converts the narrow formats to and from float32 alone.
  const Type wide(DType::float32, type.lanes);
  if ((from.is_storage_only() || type.is_storage_only()) && from != wide && type != wide) {
    return cast(type, cast(wide, value));
  }
  return Expr({type, Apply{Op::cast, {value}}});
}

Expr reinterpret(Type type, const Expr& value) {
  const Type from = value.type();
  if (from == type) return value;
  const bool involves_pointer = from.is_pointer() || type.is_pointer();
  const auto is_address = [](Type t) {
    return t.is_pointer() || (t.is_integer() && t.bits() >= 32);
  };
  if (involves_pointer ? !is_address(from) || !is_address(type)
                       : from.bits() != type.bits() || from.is_bool() || type.is_bool()) {
    throw error("{} cannot be reinterpreted as {}", to_string(from), to_string(type))
        .with_fix("reinterpret between types of one size, or convert the value with T.cast");
  }
  if (from.is_integer() && type.is_integer()) return cast(type, value);
  return Expr({type, Apply{Op::reinterpret, {value}}});
}

Expr truth(const Expr& value) {
  if (value.type().is_bool()) return value;
  if (!value.type().is_scalar()) throw error("a {} is not a condition", to_string(value.type()));
  if (const auto* known = value.as<FloatConstant>(); known && value.type().bits() >= 32) {
    return boolean(known->value != 0);
  }
  return apply(Op::not_equal, {value, constant(value.type(), 0)});
}

Expr vector_of(Exprs lanes) {
  if (lanes.size() == 1) return lanes[0];
  const bool uniform = std::ranges::all_of(lanes, [&](const Expr& lane) {
    return lane.type() == lanes[0].type() && lane.type().is_scalar() && !lane.type().is_bool();
  });
  if (!uniform || !std::has_single_bit(lanes.size()) || lanes.size() > 32) {
    throw error("a vector is made of 2, 4, 8, 16 or 32 numbers of one type");
  }
  const Type type(lanes[0].type().dtype, static_cast<int>(lanes.size()));
  return Expr({type, Apply{Op::vector, std::move(lanes)}});
}

Expr extract(const Expr& vector, int lane) {
  if (lane < 0 || lane >= vector.type().lanes) {
    throw error("a {} has no lane {}", to_string(vector.type()), lane);
  }
  if (vector.type().is_scalar()) return vector;
  if (const Apply* lanes = match(vector, Op::vector)) return lanes->operands[lane];
  return Expr({vector.type().dtype, Apply{Op::extract, {vector, integer(lane)}}});
}

void check_access(const Buffer& buffer, const Exprs& indices, Type type) {
  check_addressable(buffer, indices);
  check_indices(buffer, indices);
  if (type.is_pointer() || (type.bits() == 4 && buffer->element.bits() != 4)) {
    throw error("one {} cannot be read from or written to {}", to_string(type), buffer->name)
        .with_fix("access whole bytes, with vload and vstore");
  }
}

Expr load(const Buffer& buffer, Exprs indices, std::optional<Type> type, Location location) {
  const Type loaded = type.value_or(buffer->element);
  check_access(buffer, indices, loaded);
  return Expr({loaded, Load{buffer, std::move(indices), std::move(location)}});
}

Expr address(const Buffer& buffer, Exprs indices) {
  check_addressable(buffer, indices);
  return Expr({Type::pointer(buffer->space), Address{buffer, std::move(indices)}});
}

}  // namespace ww::compiler
