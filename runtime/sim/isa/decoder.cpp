#include "runtime/sim/isa/decoder.h"

#include <algorithm>
#include <charconv>

namespace ww::sim {
namespace {

using Kind = ptx::Term::Kind;

std::string joined(std::span<const std::string_view> parts, std::string_view separator = ".") {
  std::string text;
  for (const std::string_view part : parts) (text += text.empty() ? "" : separator) += part;
  return text;
}

uint64_t literal_bits(const ptx::Term& term, const Type& type) {
  if (type.is_predicate()) return term.bits != 0 ? kAllLanes : 0;
  if (term.kind == Kind::float64 && type.bits == 32)
    return encode(kF32, std::bit_cast<double>(term.bits));
  if (term.kind == Kind::float32 && type.name == "f64")
    return std::bit_cast<uint64_t>(sim::decode(kF32, static_cast<uint32_t>(term.bits)));
  return term.bits;
}

}  // namespace

Decoder::Decoder(const ptx::Statement& statement, Symbols& symbols)
    : symbols(symbols), statement_(statement) {}

Instruction Decoder::decode(const InstructionSet& set) {
  if (statement_.guard) instruction_.guard = source(*statement_.guard, kPred);
  instruction_.sources.clear();  // a guard is no input to the result
  instruction_.action = find(set)(*this);
  if (!modifiers_.empty())
    fail(message("the modifier .{} is not modelled here", modifiers_.front()));
  if (peek() != nullptr) fail("there are too many operands");
  Flow& flow = instruction_.flow;
  if (flow == Flow::arithmetic && is_packed_)
    flow = Flow::selection;  // its halves go their own ways
  if (flow != Flow::fresh && flow != Flow::own) instruction_.effect = Effect::none;
  return std::move(instruction_);
}

Action (*Decoder::find(const InstructionSet& set))(Decoder&) {
  const std::span<const std::string_view> parts = statement_.opcode;
  const bool on_floats = std::ranges::any_of(
      parts, [](std::string_view part) { return parse_type(part).value_or(kB32).is_float(); });
  for (size_t length = std::min<size_t>(parts.size(), 5); length > 0; --length) {
    const std::string name = joined(parts.first(length));
    auto found = on_floats ? set.find(name + "/float") : set.end();
    if (found == set.end()) found = set.find(name);
    if (found == set.end()) continue;
    instruction_.name = std::string_view(found->first).substr(0, name.size());
    modifiers_.assign(parts.begin() + static_cast<ptrdiff_t>(length), parts.end());
    return found->second;
  }
  fail("this instruction is not modelled");
}

void Decoder::fail(const std::string& cause) const {
  throw PtxError(statement_.line, message("{}: {}", joined(statement_.opcode), cause));
}

void Decoder::fail_unmodelled(const Type& type) const {
  fail(message("the type .{} is not modelled here", type.name));
}

// ---- Modifiers

bool Decoder::accept(std::string_view modifier) { return accept_one_of({modifier}).has_value(); }

void Decoder::expect(std::string_view modifier) { expect_one_of({modifier}); }

void Decoder::expect_all(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) expect(modifier);
}

std::optional<int> Decoder::accept_one_of(std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find_first_of(modifiers_, choices);
  if (found == modifiers_.end()) return std::nullopt;
  const auto position = static_cast<int>(std::ranges::find(choices, *found) - choices.begin());
  modifiers_.erase(found);
  return position;
}

int Decoder::expect_one_of(std::initializer_list<std::string_view> choices) {
  if (const auto position = accept_one_of(choices)) return *position;
  fail(message("it is modelled only with .{}", joined(choices, " or .")));
}

std::vector<int> Decoder::accept_numbers(std::string_view letters) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    const char* at = modifier->data();
    const char* end = at + modifier->size();
    std::vector<int> numbers;
    for (const char letter : letters) {
      int number = 0;
      if (at == end || *at != letter) break;
      at = std::from_chars(at + 1, end, number).ptr;
      if (number > 0 && number <= 1024) numbers.push_back(number);
    }
    if (at != end || numbers.size() != letters.size()) continue;
    modifiers_.erase(modifier);
    return numbers;
  }
  return {};
}

Type Decoder::type() {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier)
    if (const auto type = parse_type(*modifier)) {
      modifiers_.erase(modifier);
      is_packed_ |= type->elements > 1;
      return *type;
    }
  fail("a type is missing, or is not modelled");
}

