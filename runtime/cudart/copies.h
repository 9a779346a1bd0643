// Copies and fills. Every form is a box of rows, and a plain one has a single row.
#pragma once

#include "runtime/cudart/context.h"

namespace ww::cudart {

struct Rows {
  const void* first = nullptr;
  uint64_t pitch = 0;        // from one row to the next
  uint64_t slice_pitch = 0;  // from one slice of rows to the next

  static Rows of(const PitchedPointer& memory, const Extent& corner = {});
};

struct Copy {
  Rows destination, source;
  Extent extent;
  Direction direction;

  static Copy plain(const void* destination, const void* source, size_t bytes, Direction direction);
  static Copy of(const Copy3D& copy);
};

struct Fill {
  Rows destination;
  Extent extent;
  int value = 0;
  uint32_t value_bytes = 1;
};

// Whether a call is one with Async in its name. Neither kind does quite what its name says.
enum class Form : uint8_t { plain, async };

// These refuse what CUDA would.
Step copy_step(Context& context, const Copy& copy, Form form = Form::async);
Step fill_step(Context& context, const Fill& fill);

// These also make the host wait, where CUDA does.
void submit(Context& context, const Copy& copy, Handle handle, Form form);
void submit(Context& context, const Fill& fill, Handle handle, Form form);

// Allocating or freeing in a stream's order, which races as a write of every byte does.
void claim(Context& context, Stream& stream, const Allocation& allocation, std::string_view verb);

}  // namespace ww::cudart
