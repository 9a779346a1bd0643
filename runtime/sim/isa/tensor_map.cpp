// The instructions that edit a tensor map on the device, and publish it.
#include "runtime/sim/machine/tensor_map.h"

#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

constexpr uint64_t kMapBytes = sizeof(TensorMapObject);

// The first four are given for one axis.
enum class Field : uint8_t {
  box,
  extent,
  element_stride,
  byte_stride,
  address,
  rank,
  element,
  interleave,
  swizzle,
  atom,
  fill
};

void set_field(TensorMapObject& map, Field field, int axis, uint64_t value) {
  switch (field) {
    case Field::box: map.set_box(axis, value); break;
    case Field::extent: map.set_extent(axis, value); break;
    case Field::element_stride: map.element_strides[axis] = value; break;
    case Field::byte_stride: map.set_byte_stride(axis + 1, value); break;
    case Field::address: map.address = value; break;
    case Field::rank: map.last_dimension = value; break;
    case Field::element: map.element_code = value; break;
    case Field::interleave: map.interleave_code = value; break;
    case Field::swizzle: map.swizzle_code = value; break;
    case Field::atom: map.atom_code = value; break;
    case Field::fill: map.fills_with_nan = value; break;
  }
}

Action replace_field(Decoder& d) {
  d.expect_all({"tile", "b1024"});
  d.symbols.program.edits_tensor_maps = true;
  const auto field = static_cast<Field>(d.expect_one_of(
      {"box_dim", "global_dim", "element_stride", "global_stride", "global_address", "rank",
       "elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode"}));
  const Address address = d.address(d.space());
  const int axes = kMaxTensorMapRank - (field == Field::byte_stride ? 1 : 0);
  const int axis = field < Field::address ? static_cast<int>(d.immediate(0, axes - 1)) : 0;
  const Operand source = d.source(d.expect_one_of({"b32", "b64"}) == 0 ? kB32 : kB64);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes)) {
      const Location location = locate(warp, lane, address, {kMapBytes, kTensorMapAlignment, true});
      TensorMapObject map;
      std::memcpy(&map, location.data, kMapBytes);
      set_field(map, field, axis, warp.registers.get(source, lane));
      std::memcpy(location.data, &map, kMapBytes);
      touch(warp, location, kMapBytes, thread_access(warp, lane_bit(lane), Touch::write));
    }
  };
}

Action publish(Decoder& d) {
  d.expect_all({"global", "shared::cta", "tensormap::generic", "sync", "aligned"});
  d.ordering({});
  d.symbols.program.edits_tensor_maps = true;
  d.converge_warp();
  const Address to = d.address(Space::global);
  const Address from = d.address(Space::shared);
  d.immediate(kMapBytes, kMapBytes);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    const Location source = locate(warp, 0, from, {kMapBytes, kTensorMapAlignment, false});
    const Location destination = locate(warp, 0, to, {kMapBytes, kTensorMapAlignment, true});
    std::memmove(destination.data, source.data, kMapBytes);
    warp.clock.synchronize(lanes);
    touch(warp, source, kMapBytes, thread_access(warp, lane_bit(0), Touch::read));
    touch(warp, destination, kMapBytes, thread_access(warp, lane_bit(0), Touch::write));
    warp.clock.synchronize(lanes);
    warp.cta.acquired_tensor_maps.erase(destination.address);
  };
}

Action fence(Decoder& d) {
  if (!d.ordering({}).acquires) {
    d.symbols.program.edits_tensor_maps = true;
    return [](Warp&, Lanes) {};
  }
  const Address address = d.address(Space::generic);
  d.immediate(kMapBytes, kMapBytes);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes))
      warp.cta.acquired_tensor_maps.insert(
          warp.cluster.grid.memory.resolve(address.of(warp, lane)));
  };
}

}  // namespace

void add_tensor_maps(InstructionSet& set) {
  set["tensormap.replace"] = replace_field;
  set["tensormap.cp_fenceproxy"] = publish;
  set["fence.proxy.tensormap::generic"] = fence;
}

}  // namespace ww::sim
