// Elementwise operations. A result in registers is computed where it lies, so every register
// operand must already be in the same thread; a result in memory is dealt out to the scope.
#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"

namespace ww::compiler {
namespace {

// A tile operand, lined up with the result.
struct Source {
  Tile tile;
  std::vector<int> follows;  // for each dimension, the result's that it follows, or -1 if it is 1

  template <class Coordinates>
  Coordinates coordinates(const Coordinates& result,
                          const typename Coordinates::value_type& zero) const {
    Coordinates own;
    own.reserve(follows.size());
    for (const int dimension : follows) own.push_back(dimension < 0 ? zero : result[dimension]);
    return own;
  }
};

using Input = std::variant<Expr, Source>;

// Shapes match when they do without their unit dimensions, and otherwise broadcast as in NumPy.
Source lined_up(Tile tile, const Tile& result) {
  std::vector<int> wide;
  for (int d = 0; d < result.rank(); ++d) {
    if (result.shape[d] != 1) wide.push_back(d);
  }
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  const bool is_alike = squeezed(tile.shape) == squeezed(result.shape);
  Source source{std::move(tile)};
  auto next = wide.begin();
  for (int d = 0; d < source.tile.rank(); ++d) {
    const int64_t extent = source.tile.shape[d];
    const int aligned = d + result.rank() - source.tile.rank();
    if (extent != 1 && !is_alike && (aligned < 0 || result.shape[aligned] != extent)) {
      throw error("the {} tile of {} does not broadcast to the {} tile of {}",
                  source.tile.shape_text(), source.tile.name(), result.shape_text(), result.name())
          .with_fix("line the shapes up from their last dimension, with 1 where a source repeats");
    }
    source.follows.push_back(extent == 1 ? -1 : is_alike ? *next++ : aligned);
  }
  return source;
}

struct Elementwise {
  Tile result;
  std::vector<Input> inputs;
  DType working = DType::float32;
  std::function<Expr(const Exprs&)> compute;

  // `lanes` elements of the result, from a function that reads as many of a source.
  Expr evaluate(int lanes, const std::function<Expr(const Source&)>& read) const {
    Exprs values;
    for (const Input& input : inputs) {
      const auto* source = std::get_if<Source>(&input);
      values.push_back(
          cast({working, lanes}, source != nullptr ? read(*source) : std::get<Expr>(input)));
    }
    return cast({result.buffer->element.dtype, lanes}, compute(values));
  }
};

// Wide enough for every operand. A constant takes the tiles' type, unless it brings a fraction.
DType working_type(const Elementwise& work) {
  DType widest = work.result.buffer->element.dtype;
  const auto include = [&](DType dtype) {
    const auto rank = [](DType d) { return std::pair(is_float(d), bits_of(d)); };
    if (is_float(dtype) && dtype != widest && rank(dtype) == rank(widest)) dtype = DType::float32;
    if (rank(dtype) > rank(widest)) widest = dtype;
  };
  for (const Input& input : work.inputs) {
    if (const auto* source = std::get_if<Source>(&input)) {
      include(source->tile.buffer->element.dtype);
    }
  }
  for (const Input& input : work.inputs) {
    const auto* value = std::get_if<Expr>(&input);
    if (value == nullptr || value->constant() || (value->as<FloatConstant>() && is_float(widest))) {
      continue;
    }
    include(value->type().dtype);
  }
  return Type(widest).is_storage_only() ? DType::float32 : widest;
}

// The operation as the instruction of its name, which takes a rounding mode.
Expr rounded(const TileSite& site, Builder& code, const Exprs& values) {
  const auto call = [&](Arguments operands) {
    operands.emplace_back(site.choice("rounding_mode"));
    return code.call(fmt::format("ptx.{}", site.op.operation->name), {operands});
  };
  const int lanes = values[0].type().lanes;
  if (lanes == 2 && site.target.has(Feature::packed_float32)) {
    return call({values.begin(), values.end()});
  }
  Exprs results;
  for (int lane = 0; lane < lanes; ++lane) {
    Arguments operands;
    for (const Expr& value : values) operands.emplace_back(extract(value, lane));
    results.push_back(call(operands));
  }
  return vector_of(results);
}

OrRefusal<Elementwise> gather(const TileSite& site, Builder& code) {
  Elementwise work{make_tile(site.region("dst"), site.known, UnitDimensions::keep)};
  work.compute = site.op.operation->compute;
  for (size_t i = 0; i < site.op.arguments.size(); ++i) {
    const Argument& argument = site.op.arguments[i];
    if (const auto* value = std::get_if<Expr>(&argument)) {
      work.inputs.emplace_back(code.let("scalar", *value));
    }
    const auto* region = std::get_if<Region>(&argument);
    if (region == nullptr) continue;
    if (region->buffer->space == Space::tmem) {
      return refuse("cannot reach {} in tensor memory", region->buffer->name);
    }
    if (!region->buffer->element.is_scalar()) {
      return refuse("{} holds vectors: view it as scalars", region->buffer->name);
    }
    if (i == 0) continue;
    work.inputs.emplace_back(
        lined_up(make_tile(*region, site.known, UnitDimensions::keep), work.result));
  }
  work.working = working_type(work);
  if (argument<std::string>(site.op, "rounding_mode") != nullptr) {
    if (work.working != DType::float32) return refuse("rounding_mode= is for float32");
    work.compute = [&](const Exprs& values) { return rounded(site, code, values); };
  }
  return work;
}

bool share_storage(const Tile& a, const Tile& b, const Analyzer& known) {
  return known.storage(a.buffer).root == known.storage(b.buffer).root;
}

// How many neighbouring registers one step computes: those of a word, or a float32 pair where the
// target has packed arithmetic.
int lanes_of(const Elementwise& work, const Fragment& fragment, const TileSite& site) {
  const std::string_view name = site.op.operation->name;
  const bool has_pairs = site.target.has(Feature::packed_float32) &&
                         work.working == DType::float32 &&
                         (name == "add" || name == "sub" || name == "mul" || name == "fma");
  int lanes = std::max(32 / work.result.bits(), has_pairs ? 2 : 1);
  for (const Input& input : work.inputs) {
    const auto* source = std::get_if<Source>(&input);
    if (source != nullptr && source->tile.bits() < 8) lanes = std::max(lanes, 2);
  }
  if (work.result.buffer->element.is_bool() || work.working == DType::boolean) return 1;
  while (fragment.run().length % lanes != 0) lanes /= 2;
  return lanes;
}

// A source's registers, as the thread that computes an element finds them.
class LocalSource {
 public:
  LocalSource(const Source& source, Fragment fragment, Builder& code)
      : source_(source), fragment_(std::move(fragment)), registers_(source.tile, code) {}

