// A recursive-descent reader for PTX's grammar. What an opcode means is left to isa/.
#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "runtime/sim/message.h"
#include "runtime/sim/ptx/constant.h"
#include "runtime/sim/ptx/lexer.h"
#include "runtime/sim/ptx/outline.h"

namespace ww::sim::ptx {
namespace {

using enum Token::Kind;

constexpr uint64_t kMaxVariableBytes = 1 << 30;
constexpr int kMaxNesting = 64;

std::optional<Space> parse_space(std::string_view text) {
  if (text == ".reg") return Space::reg;
  if (text == ".global") return Space::global;
  if (text == ".const") return Space::constant;
  if (text == ".param") return Space::param;
  if (text == ".local") return Space::local;
  if (text == ".shared") return Space::shared;
  return std::nullopt;
}

class Reader {
 public:
  explicit Reader(std::string_view text) : in_(text) {}

  Module read_module() {
    in_.expect(".version");
    in_.expect(number, "a version");
    while (!in_.at(end)) read_declaration();
    if (module_.target.empty()) in_.fail("the PTX has no .target");
    return std::move(module_);
  }

  Module read_outline() {
    while (!in_.at(end)) {
      if (in_.at(".target")) {
        read_declaration();
      } else if (in_.take().text == ".entry") {
        Kernel kernel;
        if (read_apart(kernel, [&] { return read_heading(kernel); }))
          module_.kernels.push_back(std::move(kernel));
      }
    }
    if (module_.target.empty()) in_.fail("the PTX has no .target");
    return std::move(module_);
  }

 private:
  void read_declaration() {
    if (in_.accept(".target")) {
      module_.target = in_.expect(word, "a target").text;
      while (in_.accept(",")) in_.expect(word, "an option of the target");
    } else if (in_.accept(".address_size")) {
      if (!in_.accept("64")) in_.fail("only 64-bit addresses are modelled");
    } else if (in_.accept(".file")) {
      read_file();
    } else if (in_.accept(".section")) {
      in_.at(".debug_str") ? read_debug_strings() : skip_definition();
    } else if (in_.accept(".pragma")) {
      skip_pragma();
    } else if (in_.accept(".entry")) {
      read_kernel();
    } else if (in_.accept(".func")) {
      read_function();
    } else if (in_.accept(".alias")) {
      const std::string_view alias = in_.expect(word, "a name").text;
      in_.expect(",");
      module_.aliases[alias] = in_.expect(word, "a function").text;
      in_.expect(";");
    } else if (in_.accept(".extern")) {
      // Only dynamic shared memory is defined by being declared so.
      if (in_.at(".global") || in_.at(".const")) skip_definition();
    } else if (at_texture()) {
      skip_definition();
    } else if (!in_.accept(".visible") && !in_.accept(".weak") && !in_.accept(".common")) {
      for (Variable& variable : read_variables()) module_.variables.push_back(std::move(variable));
    }
  }

  [[nodiscard]] bool at_texture() const {
    Lexer ahead = in_;
    return ahead.accept(".global") &&
           (ahead.at(".texref") || ahead.at(".samplerref") || ahead.at(".surfref"));
  }

  void read_file() {
    const int index = static_cast<int>(read_count());
    const Token first = in_.expect(string, "a file name");
    module_.files[index] = unquote(first.text);
    if (in_.at(string)) (module_.files[index] += '/') += unquote(in_.take().text);
    in_.skip_rest_of(first.line);
  }

  // Skips to the end of a prototype or of a body in braces.
  void skip_definition() {
    for (int depth = 0;;) {
      if (in_.at(end)) in_.fail_expecting("'}'");
      const std::string_view text = in_.take().text;
      if (text == "{") ++depth;
      if (text == "}") --depth;
      if ((text == "}" || text == ";") && depth <= 0) break;
    }
    in_.accept(";");
  }

