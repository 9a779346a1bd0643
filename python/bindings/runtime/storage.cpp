// What the cache and export need: artifacts as bytes, and the identity of the compiler's build.
#include <link.h>
#include <pybind11/stl.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "python/bindings/runtime/module.h"
#include "runtime/artifact/file.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace ww::python {
namespace {

std::shared_ptr<Artifact> with_code(Artifact artifact, std::string ptx, std::string cubin) {
  artifact.ptx = std::move(ptx);
  artifact.cubin = std::move(cubin);
  return std::make_shared<Artifact>(std::move(artifact));
}

std::shared_ptr<Artifact> with_files(Artifact artifact,
                                     const std::map<std::string, std::string>& renamed) {
  for (auto& chain : artifact.names.sites) {
    for (auto& frame : chain) frame.file = renamed.at(frame.file);
  }
  return std::make_shared<Artifact>(std::move(artifact));
}

// The ELF notes of a loaded library, among which is the linker's hash of its code. They are read
// from memory, since an upgrade may have replaced the file.
py::bytes notes_of(const std::string& path) {
  struct Search {
    std::string_view path;
    std::string notes;
  } search{path};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* data) {
        auto& [wanted, notes] = *static_cast<Search*>(data);
        if (wanted != library->dlpi_name) return 0;
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (segment.p_type != PT_NOTE) continue;
          notes.append(reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr),
                       segment.p_memsz);
        }
        return 1;
      },
      &search);
  return search.notes;
}

}  // namespace

void define_storage(py::module_& module) {
  module.def("write_artifacts", [](const std::vector<Artifact>& artifacts) {
    return py::bytes(write_artifacts(artifacts));
  });
  module.def("read_artifacts", &read_artifacts, py::call_guard<py::gil_scoped_release>());
  module.def("with_code", &with_code, "artifact"_a, "ptx"_a, "cubin"_a);
  module.def("with_files", &with_files, "artifact"_a, "renamed"_a);
  module.def("notes_of", &notes_of, "path"_a);
}

}  // namespace ww::python
