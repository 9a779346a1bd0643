#include "runtime/cudart/kernel.h"

#include <algorithm>

#include "runtime/cudart/errors.h"
#include "runtime/cudart/linking.h"
#include "runtime/sim/demangle.h"

namespace ww::cudart {
namespace {

constexpr size_t kLongestPtxLine = 160;

std::string line_of(std::string_view text, int number) {
  for (; number > 1; --number) text.remove_prefix(text.find('\n') + 1);
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return std::string(text.substr(0, std::min(text.find('\n'), kLongestPtxLine)));
}

bool has_kernel(const Binary& binary, std::string_view symbol) {
  return binary.module &&
         std::ranges::count(binary.module->syntax().kernels, symbol, &sim::ptx::Kernel::name) > 0;
}

}  // namespace

Kernel::Kernel(const Binary& binary, std::string_view symbol)
    : binary(binary), symbol(symbol), name(sim::demangle(symbol)) {}

const sim::ptx::Kernel& Kernel::syntax() const {
  if (!has_kernel(binary, symbol))
    throw Lacking(message("the program holds no PTX for {}: give sanitize its source", name));
  return *std::ranges::find(binary.module->syntax().kernels, symbol, &sim::ptx::Kernel::name);
}

std::string Kernel::ptx_at(int line) const { return line_of(binary.module->text(), line); }

const sim::Simulator& Kernel::simulator() const {
  try {
    if (!simulator_)
      simulator_ = std::make_unique<sim::Simulator>(binary.module, std::string(syntax().name));
  } catch (const sim::PtxError& error) {
    if (binary.module->syntax().find_function("__cudaCDP2LaunchDeviceV2") != nullptr)
      throw Lacking(message("{} cannot be simulated: the program launches from a kernel", name));
    throw Lacking(
        message("{} cannot be simulated: {}, in `{}`", name, error.what(), ptx_at(error.line())));
  }
  return *simulator_;
}

FunctionAttributes Kernel::attributes(const Device& device) const {
  const sim::ptx::Kernel& kernel = syntax();
  const auto found = binary.fatbin.registers.find(symbol);
  const int registers = found != binary.fatbin.registers.end() ? found->second : 0;
  int max_threads = device.max_threads(registers);
  if (const auto& most = kernel.max_threads)
    max_threads = std::min<int>(max_threads, (*most)[0] * (*most)[1] * (*most)[2]);
  const int shared_bytes = simulator().static_shared_bytes();
  const std::optional<Dim3> required = kernel.required_cluster ? kernel.required_cluster : cluster;
  return {.shared_bytes = static_cast<size_t>(shared_bytes),
          .max_threads = max_threads,
          .registers = registers,
          .ptx_version = device.capability,
          .binary_version = device.capability,
          .max_dynamic_shared_bytes =
              max_dynamic_shared_bytes.value_or(Device::kPlainSharedBytes - shared_bytes),
          .carveout = -1,
          .needs_cluster = required.has_value(),
          .required_cluster = required.value_or(Dim3{}),
          .non_portable_cluster = allows_large_clusters};
}

int Kernel::ctas_per_sm(const Device& device, int threads, uint64_t dynamic_bytes) const {
  const FunctionAttributes own = attributes(device);
  if (dynamic_bytes > static_cast<uint64_t>(own.max_dynamic_shared_bytes)) return 0;
  return device.ctas_per_sm(threads, own.registers, own.shared_bytes + dynamic_bytes);
}

Binary& Registry::add_binary(const void* wrapper, Memory& memory) {
  Binary& binary = binaries_.emplace_back(Binary{Fatbin::read(wrapper)});
  if (binary.fatbin.ptx.empty()) return binary;
  try {
    binary.module = std::make_shared<sim::Module>(link(binary.fatbin.ptx));
  } catch (const sim::PtxError& error) {
    throw Lacking(message("the program's PTX cannot be read: {}, in `{}`", error.what(),
                          line_of(link(binary.fatbin.ptx), error.line())));
  }
  uses_device_heap_ |= !binary.module->heap().empty();
  for (const auto& [variable, bytes] : binary.module->storage()) {
    memory.add_variable(sim::demangle(variable->name), bytes);
    binary.variables.insert(address_of(bytes.data()));
  }
  return binary;
}

void Registry::add_kernel(const Binary& binary, const void* stub, std::string_view symbol) {
  kernels_.try_emplace(stub, binary, symbol);
}

void Registry::add_variable(const Binary& binary, const void* shadow, std::string_view symbol) {
  if (binary.module && binary.module->address_of(symbol))
    variables_[shadow] = {binary.module.get(), symbol};
}

Kernel& Registry::kernel(const void* stub) {
  const auto found = kernels_.find(stub);
  if (found == kernels_.end())
    throw Refusal{Status::invalid_function, "the function is not a kernel"};
  return found->second;
}

std::span<std::byte> Registry::variable(const void* shadow) const {
  const auto found = variables_.find(shadow);
  if (found == variables_.end())
    throw Refusal{Status::invalid_symbol, "the symbol is no __device__ or __constant__ variable",
                  "pass the variable itself, not its name or its address"};
  const auto& [module, symbol] = found->second;
  return module->variable(symbol).value();
}

}  // namespace ww::cudart
