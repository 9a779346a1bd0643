#include "runtime/sim/isa/tensor_operand.h"

#include <algorithm>
#include <utility>

namespace ww::sim {
namespace {

// A store clips its rows only at multiples of 16 bytes, as an H100 shows. Returns how many bytes of
// a row that starts at `start` it writes, where the map has `bytes` of them.
uint32_t stored_bytes(Warp& warp, int lane, const Location& start, uint32_t bytes) {
  const uint32_t whole = (bytes + 15) / 16 * 16;
  const GlobalMemory::Allocation* tensor = start.allocation;
  if (whole == bytes || tensor == nullptr) return bytes;
  const bool exists = tensor->contains(start.address, whole);
  const GlobalMemory::Tensor& own = tensor->tensor_at(start.address, warp.instruction().site);
  if (!own.has_element_at(start.address + whole - 1))
    warp.report(Rule::out_of_bounds, lane_bit(lane),
                message("a TMA store writes {} bytes past {}, the end of a row", whole - bytes,
                        tensor->name_of(start.address + bytes - 1, warp.instruction().site)),
                "TMA clips stored rows only at multiples of 16 bytes: pass a tensor whose rows "
                "end at one");
  return exists ? whole : bytes;
}

constexpr int kPickedRows = 4;
constexpr uint16_t kFillNan = 0x7FF7;  // a NaN of every float type, when repeated

using Corner = std::array<int64_t, kMaxTensorMapRank>;

// Finds the part of each of the box's rows that is inside the tensor.
void locate_rows(Warp& warp, int lane, const TensorMapObject& map, const Corner& corner,
                 bool written, Box& box, std::span<Box::Row> rows) {
  const int64_t bits = box.element.bits;
  const int64_t first = std::max<int64_t>(corner[0], 0);
  const int64_t end = std::min(corner[0] + map.box[0], static_cast<int64_t>(map.extent(0)));
  const auto bytes = static_cast<uint32_t>((std::max<int64_t>(end - first, 0) * bits + 7) / 8);
  std::array<uint32_t, kMaxTensorMapRank> position{};
  Location last;  // rows of one tensor need not each be looked up
  for (Box::Row& row : rows) {
    uint64_t address = map.address + first * bits / 8;
    bool inside = bytes > 0;
    for (int d = 1; d < map.rank(); ++d) {
      const auto coordinate = static_cast<uint64_t>(corner[d] + position[d]);
      inside &= coordinate < map.extent(d);
      address += coordinate * map.byte_stride(d);
    }
    if (inside) {
      const bool follows = last.allocation != nullptr && last.allocation->contains(address, bytes);
      last = follows ? Location{last.data + static_cast<int64_t>(address - last.address), address,
                                nullptr, last.allocation}
                     : locate(warp, lane, Space::global, address, {bytes, 1, written});
      row = {last, static_cast<uint32_t>((first - corner[0]) * bits / 8),
             written ? stored_bytes(warp, lane, last, bytes) : bytes};
      // Rows lie too far apart for the host to foresee.
      for (const uint32_t at : {0U, bytes / 2, bytes - 1}) __builtin_prefetch(last.data + at, 0, 2);
    }
    box.clipped |= !inside || bytes != box.row_bytes;
    for (int d = 1; d < map.rank() && (position[d] += map.element_strides[d]) >= map.box[d]; ++d)
      position[d] = 0;
  }
}

}  // namespace

TensorOperand::TensorOperand(Decoder& d, bool written)
    : rank_(1 + d.expect_one_of({"1d", "2d", "3d", "4d", "5d"})),
      picks_rows_(d.accept(written ? "tile::scatter4" : "tile::gather4")) {
  if (picks_rows_ && rank_ != 2) d.fail("it picks rows only from a tensor of two dimensions");
  if (picks_rows_) d.require(Feature::bulk_zeroing);  // which the same chips have
  d.accept("tile");
  const int count = picks_rows_ ? 1 + kPickedRows : rank_;
  const ptx::Term& term = d.term();
  if (term.kind != ptx::Term::Kind::address || term.parts.size() != 2 ||
      std::ssize(term.parts[1].parts) != count)
    d.fail(message("expected [map, {{{}}}]", count_of(count, "coordinate")));
  map_ = d.address(term.parts[0], Space::generic);
  for (const ptx::Term& part : term.parts[1].parts) coordinates_.push_back(d.source(part, kB32));
}

TensorMapObject TensorOperand::read_map(Warp& warp, int lane) const {
  const Location location =
      locate(warp, lane, map_, {sizeof(TensorMapObject), kTensorMapAlignment, false});
  if (location.allocation == nullptr)
    warp.fault(Rule::invalid_operand, lane_bit(lane),
               "a tensor map must be a parameter, a constant or global");
  // A map that the host or an earlier launch wrote is new to this launch's cache of them.
  if (warp.cluster.grid.program.edits_tensor_maps && location.allocation->shadow &&
      !warp.cta.acquired_tensor_maps.contains(location.address))
    warp.report(Rule::missing_proxy_fence, lane_bit(lane),
                "a tensor map that the kernel can write is used without being acquired",
                "execute fence.proxy.tensormap::generic.acquire on it first");
  touch(warp, location, sizeof(TensorMapObject), thread_access(warp, lane_bit(lane), Touch::read));

  TensorMapObject map;
  std::memcpy(&map, location.data, sizeof(TensorMapObject));
  std::string problem = map.problem();
  if (problem.empty() && map.rank() != rank_)
    problem = message("has rank {}, but the copy has {}", map.rank(), rank_);
  if (problem.empty() && picks_rows_ && map.box[1] != 1)
    problem = message("has a box of {} rows, but to gather or scatter it needs 1", map.box[1]);
  if (!problem.empty())
    warp.fault(Rule::invalid_operand, lane_bit(lane), "the tensor map " + problem);
  return map;
}

Box TensorOperand::box(Warp& warp, int lane, bool written) const {
  const TensorMapObject map = read_map(warp, lane);
  const int64_t bits = map.element().bits;
  Box box{.row_bytes = static_cast<uint32_t>(map.box[0] * bits / 8),
          .swizzle = map.swizzle(),
          .element = map.element(),
          .rounds_to_tf32 = map.rounds_to_tf32()};
  if (map.fills_with_nan != 0) box.fill = kFillNan;
  if (map.is_padded()) box.chunk_bytes = 2 * bits;
  box.pitch = std::max(box.row_bytes / box.chunk_bytes * 16, box.swizzle.width);
  if (written && map.is_padded() && bits == 4)
    warp.fault(Rule::invalid_operand, lane_bit(lane),
               "TMA cannot store through a map of padded 4-bit elements",
               "store through a map of packed ones");

  Corner corner{};
  for (size_t d = 0; d < coordinates_.size(); ++d) {
    corner[d] = static_cast<int32_t>(warp.registers.word(coordinates_[d], lane));
    if (written && corner[d] < 0)
      warp.fault(Rule::out_of_bounds, lane_bit(lane),
                 message("a TMA store starts at coordinate {}", corner[d]));
  }
  uint64_t rows = picks_rows_ ? kPickedRows : 1;
  // Without interleaving, the element stride of dimension 0 is ignored.
  for (int d = 1; d < rank_; ++d) rows *= (map.box[d] - 1) / map.element_strides[d] + 1;
  if ((map.is_padded() ? corner[0] : corner[0] * bits) % 128 != 0)
    warp.fault(Rule::misaligned, lane_bit(lane),
               message("a TMA box starts at innermost coordinate {}, which is not on {}", corner[0],
                       map.is_padded() ? "128 elements" : "16 bytes"));
  if (std::cmp_greater(rows * box.pitch, warp.cluster.grid.program.target.shared_bytes))
    warp.fault(Rule::out_of_bounds, lane_bit(lane), "a TMA box is larger than shared memory");

  box.rows.resize(rows);
  if (picks_rows_)
    for (size_t i = 0; i < rows; ++i)
      locate_rows(warp, lane, map, {corner[0], corner[1 + i]}, written, box, {&box.rows[i], 1});
  else
    locate_rows(warp, lane, map, corner, written, box, box.rows);
  return box;
}

}  // namespace ww::sim
