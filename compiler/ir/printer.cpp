#include "compiler/ir/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/buffer.h"
#include "compiler/ir/expr_printer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/tile_operation.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

bool is_default(const Operand& operand, const Argument& argument) {
  if (operand.is_required || argument.index() != operand.fallback.index()) return false;
  if (const auto* value = std::get_if<Expr>(&argument)) {
    return equal(*value, std::get<Expr>(operand.fallback));
  }
  if (const auto* list = std::get_if<Exprs>(&argument)) return list->empty();
  const auto* word = std::get_if<std::string>(&argument);
  return word == nullptr || *word == std::get<std::string>(operand.fallback);
}

// Flags and small numbers are choices too, and Python writes them without quotes.
bool is_bare(const std::string& word) {
  return word == "True" || word == "False" ||
         (!word.empty() && word.find_first_not_of("0123456789") == std::string::npos);
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) : kernel_(kernel) {}

  std::string print() && {
    signature();
    ++indent_;
    for (const auto& parameter : kernel_.parameters) {
      if (const auto* tensor = std::get_if<Buffer>(&parameter)) match_buffer(*tensor);
    }
    statements(kernel_.host);
    for (const TensorMapDecl& map : kernel_.tensor_maps) tensor_map(map);
    for (const auto& [first, second, or_same] : kernel_.disjoint) {
      line("T.assert_disjoint({}, {}{})", exprs_.name(first), exprs_.name(second),
           or_same ? ", or_same=True" : "");
    }
    line("T.device_entry()");
    launch();
    statements(kernel_.body);
    return std::move(text_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    text_.append(4 * indent_, ' ');
    fmt::format_to(std::back_inserter(text_), text, std::forward<Args>(args)...);
    text_ += '\n';
  }

  const std::string& declare(const Expr& variable) {
    return exprs_.declare(variable.get(), variable.as<Variable>()->name);
  }
  const std::string& declare(const Buffer& buffer) {
    return exprs_.declare(buffer.get(), buffer->name);
  }

  void signature() {
    std::vector<std::string> parameters;
    parameters.reserve(kernel_.parameters.size());
    for (const auto& parameter : kernel_.parameters) {
      parameters.push_back(
          std::visit(Overloaded{
                         [&](const Buffer& tensor) { return declare(tensor) + ": T.handle"; },
                         [&](const Expr& scalar) {
                           return declare(scalar) + ": T." + to_string(scalar.type());
                         },
                     },
                     parameter));
    }
    line("@T.prim_func");
    line("def {}({}):", ExprPrinter().declare(&kernel_, kernel_.name), fmt::join(parameters, ", "));
    for (const Expr& size : kernel_.sizes) {
      line("    {} = T.{}()", declare(size), to_string(size.type()));
    }
  }

  // The shape, the dtype and, where it is not row-major, the placement.
  std::string description(const Buffer& buffer) const {
    std::string text =
        fmt::format("{}, \"{}\"", exprs_.tuple(buffer->shape), to_string(buffer->element));
    if (is_row_major(*buffer)) return text;
    return text + (buffer->layout ? ", layout=" + to_string(*buffer->layout)
                                  : ", strides=" + exprs_.tuple(buffer->strides));
  }

  void match_buffer(const Buffer& tensor) {
    const bool read_early = std::ranges::count(kernel_.read_early, tensor) > 0;
    line("{0} = T.match_buffer({0}, {1}, align={2}{3})", exprs_.name(tensor), description(tensor),
         tensor->alignment, read_early ? ", read_early=True" : "");
  }

  void tensor_map(const TensorMapDecl& map) {
    line(
        "{} = T.tensor_map({}, extents=[{}], byte_strides=[{}], box=[{}], dtype=\"{}\", "
        "byte_offset={}, swizzle_bytes={}, l2_promotion_bytes={}{})",
        declare(map.variable), exprs_.name(map.tensor), exprs_.joined(map.extents),
        exprs_.joined(map.byte_strides), fmt::join(map.box, ", "), name_of(map.dtype),
        exprs_.print(map.byte_offset), map.swizzle_bytes, map.l2_promotion_bytes,
        map.padded ? ", padded=True" : "");
  }

  void launch() {
    std::unordered_set<Special> used;
    walk(kernel_.body, [&](const Stmt& stmt) {
      for_each_expr(stmt, [&](const Expr& expr) {
        walk(expr, [&](const Expr& node) {
          if (const auto* special = node.as<Special>()) used.insert(*special);
        });
      });
    });
    const auto scope_id = [&](std::string_view function, Special x, Exprs extents, size_t least) {
      while (extents.size() > least && extents.back().constant() == 1 &&
             !used.contains(along(x, static_cast<int>(extents.size()) - 1))) {
        extents.pop_back();
      }
      std::vector<std::string_view> names;
      names.reserve(extents.size());
      for (size_t i = 0; i < extents.size(); ++i) {
        names.push_back(ExprPrinter::name(along(x, static_cast<int>(i))));
      }
      if (names.empty()) return;
      line("{} = T.{}([{}])", fmt::join(names, ", "), function, exprs_.joined(extents));
    };
    const auto constants = [](const std::array<int, 3>& extents) {
      return Exprs{integer(extents[0]), integer(extents[1]), integer(extents[2])};
    };
    scope_id("cta_id", Special::cta_x, {kernel_.grid.begin(), kernel_.grid.end()}, 1);
    scope_id("cta_id_in_cluster", Special::cta_in_cluster_x, constants(kernel_.cluster), 0);
    if (used.contains(Special::cluster_x) || used.contains(Special::cluster_y) ||
        used.contains(Special::cluster_z)) {
      Exprs clusters;
      for (size_t i = 0; i < 3; ++i) clusters.push_back(kernel_.grid[i] / kernel_.cluster[i]);
      scope_id("cluster_id", Special::cluster_x, clusters, 1);
    }
    scope_id("thread_id", Special::thread_x, constants(kernel_.block),
             used.contains(Special::thread_x) ? 2 : 1);
    attribute("shared_bytes", kernel_.shared_bytes);
    attribute("min_ctas_per_sm", kernel_.min_ctas_per_sm);
    attribute("max_registers", kernel_.max_registers);
  }

  void attribute(std::string_view name, int value) {
    if (value != 0) line("T.attr({{\"{}\": {}}})", name, value);
  }

  void statements(const Block& block) {
    for (const Stmt& stmt : block) {
      std::visit([&](const auto& kind) { print(kind); }, stmt->kind);
    }
  }

  void suite(const Block& block) {
    ++indent_;
    if (block.empty()) line("pass");
    statements(block);
    --indent_;
  }

  std::string arguments(const Signature& signature, const Arguments& given) const {
    std::vector<std::string> parts;
    bool by_name = false;
    for (size_t i = 0; i < signature.size(); ++i) {
      const Operand& operand = signature[i];
      by_name |= !operand.is_required;
      if (is_default(operand, given[i])) continue;
      std::string text = exprs_.print(given[i]);
      if (operand.name == "src" &&
          (position_of(signature, "axes") || position_of(signature, "axis"))) {
        text = exprs_.print(std::get<Region>(given[i]), /*keeps_units=*/true);
      } else if (operand.kind == Operand::Kind::anything && operand.is_required) {
        text = exprs_.joined(std::get<Exprs>(given[i]));
        if (text.empty()) continue;
      } else if (operand.kind == Operand::Kind::choice &&
                 is_bare(std::get<std::string>(given[i]))) {
        text = std::get<std::string>(given[i]);
      }
      parts.push_back(by_name ? fmt::format("{}={}", operand.name, text) : text);
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  void print(const Let& let) {
    const std::string value = exprs_.print(let.value);
    line("{}: T.let = {}", declare(let.variable), value);
  }

  void print(const Allocate& allocation) {
    const Buffer& buffer = allocation.buffer;
    if (buffer->is_scalar) return line("{}: T.{}", declare(buffer), to_string(buffer->element));
    if (buffer->holders && buffer->space == Space::local) {
      return line("{} = Tx.{}.alloc_tile({})", declare(buffer), name_of(*buffer->holders),
                  description(buffer));
    }
    const std::string maker =
        buffer->holders ? fmt::format("Tx.{}", name_of(*buffer->holders)) : "T";
    line("{} = {}.alloc_{}({}, align={})", declare(buffer), maker, name_of(buffer->space),
         description(buffer), buffer->alignment);
  }

  void print(const View& view) {
    const Buffer& buffer = view.buffer;
    const bool promises = buffer->alignment > buffer->element.bytes();
    line("{} = T.decl_buffer({}, {}={}{})", declare(buffer), description(buffer),
         buffer->space == Space::tmem ? "scope=\"tmem\", allocated_addr" : "data",
         exprs_.print(view.address), promises ? fmt::format(", align={}", buffer->alignment) : "");
  }

  void print(const Store& store) {
    const std::string value = exprs_.print(store.value);
    if (store.value.type() == store.buffer->element) {
      return line("{} = {}", exprs_.print(load(store.buffer, store.indices)), value);
    }
    line("{}.vstore([{}], {})", exprs_.name(store.buffer), exprs_.joined(store.indices), value);
  }

  void print(const Call& call) {
    const std::string given = arguments(call.instruction->operands, call.arguments);
    line("{}T.{}({})", call.result ? declare(call.result) + ": T.let = " : "",
         call.instruction->name, given);
  }

  void print(const TileOp& op) {
    line("{}({})", spelling_of(op), arguments(op.operation->operands, op.arguments));
  }

  void print(const If& branch, std::string_view keyword = "if") {
    line("{} {}:", keyword, exprs_.print(branch.condition));
    suite(branch.then);
    if (branch.otherwise.size() == 1 && branch.otherwise[0].as<If>()) {
      print(*branch.otherwise[0].as<If>(), "elif");
    } else if (!branch.otherwise.empty()) {
      line("else:");
      suite(branch.otherwise);
    }
  }

  void print_grid(const For& outermost) {
    std::vector<std::string> names;
    Exprs extents;
    const Block* body = nullptr;
    for (const For* loop = &outermost; loop != nullptr && loop->sharers == outermost.sharers;
         loop = body->size() == 1 ? body->front().as<For>() : nullptr) {
      names.push_back(declare(loop->variable));
      extents.push_back(loop->end);
      body = &loop->body;
    }
    line("for {} in Tx.{}.grid({}):", fmt::join(names, ", "), name_of(*outermost.sharers),
         exprs_.joined(extents));
    suite(*body);
  }

  void print(const For& loop) {
    if (loop.sharers) return print_grid(loop);
    Exprs bounds{loop.begin, loop.end, loop.step};
    if (loop.step.constant() == 1) bounds.pop_back();
    if (bounds.size() == 2 && loop.begin.constant() == 0) bounds.erase(bounds.begin());
    if (loop.stages > 0) {
      line("for {} in T.pipelined({}, stages={}):", declare(loop.variable), exprs_.joined(bounds),
           loop.stages);
      return suite(loop.body);
    }
    constexpr std::array<std::string_view, 5> kForms{"range({})", "T.serial({}, unroll=False)",
                                                     "T.serial({}, unroll=True)", "T.unroll({})",
                                                     "T.vectorized({})"};
    line(
        "for {} in {}:", declare(loop.variable),
        fmt::format(fmt::runtime(kForms[static_cast<size_t>(loop.unroll)]), exprs_.joined(bounds)));
    suite(loop.body);
  }

  void print(const While& loop) {
    line("while {}:", exprs_.print(loop.condition));
    suite(loop.body);
  }

  void print(Jump jump) {
    constexpr std::array<std::string_view, 3> kWords{"break", "continue", "return"};
    line("{}", kWords[static_cast<size_t>(jump)]);
  }

  void print(const Assert& check) {
    line("assert {}{}", exprs_.print(check.condition),
         check.message.empty() ? "" : ", " + quoted(check.message));
  }

  void print(const Role& role) {
    line("with T.role({}, warps={}{}):", quoted(role.name), role.warps,
         role.registers == 0 ? "" : fmt::format(", registers={}", role.registers));
    suite(role.body);
  }

  const Kernel& kernel_;
  ExprPrinter exprs_;
  std::string text_;
  size_t indent_ = 0;
};

}  // namespace

std::string to_source(const Kernel& kernel) { return KernelPrinter(kernel).print(); }

std::string fingerprint(const Kernel& kernel) {
  std::string text = to_source(kernel);
  // A chain of calls is spelled out only as far as a site that has been.
  std::unordered_map<const Site*, size_t> numbers{{nullptr, 0}};
  const auto add = [&](const Location& location) {
    const Site* site = location.get();
    for (; numbers.emplace(site, numbers.size()).second; site = site->caller.get()) {
      fmt::format_to(std::back_inserter(text), "{} {} {} {};", site->file, site->function,
                     site->line, site->column);
    }
    text += std::to_string(numbers[site]) + '\n';
  };
  add(kernel.location);
  for (const Warning& warning : kernel.warnings) {
    text += warning.cause;
    add(warning.location);
  }
  walk(kernel.body, [&](const Stmt& stmt) {
    add(stmt->location);
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        if (const auto* read = node.as<Load>()) add(read->location);
      });
    });
  });
  return text;
}

}  // namespace ww::compiler
