// Builds y += a * x with the builder that the Python front end uses, prints it as DSL source, and
// exports it to the file that the command line names.
#include <warpwright/compiler/compile.h>
#include <warpwright/compiler/ir/buffer.h>
#include <warpwright/compiler/ir/kernel_builder.h>
#include <warpwright/compiler/ir/ops.h>
#include <warpwright/compiler/ir/printer.h>
#include <warpwright/runtime/artifact/file.h>

#include <fstream>
#include <iostream>

namespace {

using namespace ww::compiler;

Kernel axpy() {
  constexpr int kThreads = 128;
  KernelBuilder code("axpy", std::make_shared<const Site>(Site{"main.cpp", "axpy", __LINE__, 1}));
  const Expr n = code.size("n", kInt32);
  const auto vector = [&](const char* name) {
    return make_buffer({.name = name, .element = kFloat32, .shape = {n}});
  };
  const Expr a = code.scalar_parameter(0, "a", kFloat32);
  const Buffer x = code.tensor_parameter(1, vector("x"));
  const Buffer y = code.tensor_parameter(2, vector("y"));

  code.device_entry();
  const Expr cta = code.scope_id(ScopeId::cta, {apply(Op::ceil_div, {n, integer(kThreads)})})[0];
  const Expr thread = code.scope_id(ScopeId::thread, {integer(kThreads)})[0];
  const Expr i = code.let("i", cta * kThreads + thread);
  code.when(i < n, [&] { code.store(y, {i}, load(y, {i}) + a * load(x, {i})); });
  return code.finish();
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) {
    std::cerr << "usage: builder OUT\n";
    return 2;
  }
  const Kernel kernel = axpy();
  std::cout << to_source(kernel);

  const std::array artifacts{compile(kernel, Target::named("sm_90a")).artifact,
                             compile(kernel, Target::named("sm_100a")).artifact};
  std::ofstream file(words[1], std::ios::binary);
  return file << ww::write_artifacts(artifacts) << std::flush ? 0 : 1;
}
