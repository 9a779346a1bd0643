// A recursive-descent reader for PTX's grammar. What an opcode means is left to isa/.
#include <algorithm>
#include <bit>
#include <charconv>

#include "runtime/sim/message.h"
#include "runtime/sim/ptx/error.h"
#include "runtime/sim/ptx/lexer.h"
#include "runtime/sim/ptx/outline.h"

namespace ww::sim::ptx {
namespace {

using enum Token::Kind;

constexpr uint64_t kMaxVariableBytes = 1 << 26;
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

std::optional<Term> parse_number(std::string_view text) {
  const auto whole = [&](std::from_chars_result result) {
    return result.ec == std::errc{} && result.ptr == text.data() + text.size();
  };
  Term term;
  int base = text.starts_with('0') ? 8 : 10;
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | ' ' : 0;
  if (prefix == 'x' || prefix == 'b' || prefix == 'f' || prefix == 'd') {
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f') term.kind = Term::Kind::float32;
    if (prefix == 'd') term.kind = Term::Kind::float64;
    text.remove_prefix(2);
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    if (!whole(std::from_chars(text.data(), text.data() + text.size(), value))) return std::nullopt;
    return Term{.kind = Term::Kind::float64, .bits = std::bit_cast<uint64_t>(value)};
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  if (!whole(std::from_chars(text.data(), text.data() + text.size(), term.bits, base)))
    return std::nullopt;
  return term;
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
        Kernel kernel = read_heading();
        if (in_.at("{")) module_.kernels.push_back(std::move(kernel));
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
    } else if (in_.accept(".section") || in_.accept(".func")) {
      skip_definition();
    } else if (in_.accept(".pragma")) {
      skip_pragma();
    } else if (in_.accept(".entry")) {
      read_kernel();
    } else if (!in_.accept(".visible") && !in_.accept(".extern") && !in_.accept(".weak") &&
               !in_.accept(".common")) {
      for (Variable& variable : read_variables()) module_.variables.push_back(std::move(variable));
    }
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
      if ((text == "}" || text == ";") && depth <= 0) return;
    }
  }

  void skip_pragma() {
    do in_.expect(string, "a string");
    while (in_.accept(","));
    in_.expect(";");
  }

