// The compiler as a C++ program uses it.
#include "compiler/compile.h"

#include "compiler/ir/buffer.h"
#include "compiler/ir/kernel_builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/passes/passes.h"
#include "compiler/target/descriptors.h"
#include "tests/cpp/catch.h"

namespace ww::compiler {
namespace {

Location line(int number) {
  return std::make_shared<const Site>(Site{"scale.cpp", "scale", number, 1});
}

// out[i] = 2 * in[i], or whatever `more` adds.
Kernel scale(const std::function<void(KernelBuilder&, const Buffer&)>& more = {}) {
  KernelBuilder code("scale", line(1));
  const Expr n = code.size("n", kInt32);
  const auto tensor = [&](size_t position, const char* name) {
    return code.tensor_parameter(position,
                                 make_buffer({.name = name, .element = kFloat32, .shape = {n}}));
  };
  const Buffer in = tensor(0, "source");
  const Buffer out = tensor(1, "out");
  code.device_entry();
  const Expr cta = code.scope_id(ScopeId::cta, {apply(Op::ceil_div, {n, integer(128)})})[0];
  const Expr i = code.let("i", cta * 128 + code.scope_id(ScopeId::thread, {integer(128)})[0]);
  code.location = line(7);
  code.when(i < n, [&] { code.store(out, {i}, load(in, {i}) * 2); });
  code.location = line(9);
  if (more) more(code, out);
  return code.finish();
}

bool contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST_CASE("a kernel built in C++ prints as DSL source") {
  CHECK(to_source(scale()) == R"(@T.prim_func
def scale(source: T.handle, out: T.handle):
    n = T.int32()
    source = T.match_buffer(source, (n,), "float32", align=4)
    out = T.match_buffer(out, (n,), "float32", align=4)
    T.device_entry()
    bx = T.cta_id([T.ceildiv(n, 128)])
    thread_x = T.thread_id([128])
    i: T.let = bx * 128 + T.cuda.thread_rank()
    if i < n:
        out[i] = source[i] * 2.0
)");
}

TEST_CASE("an artifact says what a call must pass and which tensors are written") {
  const Artifact artifact = compile(scale(), Target::named("sm_90a")).artifact;
  CHECK(contains(artifact.ptx, ".target sm_90a"));
  CHECK(contains(artifact.ptx, ".loc\t1 7 "));
  CHECK_FALSE(std::get<TensorParameter>(artifact.parameters.at(0).kind).written);
  CHECK(std::get<TensorParameter>(artifact.parameters.at(1).kind).written);
  CHECK(artifact.block == std::array{128, 1, 1});
  CHECK(artifact.grid[0] ==
        Formula{{{Formula::Op::symbol, 0}, {Formula::Op::constant, 128}, {Formula::Op::ceil_div}}});
}

TEST_CASE("the verifier refuses a value that has left its block") {
  const auto leak = [](KernelBuilder& code, const Buffer& out) {
    Expr inner;
    code.when(special(Special::thread_rank) < 1,
              [&] { inner = code.let("inner", load(out, {integer(0)})); });
    code.store(out, {integer(1)}, inner);
  };
  try {
    scale(leak);
    FAIL("the kernel was accepted");
  } catch (const CompileError& failure) {
    CHECK(contains(failure.cause, "inner is used outside"));
    CHECK(failure.location->line == 9);
  }
}

TEST_CASE("lanes are brought together only where they may have parted") {
  const auto lowered = [](const Expr& condition) {
    const Kernel kernel = scale([&](KernelBuilder& code, const Buffer& out) {
      code.call("cuda.warp_sync");
      code.when(condition, [&] { code.store(out, {integer(0)}, integer(0)); });
      code.call("cuda.cta_sync");
    });
    return to_source(lower(kernel, Target::named("sm_90a")));
  };
  constexpr std::string_view kRejoined = "T.cuda.warp_sync()\n    T.cuda.cta_sync()";
  CHECK(contains(lowered(special(Special::thread_rank) < 1), kRejoined));
  CHECK_FALSE(contains(lowered(special(Special::warp_rank) < 1), kRejoined));
}

TEST_CASE("an endless loop that all lanes leave together brings them together on each trip") {
  const auto lowered = [](const Expr& goes_on) {
    const Kernel kernel = scale([&](KernelBuilder& code, const Buffer& out) {
      code.call("cuda.warp_sync");
      code.open();
      code.call("cuda.cta_sync");
      code.when(truth(load(out, {integer(0)})), [&] { code.emit(Jump::break_loop); });
      code.when(special(Special::thread_rank) < 1,
                [&] { code.store(out, {integer(1)}, integer(0)); });
      code.emit(While{goes_on, code.close()});
    });
    return to_source(lower(kernel, Target::named("sm_90a")));
  };
  constexpr std::string_view kAtTheTop = "T.cuda.warp_sync()\n        T.cuda.cta_sync()";
  CHECK(contains(lowered(boolean(true)), "\n        T.cuda.warp_sync()"));
  CHECK_FALSE(contains(lowered(boolean(true)), kAtTheTop));
  CHECK(contains(lowered(special(Special::cta_x) < 1), kAtTheTop));
}

TEST_CASE("descriptors have the bits of the PTX manual's fields") {
  const MatrixStrides strides{.row_bytes = 128, .leading_offset = 16, .stride_offset = 1024};
  CHECK((matrix_descriptor(TensorCore::wgmma, strides) | 0x400 >> 4) == 0x4000004000010040);
  CHECK((matrix_descriptor(TensorCore::tcgen05, strides) | 0x400 >> 4) == 0x4000404000010040);
  CHECK(instruction_descriptor({128, 256, DType::bfloat16, DType::bfloat16}) == 0x08400490);
}

}  // namespace
}  // namespace ww::compiler