  void skip_pragma() {
    do in_.expect(string, "a string");
    while (in_.accept(","));
    in_.expect(";");
  }

  uint32_t read_count() {
    const Lexer start = in_;
    const Term term = read_literal(in_, "a count");
    if (term.kind != Term::Kind::integer || term.bits > INT32_MAX) start.fail_expecting("a count");
    return static_cast<uint32_t>(term.bits);
  }

  void skip_attribute() {
    in_.expect("(");
    for (int depth = 1; depth > 0; in_.take()) {
      if (in_.at(end)) in_.fail_expecting("')'");
      depth += static_cast<int>(in_.at("(")) - static_cast<int>(in_.at(")"));
    }
  }

  Extent read_extent() {
    Extent extent{read_count(), 1, 1};
    for (int axis = 1; axis < 3 && in_.accept(","); ++axis) extent[axis] = read_count();
    return extent;
  }

  // `.shared .align 16 .b8`: what the names of one declaration have in common.
  Variable read_variable_kind() {
    const auto space = parse_space(in_.peek().text);
    if (!space) in_.fail_expecting("a declaration");
    Variable variable{.space = *space, .line = in_.take().line};
    uint32_t width = 1;
    bool describes_pointee = false;
    while (in_.at(directive)) {
      if (in_.accept(".align")) {
        const uint32_t alignment = read_count();
        if (!std::has_single_bit(alignment) || alignment > 1 << 16)
          in_.fail(message("{} is not an alignment", alignment));
        if (!describes_pointee) variable.alignment = alignment;
      } else if (in_.accept(".ptr")) {
        describes_pointee = true;
      } else if (in_.accept(".attribute")) {
        skip_attribute();
      } else if (in_.at(".v2") || in_.at(".v4")) {
        width = in_.take().text.back() - '0';
      } else if (const auto type = parse_type(in_.peek().text.substr(1))) {
        variable.type = *type;
        in_.take();
      } else if (describes_pointee && parse_space(in_.peek().text)) {
        in_.take();
      } else {
        break;
      }
    }
    if (variable.type.bits == 0) in_.fail_expecting("a type");
    variable.bytes = std::max(variable.type.bytes(), 1) * width;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    return variable;
  }

  Variable read_variable(Variable variable) {
    variable.name = in_.expect(word, "a name").text;
    if (in_.accept("<")) {
      variable.numbered = read_count();
      in_.expect(">");
    }
    while (in_.accept("[")) {
      const uint64_t bytes = uint64_t{variable.bytes} * (in_.at("]") ? 0 : read_count());
      if (bytes > kMaxVariableBytes) in_.fail(message("{} is too large", variable.name));
      variable.bytes = static_cast<uint32_t>(bytes);
      in_.expect("]");
    }
    if (in_.accept("=")) {
      read_initial(variable, 0);
      if (variable.bytes == 0) variable.bytes = static_cast<uint32_t>(variable.initial.size());
      if (variable.initial.size() > variable.bytes)
        in_.fail(message("{} has too many initial values", variable.name));
    }
    return variable;
  }

  void read_initial(Variable& variable, int depth) {
    if (depth > kMaxNesting) in_.fail("initial values are nested too deeply");
    if (in_.accept("{")) {
      do read_initial(variable, depth + 1);
      while (in_.accept(","));
      return in_.expect("}");
    }
    const Term term = in_.at(word) ? Term{.bits = 1} : read_constant(in_);
    uint64_t bits = term.bits;
    if (term.kind == Term::Kind::float64 && variable.type.bits == 32)
      bits = encode(kF32, std::bit_cast<double>(bits));
    if (term.kind == Term::Kind::float32 && variable.type.name == "f64")
      bits = std::bit_cast<uint64_t>(decode(kF32, static_cast<uint32_t>(bits)));
    if (in_.at(word)) {
      read_reference(variable, 0);
    } else if (in_.accept("(")) {  // 0xFF00(name) is one byte of an address
      const int shift = std::countr_zero(bits) % 64;
      if (in_.at(word))
        read_reference(variable, shift);
      else
        bits = (read_constant(in_).bits & bits) >> shift;
      in_.expect(")");
    }
    for (int i = 0; i < variable.type.bytes(); ++i, bits >>= 8)
      variable.initial.push_back(static_cast<std::byte>(bits));
  }