  bool is_beside(const Fragment& result) const {
    const int threads = std::max(result.threads(), fragment_.threads());
    for (int thread = 0; thread < threads; ++thread) {
      if (fragment_.coordinates(thread) != source_.coordinates(result.coordinates(thread), 0)) {
        return false;
      }
    }
    return std::ranges::all_of(result.slots(),
                               [&](const auto& slot) { return index(slot).has_value(); });
  }

  Expr read(std::span<const Fragment::Slot> slots) const {
    const Type element = source_.tile.buffer->element;
    const int64_t first = index(slots[0]).value_or(0);
    bool is_packed = element.bits() < 32;
    for (size_t i = 0; i < slots.size(); ++i) {
      is_packed &= index(slots[i]) == first + static_cast<int64_t>(i);
    }
    if (is_packed) {
      return registers_.read(first, Type(element.dtype, static_cast<int>(slots.size())));
    }
    Exprs lanes;
    for (const auto& slot : slots) lanes.push_back(registers_.read(index(slot).value_or(0)));
    return vector_of(lanes);
  }

 private:
  std::optional<int64_t> index(const Fragment::Slot& slot) const {
    return fragment_.register_at(source_.coordinates(slot.coordinates, 0));
  }

  const Source& source_;
  Fragment fragment_;
  Registers registers_;
};

Expr read_memory(const Source& source, const Exprs& coordinates, const Location& location) {
  return load(source.tile.buffer, source.tile.indices(source.coordinates(coordinates, integer(0))),
              {}, location);
}

}  // namespace

Lowering elementwise_in_registers(const TileSite& site) {
  if (site.region("dst").buffer->space != Space::local) {
    return refuse("needs its result in registers");
  }
  Builder code = site.builder();
  const auto work = gather(site, code);
  if (!work) return work.refusal();
  const auto fragment = Fragment::of(work->result, site.known);
  if (!fragment) return fragment.refusal();

  std::unordered_map<const Source*, LocalSource> locals;
  bool is_in_place = false;
  for (const Input& input : work->inputs) {
    const auto* source = std::get_if<Source>(&input);
    if (source == nullptr || source->tile.space() != Space::local) continue;
    const auto own = Fragment::of(source->tile, site.known);
    if (!own) return own.refusal();
    if (!locals.try_emplace(source, *source, *own, code).first->second.is_beside(*fragment)) {
      return refuse("the layouts of {} and {} put an element in different threads",
                    source->tile.name(), work->result.name());
    }
    is_in_place |= share_storage(source->tile, work->result, site.known);
  }

  const Registers registers(work->result, code);
  const Exprs own = named(code, fragment->coordinates(special(Special::thread_rank)));
  const int lanes = lanes_of(*work, *fragment, site);
  std::vector<std::pair<int64_t, Expr>> results;
  for (size_t i = 0; i < fragment->slots().size(); i += lanes) {
    const auto slots = std::span(fragment->slots()).subspan(i, lanes);
    const Expr value = work->evaluate(lanes, [&](const Source& source) {
      if (const auto local = locals.find(&source); local != locals.end()) {
        return local->second.read(slots);
      }
      Exprs elements;
      for (const auto& slot : slots) {
        elements.push_back(read_memory(source, own + slot.coordinates, site.location));
      }
      return vector_of(elements);
    });
    // Where the result overlaps a source, all is read before anything is written.
    const bool is_split = lanes > 1 && work->result.bits() >= 32;
    const Expr held = is_in_place || is_split ? code.let("value", value) : value;
    if (!is_split) results.emplace_back(slots[0].index, held);
    for (int lane = 0; is_split && lane < lanes; ++lane) {
      results.emplace_back(slots[lane].index, extract(held, lane));
    }
  }
  for (const auto& [index, value] : results) registers.write(index, value);
  return code.close();
}

Lowering elementwise_in_memory(const TileSite& site) {
  if (site.region("dst").buffer->space == Space::local) {
    return refuse("needs its result in shared or global memory");
  }
  Builder code = site.builder();
  const auto work = gather(site, code);
  if (!work) return work.refusal();
  const Tile& result = work->result;
  for (const Input& input : work->inputs) {
    const auto* source = std::get_if<Source>(&input);
    if (source == nullptr || source->tile.space() != Space::local) continue;
    return refuse("{} is in registers: compute there, and then Tx.copy", source->tile.name());
  }
  deal_out(site, code, result.shape, result.rank() - 1, 1, [&](const Exprs& at) {
    code.store(result.buffer, result.indices(at), work->evaluate(1, [&](const Source& source) {
      return read_memory(source, at, site.location);
    }));
  });
  synchronise(site, code);
  return code.close();
}

}  // namespace ww::compiler