Space Decoder::space() {
  using enum Space;
  constexpr std::array kSpaces{global, constant, param,  param,         param,
                               local,  shared,   shared, shared_cluster};
  const auto position = accept_one_of({"global", "const", "param", "param::entry", "param::func",
                                       "local", "shared", "shared::cta", "shared::cluster"});
  return position ? kSpaces[*position] : generic;
}

Scope Decoder::scope(Scope otherwise) {
  constexpr std::array kScopes{Scope::cta, Scope::cluster, Scope::gpu, Scope::gpu, Scope::gpu};
  const auto position = accept_one_of({"cta", "cluster", "gpu", "gl", "sys"});
  return position ? kScopes[*position] : otherwise;
}

Ordering Decoder::ordering(Ordering otherwise) {
  enum Semantics : uint8_t { relaxed, acquire, release };
  accept("weak");
  otherwise.is_volatile = accept("volatile");
  if (otherwise.is_volatile || accept("mmio")) otherwise.scope = Scope::gpu;
  if (const auto sem = accept_one_of({"relaxed", "acquire", "release", "acq_rel", "sc"})) {
    otherwise.acquires = *sem != relaxed && *sem != release;
    otherwise.releases = *sem != relaxed && *sem != acquire;
  }
  otherwise.scope = scope(otherwise.scope);
  return otherwise;
}

Ordering Decoder::memory_ordering(Ordering otherwise) {
  const Ordering given = ordering(otherwise);
  symbols.program.has_narrow_scopes |= given.scope == Scope::cta || given.scope == Scope::cluster;
  return given;
}

std::optional<Rounding> Decoder::rounding() {
  const auto position = accept_one_of({"rn", "rna", "rz", "rm", "rp"});
  return position ? std::optional(static_cast<Rounding>(*position)) : std::nullopt;
}

int Decoder::vector_width() {
  const auto position = accept_one_of({"v2", "v4", "v8"});
  return position ? 2 << *position : 1;
}

bool Decoder::cache_hints() {
  const bool has_policy = accept("L2::cache_hint");
  std::erase_if(modifiers_, [](std::string_view modifier) {
    return modifier.starts_with("L1::") || modifier.starts_with("L2::");
  });
  accept_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  return has_policy;
}

int Decoder::cta_group() {
  const int group = 1 + expect_one_of({"cta_group::1", "cta_group::2"});
  if (const int earlier = std::exchange(symbols.cta_group, group); earlier != 0 && earlier != group)
    fail("all tcgen05 instructions of a kernel must have the same .cta_group");
  return group;
}

// ---- Operands

const ptx::Term* Decoder::peek() const {
  return next_operand_ < statement_.operands.size() ? &statement_.operands[next_operand_] : nullptr;
}

int Decoder::register_bits(size_t ahead) {
  if (ahead >= operands_left()) return 0;
  const auto found = symbols.find_register(peek()[ahead].name, block());
  return found ? found->bits : 0;
}

const ptx::Term& Decoder::term() {
  if (peek() == nullptr) fail("an operand is missing");
  return statement_.operands[next_operand_++];
}

std::optional<Symbols::Register> Decoder::find_register(const ptx::Term& term, const Type& type,
                                                        Width width) {
  const auto found = symbols.find_register(term.name, block());
  if (!found) return std::nullopt;
  const bool may_be_wider = (width == Width::fitting || !found->writable) && !type.is_predicate();
  if (found->bits != type.bits && !(may_be_wider && found->bits > type.bits && found->bits <= 64))
    fail(message("{} has {} bits, where .{} is needed", term.name, found->bits, type.name));
  if (term.bits != 0 || (term.negated && !type.is_predicate()))
    fail(message("{} cannot be offset or negated here", term.name));
  return found;
}

Operand Decoder::source(const ptx::Term& term, const Type& type, Width width) {
  if (term.kind == Kind::vector && term.parts.size() == 1)
    return source(term.parts[0], type, width);
  if (term.kind == Kind::name) {
    const auto found = find_register(term, type, width);
    if (!found && std::ranges::count(symbols.module.kernels, term.name, &ptx::Kernel::name) > 0)
      fail(message("{} is a kernel, and launches from the device are not modelled", term.name));
    if (!found) fail(message("{} is not a register", term.name));
    return instruction_.sources.emplace_back(
        Operand{found->slot, found->bits > 32, false, term.negated, found->bits == 1});
  }
  if (term.kind > Kind::float64 || type.bits > 64) fail("expected a register or a number");
  return symbols.constant(literal_bits(term, type), type.bits > 32);
}