  void read_reference(Variable& variable, int shift) {
    const bool is_generic = in_.accept("generic");
    if (is_generic) in_.expect("(");
    const std::string_view name = in_.expect(word, "a name").text;
    if (is_generic) in_.expect(")");
    variable.references.push_back({name, read_offset(),
                                   static_cast<uint32_t>(variable.initial.size()),
                                   std::min(variable.type.bytes(), 8), shift});
  }

  std::vector<Variable> read_variables() {
    const Variable kind = read_variable_kind();
    std::vector<Variable> variables;
    do variables.push_back(read_variable(kind));
    while (in_.accept(","));
    in_.expect(";");
    return variables;
  }

  std::vector<Variable> read_parameters(bool takes_registers) {
    std::vector<Variable> parameters;
    if (!in_.accept("(") || in_.accept(")")) return parameters;
    do {
      if (!in_.at(".param") && !(takes_registers && in_.at(".reg"))) in_.fail_expecting("'.param'");
      parameters.push_back(read_variable(read_variable_kind()));
    } while (in_.accept(","));
    in_.expect(")");
    return parameters;
  }

  // Keeps a failure of `read` in the function, and goes on after its end. Returns whether the
  // function is more than a prototype.
  template <class Read>
  bool read_apart(Function& function, Read read) {
    const Lexer start = in_;
    try {
      return read();
    } catch (const PtxError& error) {
      function.error = error;
    }
    in_ = start;
    try {
      skip_definition();
    } catch (const PtxError&) {
      throw PtxError(*function.error);
    }
    return true;
  }

  // Returns whether a body follows.
  bool read_heading(Kernel& kernel) {
    kernel.name = in_.expect(word, "the kernel's name").text;
    kernel.parameters = read_parameters(false);
    while (in_.at(directive)) read_launch_bound(kernel);
    return !in_.accept(";");
  }

  bool read_heading(Function& function) {
    if (in_.accept(".attribute")) skip_attribute();
    function.results = read_parameters(true);
    function.name = in_.expect(word, "the function's name").text;
    function.parameters = read_parameters(true);
    while (in_.at(directive)) {
      if (in_.accept(".pragma"))
        skip_pragma();
      else if (in_.accept(".abi_preserve") || in_.accept(".abi_preserve_control"))
        read_count();
      else
        in_.expect(".noreturn");
    }
    return !in_.accept(";");
  }

  bool read_body(Function& function) {
    loc_ = {};
    vectors_.clear();
    read_block(function, -1, 0);
    return true;
  }

  void read_kernel() {
    Kernel kernel;
    if (read_apart(kernel, [&] { return read_heading(kernel) && read_body(kernel); }))
      module_.kernels.push_back(std::move(kernel));
  }

  void read_function() {
    Function function;
    const bool is_defined =
        read_apart(function, [&] { return read_heading(function) && read_body(function); });
    const auto [entry, is_new] = module_.functions.try_emplace(function.name);
    if (is_new || is_defined) entry->second = std::move(function);
  }

  void read_launch_bound(Kernel& kernel) {
    if (in_.accept(".reqntid"))
      kernel.required_threads = read_extent();
    else if (in_.accept(".maxntid"))
      kernel.max_threads = read_extent();
    else if (in_.accept(".reqnctapercluster"))
      kernel.required_cluster = read_extent();
    else if (in_.accept(".maxnreg"))
      kernel.max_registers = read_count();
    else if (in_.accept(".minnctapersm"))
      kernel.min_ctas_per_sm = read_count();
    else if (in_.accept(".maxclusterrank") || in_.accept(".maxnctapersm"))
      read_count();
    else if (in_.accept(".pragma"))
      skip_pragma();
    else if (!in_.accept(".explicitcluster") && !in_.accept(".blocksareclusters"))
      in_.fail_expecting("the kernel's body");
  }

