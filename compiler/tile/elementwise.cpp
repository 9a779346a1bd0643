// Elementwise operations. A result in registers is computed where it lies, so every register
// operand must already be in the same thread; a result in memory is dealt out to the scope.
#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/analysis/overlap.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/clipping.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/numbers.h"
#include "compiler/tile/threads.h"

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

  // Its dimension that follows this one of the result, or -1 if it repeats along that.
  int following(int dimension) const {
    const auto found = std::ranges::find(follows, dimension);
    return found != follows.end() ? static_cast<int>(found - follows.begin()) : -1;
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

// Wide enough for every operand. A constant takes the tiles' type.
DType working_type(const Elementwise& work, std::string_view operation) {
  DType widest = work.result.buffer->element.dtype;
  // Wrapping sums and products are the same whatever the signs, and an order is not.
  const bool orders = operation == "maximum" || operation == "minimum";
  for (const Input& input : work.inputs) {
    const auto* source = std::get_if<Source>(&input);
    const Expr* value = std::get_if<Expr>(&input);
    if (value != nullptr && (value->constant() || value->as<FloatConstant>())) continue;
    const DType dtype =
        source != nullptr ? source->tile.buffer->element.dtype : value->type().dtype;
    if (operation == "cast" && dtype == widest) return dtype;
    if (is_integer(widest) && is_integer(dtype) && !orders) {
      if (bits_of(dtype) > bits_of(widest)) widest = dtype;
      continue;
    }
    widest = promoted(widest, dtype);
    // Two integers may each be too large for a 16-bit float, though their difference is not.
    if (source != nullptr && is_float(widest) && !is_float(dtype) && bits_of(dtype) > 8) {
      widest = promoted(widest, DType::float32);
    }
  }
  if (!Type(widest).is_storage_only()) return widest;
  return is_float(widest) ? DType::float32 : DType::int32;
}

// Only Tx.cast may drop a fraction.
void keep_fractions(Elementwise& work) {
  const Buffer& result = work.result.buffer;
  for (const Input& input : work.inputs) {
    if (const auto* source = std::get_if<Source>(&input))
      check_keeps_fractions(result, source->tile.buffer);
  }
  for (Input& input : work.inputs) {
    auto* value = std::get_if<Expr>(&input);
    if (value == nullptr || is_float(result->element.dtype)) continue;
    *value = converted_whole(*value, is_float(work.working) ? result->element.dtype : work.working,
                             result->name);
  }
}

// The operation as the instruction of its name, which takes a rounding mode.
Expr rounded(const TileSite& site, Builder& code, const Exprs& values) {
  const auto call = [&](Arguments operands) {
    operands.emplace_back(site.choice("rounding_mode"));
    return code.call(fmt::format("ptx.{}", site.op.operation->name), {operands});
  };
  const int lanes = values[0].type().lanes;
  // ptxas would fuse a packed product into a sum.
  if (lanes == 2 && site.target.has(Feature::packed_float32) && site.op.operation->name != "mul") {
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
  const std::string_view operation = site.op.operation->name;
  for (size_t i = 0; i < site.op.arguments.size(); ++i) {
    const Argument& argument = site.op.arguments[i];
    const auto* value = std::get_if<Expr>(&argument);
    if (value != nullptr && site.op.operation->operands[i].name != "fill")
      work.inputs.emplace_back(*value);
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
  work.working = working_type(work, operation);
  if (operation != "cast") keep_fractions(work);
  for (Input& input : work.inputs) {
    if (auto* value = std::get_if<Expr>(&input)) *value = code.let("scalar", *value);
  }
  if (argument<std::string>(site.op, "rounding_mode") != nullptr) {
    if (work.working != DType::float32) return refuse("rounding_mode= is for float32");
    work.compute = [&](const Exprs& values) { return rounded(site, code, values); };
  }
  return work;
}

// How many neighbours in a run of `length` one step computes: those of a word, or a float32 pair
// where the target has packed arithmetic.
int lanes_of(const Elementwise& work, int64_t length, const TileSite& site) {
  const std::string_view name = site.op.operation->name;
  const bool has_pairs = site.target.has(Feature::packed_float32) &&
                         work.working == DType::float32 &&
                         (name == "add" || name == "sub" || name == "mul" || name == "fma");
  int lanes = std::max(32 / work.result.bits(), has_pairs ? 2 : 1);
  for (const Input& input : work.inputs) {
    const auto* source = std::get_if<Source>(&input);
    if (source != nullptr && source->tile.bits() < 8) {
      lanes = std::max(lanes, source->tile.buffer->element.has_4_bit_integers() ? 8 : 2);
    }
    if (source != nullptr && name == "cast" &&
        source->tile.buffer->element.dtype == DType::bfloat16) {
      lanes = std::max(lanes, 2);
    }
    if (source != nullptr && source->tile.buffer->element.is_bool()) return 1;
  }
  if (work.result.buffer->element.is_bool() || work.working == DType::boolean) return 1;
  while (length % lanes != 0) lanes /= 2;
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
    bool is_packed = element.bits() < 32 && first * element.bits() % 8 == 0;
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

// A source in memory, for a thread that works on runs of `length` along the result's `dimension`.
// Each element is loaded once, in the widest access that is safe.
class MemorySource {
 public:
  MemorySource(const TileSite& site, const Source& source, int dimension, int64_t length)
      : source_(source),
        dimension_(source.following(dimension)),
        width_(dimension_ < 0 ? 1
                              : static_cast<int>(std::gcd<int64_t>(
                                    length, source.tile.vector_limit(dimension_, site.known)))),
        clipped_(site, source.tile, std::max(dimension_, 0)) {}

  // `lanes` elements from the result's coordinates `own + offset` on. `own` is always the same.
  Expr read(Builder& code, const Exprs& own, const Shape& offset, int lanes) {
    const DType dtype = source_.tile.buffer->element.dtype;
    Shape first = source_.coordinates(offset, 0);
    if (dimension_ < 0) return cast({dtype, lanes}, run_at(code, own, first));
    const int64_t within = first[dimension_] % width_;
    first[dimension_] -= within;
    Exprs runs;
    for (int i = 0; i < lanes; i += width_, first[dimension_] += width_)
      runs.push_back(run_at(code, own, first));
    return piece_of(runs, {dtype, lanes}, within / lanes);
  }

 private:
  Expr run_at(Builder& code, const Exprs& own, const Shape& first) {
    const Exprs start = source_.coordinates(own, integer(0));
    if (loaded_.empty() && width_ * source_.tile.bits() >= 8) clipped_.anchor(code, start);
    Expr& run = loaded_[first];
    if (!run)
      run = code.let("loaded", clipped_.read(start + first, run_type(source_.tile, width_)));
    return run;
  }

  const Source& source_;
  int dimension_;
  int width_;
  ClippedTile clipped_;
  std::map<Shape, Expr> loaded_;
};

using MemorySources = std::unordered_map<const Source*, MemorySource>;

MemorySources in_memory(const TileSite& site, const Elementwise& work, int dimension,
                        int64_t length) {
  MemorySources sources;
  for (const Input& input : work.inputs) {
    const auto* source = std::get_if<Source>(&input);
    if (source == nullptr || source->tile.space() == Space::local) continue;
    sources.try_emplace(source, site, *source, dimension, length);
  }
  return sources;
}

// As wide as any operand can take, since a narrower one can go in several accesses.
Runs runs_of(const Elementwise& work, const Analyzer& known) {
  const auto best_of = [&](int dimension, const auto& merit) {
    int best = merit(work.result, dimension);
    for (const Input& input : work.inputs) {
      const auto* source = std::get_if<Source>(&input);
      const int own = source != nullptr ? source->following(dimension) : -1;
      if (own >= 0) best = std::max<int>(best, merit(source->tile, own));
    }
    return best;
  };
  return widest_runs(
      work.result.shape,
      [&](int d) {
        return best_of(d, [&](const Tile& tile, int own) { return tile.vector_limit(own, known); });
      },
      [&](int d) { return best_of(d, std::mem_fn(&Tile::coalesces)) != 0; });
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
    is_in_place |=
        aliasing_of(whole(source->tile.buffer), site.region("dst"), site.known).overlap !=
        Overlap::none;
  }

  const Registers registers(work->result, code);
  const Exprs own = named(code, fragment->coordinates(special(Special::thread_rank)));
  const auto [dimension, length] = fragment->run();
  const int lanes = lanes_of(*work, length, site);
  MemorySources memory = in_memory(site, *work, dimension, length);
  std::vector<std::pair<int64_t, Expr>> results;
  for (size_t i = 0; i < fragment->slots().size(); i += lanes) {
    const auto slots = std::span(fragment->slots()).subspan(i, lanes);
    const Expr value = work->evaluate(lanes, [&](const Source& source) {
      const auto local = locals.find(&source);
      return local != locals.end()
                 ? local->second.read(slots)
                 : memory.at(&source).read(code, own, slots[0].coordinates, lanes);
    });
    // Where the result overlaps a source, all is read before anything is written.
    const int per_word = std::max(32 / work->result.bits(), 1);
    const bool is_split = lanes > per_word;
    const Expr held = is_in_place || is_split ? code.let("value", value) : value;
    if (!is_split) results.emplace_back(slots[0].index, held);
    for (int lane = 0; is_split && lane < lanes; lane += per_word) {
      const Type word(held.type().dtype, per_word);
      results.emplace_back(slots[lane].index, per_word == 1
                                                  ? extract(held, lane)
                                                  : piece_of({&held, 1}, word, lane / per_word));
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
  const Runs runs = runs_of(*work, site.known);
  const int width = std::gcd(runs.width, result.vector_limit(runs.dimension, site.known));
  const int lanes = lanes_of(*work, runs.width, site);
  if (width * result.bits() < 8)
    return refuse("the tile of {} is not made of whole bytes", result.name());

  const auto offset = [&](int64_t along) {
    Shape coordinates(result.rank());
    coordinates[runs.dimension] = along;
    return coordinates;
  };
  const auto compute = [&](const Exprs& at) {
    MemorySources memory = in_memory(site, *work, runs.dimension, runs.width);
    Exprs values;
    for (int i = 0; i < runs.width; i += lanes) {
      values.push_back(code.let("value", work->evaluate(lanes, [&](const Source& source) {
        return memory.at(&source).read(code, at, offset(i), lanes);
      })));
    }
    return values;
  };
  deal_out(site, code, runs, compute, [&](const Exprs& at, const Exprs& values) {
    ClippedTile clipped(site, result, runs.dimension);
    clipped.anchor(code, at);
    for (int i = 0; i < runs.width; i += width) {
      clipped.write(code, at + offset(i), piece_of(values, run_type(result, width), i / width));
    }
  });
  synchronise(site.op.scope, code);
  return code.close();
}

}  // namespace ww::compiler