Operand Decoder::result(const ptx::Term& term, const Type& type, Width width) {
  if (term.kind == Kind::vector && term.parts.size() == 1)
    return result(term.parts[0], type, width);
  if (term.kind != Kind::name || term.negated) fail("a result must be a register");
  if (term.name == "_") return {symbols.sink(), type.bits > 32};
  const auto found = find_register(term, type, width);
  if (!found || !found->writable)
    fail(message("{} is not a register that can be written", term.name));
  return instruction_.results.emplace_back(
      Operand{found->slot, found->bits > 32, false, false, found->bits == 1});
}

std::vector<const ptx::Term*> Decoder::elements(int count) {
  const ptx::Term& whole = term();
  std::vector<const ptx::Term*> parts;
  parts.reserve(whole.parts.size());
  for (const ptx::Term& part : whole.parts) parts.push_back(&part);
  if (whole.kind != Kind::vector) parts = {&whole};
  if (std::ssize(parts) != count)
    fail(message("expected {} in braces, but found {}", count_of(count, "operand"), parts.size()));
  return parts;
}

std::vector<Operand> Decoder::sources(const Type& type, int count, Width width) {
  std::vector<Operand> operands;
  for (const ptx::Term* part : elements(count)) operands.push_back(source(*part, type, width));
  return operands;
}

std::vector<Operand> Decoder::results(const Type& type, int count, Width width) {
  std::vector<Operand> operands;
  for (const ptx::Term* part : elements(count)) operands.push_back(result(*part, type, width));
  return operands;
}

std::pair<Operand, Operand> Decoder::result_and_predicate(const Type& type) {
  const ptx::Term& whole = term();
  if (whole.kind != Kind::pair) return {result(whole, type), {symbols.sink()}};
  return {result(whole.parts[0], type), result(whole.parts[1], kPred)};
}

int64_t Decoder::immediate(int64_t low, int64_t high) {
  const ptx::Term& number = term();
  const auto value = static_cast<int64_t>(number.bits);
  if (number.kind != Kind::integer || value < low || value > high)
    fail(message("expected a constant from {} to {}", low, high));
  return value;
}

std::optional<Symbols::Variable> Decoder::variable(const ptx::Term& term) const {
  auto found = term.kind == Kind::name && !symbols.find_register(term.name, block())
                   ? symbols.find_variable(term.name, block())
                   : std::nullopt;
  if (found) found->address += term.bits;
  return found;
}

Address Decoder::address(Space space) {
  const ptx::Term& whole = term();
  if (whole.kind != Kind::address || whole.parts.size() != 1)
    fail("expected an address in brackets");
  return address(whole.parts[0], space);
}

Address Decoder::address(const ptx::Term& base, Space space) {
  if (base.kind == Kind::integer) return {space, symbols.constant(0, true), base.bits};
  if (base.kind != Kind::name) fail("an address must be a name, with or without an offset");
  if (const auto found = symbols.find_register(base.name, block())) {
    if (found->bits != 32 && found->bits != 64)
      fail(message("{} cannot hold an address", base.name));
    return {space, instruction_.sources.emplace_back(Operand{found->slot, found->bits == 64}),
            base.bits};
  }
  const auto found = variable(base);
  if (!found) fail(message("{} is not declared", base.name));
  return {found->space, symbols.origin_of(found->space), found->address};
}

uint32_t Decoder::label(const ptx::Term& term) {
  if (const auto target = symbols.find_label(term.name, block()))
    return instruction_.targets.emplace_back(*target);
  fail(message("there is no label {}", term.name));
}

void Decoder::ignore_rest() {
  modifiers_.clear();
  next_operand_ = statement_.operands.size();
}

// ---- Properties

void Decoder::converge_warp(Meeting meeting) {
  instruction_.convergence = Convergence::warp;
  instruction_.meeting = meeting;
}

Operand Decoder::converge_members(Meeting meeting) {
  instruction_.convergence = Convergence::members;
  instruction_.meeting = meeting;
  return instruction_.members = source(kB32);
}

void Decoder::require(Feature feature) const {
  if (!symbols.program.target.has(feature))
    fail(
        message("it needs {}, but the target is {}", targets_with(feature), symbols.module.target));
}

}  // namespace ww::sim