  void read_block(Function& function, int parent, int depth) {
    if (depth > kMaxNesting) in_.fail("blocks are nested too deeply");
    in_.expect("{");
    const int block = static_cast<int>(function.blocks.size());
    function.blocks.push_back({.parent = parent});
    const auto outer_vectors = vectors_;
    while (!in_.accept("}")) {
      if (in_.at("{"))
        read_block(function, block, depth + 1);
      else if (in_.at(directive))
        read_directive(function.blocks[block]);
      else if (!in_.accept(";"))
        read_statement(function, block);
    }
    vectors_ = outer_vectors;
  }

  Loc read_position() {
    Loc loc;
    for (int* field : {&loc.file, &loc.line, &loc.column}) *field = static_cast<int>(read_count());
    return loc;
  }

  // `inlined_at` gives only the caller's position. The last .loc there says who called that in
  // turn.
  void read_loc() {
    const Loc position = loc_ = read_position();
    if (in_.accept(",")) {
      in_.expect("function_name");
      Inlining inlining{in_.take().text};
      read_offset();
      in_.expect(",");
      in_.expect("inlined_at");
      const Loc caller = read_position();
      inlining.caller = last_locs_.try_emplace(caller, caller).first->second;
      const auto [entry, is_new] = inlinings_.try_emplace(inlining, std::ssize(module_.inlinings));
      if (is_new) module_.inlinings.push_back(inlining);
      loc_.inlining = entry->second;
    }
    last_locs_[position] = loc_;
  }

  void read_debug_strings() {
    for (std::string* text = nullptr; !in_.accept("}");) {
      if (in_.at(end)) in_.fail_expecting("'}'");
      if (in_.at(word))
        text = &module_.debug_strings[in_.take().text];
      else if (!in_.at(number) || text == nullptr)
        in_.take();
      else if (const auto byte = static_cast<char>(read_constant(in_).bits); byte != 0)
        *text += byte;
    }
  }

  void read_directive(Block& block) {
    if (in_.accept(".loc")) {
      read_loc();
    } else if (in_.accept(".pragma")) {
      skip_pragma();
    } else {
      for (const Variable& variable : read_variables()) declare(block, variable);
    }
  }

  void declare(Block& block, const Variable& variable) {
    vectors_.erase(variable.name);
    if (variable.space == Space::reg && !variable.type.is_predicate() &&
        std::cmp_greater(variable.bytes, variable.type.bytes()))
      return declare_vector(block, variable);
    auto& names = variable.numbered > 0 ? block.families : block.variables;
    if (!names.emplace(variable.name, variable).second)
      throw PtxError(variable.line, message("{} is declared twice", variable.name));
  }

  // The vector register v is the registers v.x to v.w.
  void declare_vector(Block& block, const Variable& whole) {
    const uint32_t count = whole.bytes / whole.type.bytes();
    if (count > 4 || whole.numbered > 0) in_.fail("arrays of registers are not modelled");
    Term vector{.kind = Term::Kind::vector};
    for (uint32_t i = 0; i < count; ++i) {
      Variable part = whole;
      part.name = module_.made_names.emplace_back(message("{}.{}", whole.name, "xyzw"[i]));
      part.bytes = whole.type.bytes();
      declare(block, part);
      vector.parts.push_back({Term::Kind::name, part.name});
    }
    vectors_[whole.name] = vector;
  }

