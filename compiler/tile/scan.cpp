// Running sums along a dimension of a register tile, whatever its layout.
//
// The coordinate's digits are taken in turn, the fastest first. Before each, every element has the
// running sum within its block, and each block has its total. The digit joins some blocks into
// one: in registers, by shuffles, or through scratch memory.
#include <bit>
#include <map>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/numbers.h"
#include "compiler/tile/reduction.h"
#include "compiler/tile/spread.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

// Each by the coordinates of its first element in the first thread.
using Values = std::map<Shape, Expr>;

class Scan {
 public:
  Scan(const TileSite& site, Builder& code, Spread spread, int axis, const Values& terms)
      : site_(site),
        code_(code),
        spread_(std::move(spread)),
        axis_(axis),
        sums_(terms),
        totals_(terms) {}

  Values run() && {
    const bool has_whole_warps = site_.kernel.threads() % kWarpThreads == 0;
    for (auto [extent, stride, order] : spread_.digits(axis_)) {
      if (stride == 0) {
        join_registers(extent);
        continue;
      }
      const bool has_lanes = has_whole_warps && kWarpThreads % stride == 0;
      const int64_t lanes = has_lanes ? std::gcd(extent, kWarpThreads / stride) : 1;
      if (lanes > 1) join_lanes({stride, lanes});
      if (extent > lanes) join_warps({stride * lanes, extent / lanes});
    }
    return std::move(sums_);
  }

 private:
  Shape block_of(Shape at) const {
    at[axis_] -= at[axis_] % size_;
    return at;
  }

  // Adds to each element what comes `before` its block, where anything does.
  void advance(const Values& before, Values totals, int64_t blocks) {
    for (auto& [at, sum] : sums_) {
      const auto found = before.find(block_of(at));
      if (found != before.end()) sum = code_.let("sum", found->second + sum);
    }
    totals_ = std::move(totals);
    size_ *= blocks;
  }

  void join_registers(int64_t count) {
    Values before;
    Values joined;
    for (const auto& [at, total] : totals_) {
      Shape first = at;
      first[axis_] -= first[axis_] % (size_ * count);
      Expr& sum = joined[first];
      if (sum) before[at] = sum;
      sum = sum ? code_.let("total", sum + total) : total;
    }
    advance(before, std::move(joined), count);
  }

  void join_lanes(const ThreadDigit& digit) {
    const Expr own = code_.let("place", digit.of(site_.thread()));
    const Expr lane = site_.thread() % kWarpThreads;
    const auto from = [&](const Expr& value, const Expr& place) {
      return shuffled(code_, "idx", value, lane + (place - own) * digit.stride);
    };
    Values before;
    Values joined;
    for (auto [at, sum] : totals_) {
      for (int64_t distance = 1; distance < digit.extent; distance *= 2) {
        sum = code_.let("sum", select(own < distance, sum, from(sum, own - distance) + sum));
      }
      before[at] =
          code_.let("before", select(own < 1, constant(sum.type(), 0), from(sum, own - 1)));
      joined[at] = from(sum, integer(digit.extent - 1));
    }
    advance(before, std::move(joined), digit.extent);
    done_.push_back(digit);
  }

  void join_warps(const ThreadDigit& digit) {
    // Threads that differ only in digits that are done have the same totals, and share a place.
    Expr place = site_.thread();
    Expr writes = boolean(true);
    int64_t places = site_.threads();
    done_.push_back(digit);
    std::ranges::sort(done_, std::greater(), &ThreadDigit::stride);
    for (const auto [stride, extent] : done_) {
      place = place / (stride * extent) * stride + place % stride;
      places /= extent;
      if (stride != digit.stride) writes = writes & (site_.thread() / stride % extent < 1);
    }
    const Expr own = code_.let("place", digit.of(site_.thread()));
    const Type type = totals_.begin()->second.type();
    Values before;
    Values joined;
    const auto write = [&](const Buffer& parts) {
      code_.when(writes, [&] {
        int64_t n = 0;
        for (const auto& [at, total] : totals_)
          code_.store(parts, {integer(n++), place, own}, total);
      });
    };
    const auto read = [&](const Buffer& parts) {
      int64_t n = 0;
      for (const auto& [at, total] : totals_) {
        Expr sum = before[at] = constant(type, 0);
        for (int64_t i = 0; i < digit.extent; ++i) {
          sum = code_.let("total", sum + load(parts, {integer(n), place, integer(i)}));
          before[at] = code_.let("before", select(integer(i) < own, sum, before[at]));
        }
        joined[at] = sum;
        ++n;
      }
    };
    site_.scratch.exchange(site_, code_, type, {std::ssize(totals_), places, digit.extent}, write,
                           read);
    advance(before, std::move(joined), digit.extent);
  }

  const TileSite& site_;
  Builder& code_;
  Spread spread_;
  int axis_;
  Values sums_;
  Values totals_;
  int64_t size_ = 1;  // of a block
  std::vector<ThreadDigit> done_;
};

}  // namespace

Lowering scan_in_registers(const TileSite& site) {
  const Tile dst = make_tile(site.region("dst"), site.known, UnitDimensions::keep);
  const Tile src = make_tile(site.region("src"), site.known, UnitDimensions::keep);
  if (dst.space() != Space::local || src.space() != Space::local) {
    return refuse("needs both tiles in registers");
  }
  const auto axis = constant_value(*argument<Expr>(site.op, "axis"), site.known);
  if (!axis || *axis < -src.rank() || *axis >= src.rank()) {
    throw error("the axis must be a constant that names a dimension of the {} tile of {}",
                src.shape_text(), src.name());
  }
  if (auto refusal = shapes_differ(dst, src)) return *refusal;
  check_keeps_fractions(dst.buffer, src.buffer);
  const auto from = shared_by_scope(src, site);
  const auto to = shared_by_scope(dst, site);
  if (!from || !to) return (from ? to : from).refusal();
  const Spread spread = Spread::of(src, site.threads());
  if (!spread.deals_like(Spread::of(dst, site.threads()))) {
    return refuse("{} and {} give a thread different elements", dst.name(), src.name());
  }

  const Type element = dst.buffer->element;
  const Type working = promoted(element.dtype, element.is_float() ? DType::float32 : DType::int32);
  Builder code = site.builder();
  const Registers sources(src, code);
  Values terms;
  for (const auto& [index, at] : from->slots())
    terms[at] = code.let("term", cast(working, sources.read(index)));
  const Registers results(dst, code);
  const auto dimension = static_cast<int>((*axis + src.rank()) % src.rank());
  for (const auto& [at, sum] : Scan(site, code, spread, dimension, terms).run()) {
    results.write(*to->register_at(at), cast(element, sum));
  }
  return code.close();
}

}  // namespace ww::compiler