  uint32_t read_count() {
    const auto term = in_.at(number) ? parse_number(in_.peek().text) : std::nullopt;
    if (!term || term->kind != Term::Kind::integer || term->bits > INT32_MAX)
      in_.fail_expecting("a count");
    in_.take();
    return static_cast<uint32_t>(term->bits);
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
      } else if (*space != Space::reg && (in_.at(".v2") || in_.at(".v4"))) {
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
      append_initial(variable, read_term(0));
      if (variable.bytes == 0) variable.bytes = static_cast<uint32_t>(variable.initial.size());
      if (variable.initial.size() > variable.bytes)
        in_.fail(message("{} has too many initial values", variable.name));
    }
    return variable;
  }

  void append_initial(Variable& variable, const Term& term) {
    if (term.kind == Term::Kind::vector) {
      for (const Term& part : term.parts) append_initial(variable, part);
      return;
    }
    if (term.kind == Term::Kind::name || term.kind > Term::Kind::float64)
      in_.fail("only numbers are modelled as initial values");
    uint64_t bits = term.bits;
    if (term.kind == Term::Kind::float64 && variable.type.bits == 32)
      bits = encode(kF32, std::bit_cast<double>(bits));
    for (int i = 0; i < variable.type.bytes(); ++i, bits >>= 8)
      variable.initial.push_back(static_cast<std::byte>(bits));
  }

  std::vector<Variable> read_variables() {
    const Variable kind = read_variable_kind();
    std::vector<Variable> variables;
    do variables.push_back(read_variable(kind));
    while (in_.accept(","));
    in_.expect(";");
    return variables;
  }

  Kernel read_heading() {
    Kernel kernel{.name = in_.expect(word, "the kernel's name").text};
    if (in_.accept("(") && !in_.accept(")")) {
      do {
        if (!in_.at(".param")) in_.fail_expecting("'.param'");
        kernel.parameters.push_back(read_variable(read_variable_kind()));
      } while (in_.accept(","));
      in_.expect(")");
    }
    while (in_.at(directive)) read_launch_bound(kernel);
    return kernel;
  }

  void read_kernel() {
    Kernel kernel = read_heading();
    if (in_.accept(";")) return;
    loc_ = {};
    read_block(kernel, -1, 0);
    module_.kernels.push_back(std::move(kernel));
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

  void read_block(Kernel& kernel, int parent, int depth) {
    if (depth > kMaxNesting) in_.fail("blocks are nested too deeply");
    in_.expect("{");
    const int block = static_cast<int>(kernel.blocks.size());
    kernel.blocks.push_back({.parent = parent});
    while (!in_.accept("}")) {
      if (in_.at("{"))
        read_block(kernel, block, depth + 1);
      else if (in_.at(directive))
        read_directive(kernel.blocks[block]);
      else
        read_statement(kernel, block);
    }
  }

  void read_directive(Block& block) {
    if (in_.accept(".loc")) {
      for (int* field : {&loc_.file, &loc_.line, &loc_.column})
        *field = static_cast<int>(read_count());
      if (in_.at(",")) in_.skip_rest_of(in_.peek().line);
    } else if (in_.accept(".pragma")) {
      skip_pragma();
    } else {
      for (const Variable& variable : read_variables())
        if (!(variable.numbered > 0 ? block.families : block.variables)
                 .emplace(variable.name, variable)
                 .second)
          throw PtxError(variable.line, message("{} is declared twice", variable.name));
    }
  }

  void read_statement(Kernel& kernel, int block) {
    Statement statement{.block = block, .line = in_.peek().line, .loc = loc_};
    if (in_.accept("@")) {
      const bool negated = in_.accept("!");
      statement.guard = {Term::Kind::name, in_.expect(word, "a predicate").text, 0, negated};
    }
    std::string_view text = in_.expect(word, "an instruction").text;
    if (!statement.guard && in_.accept(":")) {
      read_label(kernel.blocks[block], text, kernel.statements.size());
      return;
    }
    for (size_t dot = 0; dot != std::string_view::npos; text.remove_prefix(dot + 1)) {
      dot = text.find('.');
      statement.opcode.push_back(text.substr(0, dot));
    }
    while (in_.at(directive)) statement.opcode.push_back(in_.take().text.substr(1));
    statement.operands = read_terms(";", 0);
    kernel.statements.push_back(std::move(statement));
  }

  void read_label(Block& block, std::string_view name, size_t position) {
    if (in_.accept(".branchtargets"))
      block.branch_targets[name] = read_terms(";", 0);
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
    if (in_.accept("[")) return {.kind = Term::Kind::address, .parts = read_terms("]", depth + 1)};
    if (in_.accept("(")) return {.kind = Term::Kind::list, .parts = read_terms(")", depth + 1)};
    if (in_.at(string)) return {Term::Kind::string, in_.take().text};

    Term term = read_atom();
    if (in_.accept("|")) return {.kind = Term::Kind::pair, .parts = {term, read_atom()}};
    while (in_.accept("+") || in_.at("-")) {
      const Term offset = read_atom();
      if (offset.kind != Term::Kind::integer) in_.fail("an offset must be an integer");
      term.bits += offset.bits;
    }
    return term;
  }

  Term read_atom() {
    const bool negated = in_.accept("!");
    if (negated || in_.at(word))
      return {Term::Kind::name, in_.expect(word, "a name").text, 0, negated};
    const bool negative = in_.accept("-");
    auto term = in_.at(number) ? parse_number(in_.peek().text) : std::nullopt;
    if (!term) in_.fail_expecting("an operand");
    in_.take();
    if (negative && term->kind == Term::Kind::integer) term->bits = -term->bits;
    if (negative && term->kind == Term::Kind::float32) term->bits ^= 1ULL << 31;
    if (negative && term->kind == Term::Kind::float64) term->bits ^= 1ULL << 63;
    return *term;
  }

  Lexer in_;
  Module module_;
  Loc loc_;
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