  void read_statement(Function& function, int block) {
    Statement statement{.block = block, .line = in_.peek().line, .loc = loc_};
    if (in_.accept("@")) {
      const bool negated = in_.accept("!");
      statement.guard = {Term::Kind::name, in_.expect(word, "a predicate").text, 0, negated};
    }
    std::string_view text = in_.expect(word, "an instruction").text;
    if (!statement.guard && in_.accept(":")) {
      read_label(function.blocks[block], text, function.statements.size());
      return;
    }
    for (size_t dot = 0; dot != std::string_view::npos; text.remove_prefix(dot + 1)) {
      dot = text.find('.');
      statement.opcode.push_back(text.substr(0, dot));
    }
    while (in_.at(directive)) statement.opcode.push_back(in_.take().text.substr(1));
    in_call_ = statement.opcode[0] == "call";
    statement.operands = read_terms(";", 0);
    function.statements.push_back(std::move(statement));
  }

  void read_label(Block& block, std::string_view name, size_t position) {
    if (in_.accept(".branchtargets"))
      block.branch_targets[name] = read_terms(";", 0);
    else if (in_.accept(".callprototype") || in_.accept(".calltargets"))
      skip_definition();  // a call is checked against the function that it reaches
    else if (!block.labels.emplace(name, position).second)
      in_.fail(message("label {} is defined twice", name));
  }

  std::vector<Term> read_terms(std::string_view closer, int depth) {
    std::vector<Term> terms;
    if (in_.accept(closer)) return terms;
    do terms.push_back(read_term(depth));
    while (in_.accept(","));
    in_.expect(closer);
    return terms;
  }

  Term read_term(int depth) {
    if (depth > kMaxNesting) in_.fail("operands are nested too deeply");
    if (in_.accept("{")) return {.kind = Term::Kind::vector, .parts = read_terms("}", depth + 1)};
    if (in_.accept("[")) {
      Term address{.kind = Term::Kind::address, .parts = read_terms("]", depth + 1)};
      in_.accept(".unified");
      return address;
    }
    if (in_call_ && in_.accept("("))
      return {.kind = Term::Kind::list, .parts = read_terms(")", depth + 1)};
    if (in_.at(string)) return {Term::Kind::string, in_.take().text};
    if (!at_name()) return read_constant(in_);

    Term term = read_name();
    if (in_.accept("|")) return {.kind = Term::Kind::pair, .parts = {term, read_name()}};
    if (const auto vector = vectors_.find(term.name); vector != vectors_.end())
      return vector->second;
    term.bits = read_offset();
    return term;
  }

  [[nodiscard]] bool at_name() const {
    Lexer ahead = in_;
    ahead.accept("!");
    return ahead.at(word) && !ahead.at("WARP_SZ");
  }

  Term read_name() {
    const bool negated = in_.accept("!");
    return {Term::Kind::name, in_.expect(word, "a name").text, 0, negated};
  }

  uint64_t read_offset() {
    if (!in_.at("+") && !in_.at("-")) return 0;
    const Term offset = read_constant(in_);
    if (offset.kind != Term::Kind::integer) in_.fail("an offset must be an integer");
    return offset.bits;
  }

  Lexer in_;
  Module module_;
  Loc loc_;
  std::map<Loc, Loc> last_locs_;  // by position
  std::map<Inlining, int> inlinings_;
  bool in_call_ = false;                      // where parentheses hold a list
  std::map<std::string_view, Term> vectors_;  // the vector registers that are in scope
};

}  // namespace

// LLVM writes the bytes of a file name that are not printable ASCII as octal escapes.
std::string unquote(std::string_view text) {
  std::string result;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    if (text[i] != '\\') {
      result += text[i];
      continue;
    }
    const std::string_view digits = text.substr(++i, 3);
    unsigned code = 0;
    const auto length =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr - digits.data();
    result += length > 0 ? static_cast<char>(code) : text[i];
    if (length > 0) i += length - 1;
  }
  return result;
}

Module read(std::string_view text) { return Reader(text).read_module(); }

Module read_outline(std::string_view text) { return Reader(text).read_outline(); }

}  // namespace ww::sim::ptx
