#pragma once

#include <map>
#include <string_view>

#include "runtime/cudart/errors.h"

namespace ww::cudart {

// No number is given out twice, so a handle that is stale or of another kind is always noticed.
inline Handle new_handle() {
  static uintptr_t last = 0x1000;
  return Handle{last += 16};
}

// The objects of one kind that the program holds.
template <class T>
class Handles {
 public:
  explicit Handles(std::string_view kind) : kind_(kind) {}

  Handle add(T object) { return objects_.emplace(new_handle(), std::move(object)).first->first; }
  void remove(Handle handle) { objects_.erase(find(handle)); }
  T& operator[](Handle handle) { return find(handle)->second; }

 private:
  auto find(Handle handle) {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      throw Refusal{Status::invalid_handle,
                    message("the {} was never created, or has been destroyed", kind_)};
    return found;
  }

  std::string_view kind_;
  std::map<Handle, T> objects_;
};

}  // namespace ww::cudart
