#include "runtime/artifact/bind.h"

#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/artifact/joint_requirements.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/runtime/formulas.h"

namespace ww::test {
namespace {

TensorArgument matrix(int64_t rows, int64_t columns) {
  return {.address = 0x1000,
          .dtype = DType::float16,
          .rank = 2,
          .shape = {rows, columns},
          .strides = {columns, 1}};
}

// copy(A: float16[M, K] with rows `pitch` apart, D: float16[M, K], flag: uint8), which reads A by
// TMA, and a call that suits it.
struct Copy {
  Formula m = Formula::symbol(0);
  Formula k = Formula::symbol(1);
  Formula pitch = Formula::symbol(2);
  Artifact artifact{
      .entry = "copy",
      .symbols = {{"M"}, {"K"}, {"pitch"}},
      .parameters = {{"A", TensorParameter{DType::float16, {m, k}, {pitch, number(1)}}},
                     {"D", TensorParameter{DType::float16, {m, k}, {k, number(1)}, 16, true}},
                     {"flag", ScalarParameter{DType::uint8}}},
      .arguments = {TensorMapRecipe{.extents = {k, m},
                                    .byte_strides = {of(Op::multiply, {pitch, number(2)})},
                                    .box = {64, 128},
                                    .swizzle_bytes = 128},
                    PassedArgument{1},
                    ComputedArgument{"size", DType::int32, of(Op::multiply, {m, k})},
                    PassedArgument{2}},
      .grid = {of(Op::ceil_div, {k, number(64)}), of(Op::ceil_div, {m, number(128)}), number(1)}};
  TensorArgument a = matrix(300, 64);
  TensorArgument d = matrix(300, 64);
  Scalar flag = int64_t{7};

  Launch launch() const {
    validate(artifact);
    return ww::bind(artifact, JointRequirements(artifact), std::vector<Argument>{a, d, flag}, 132);
  }

  TensorMap map() const { return std::get<TensorMap>(launch().arguments[0]); }
};

TEST_CASE_METHOD(Copy, "a call's sizes fix the grid, the arguments and the tensor maps") {
  a.strides[0] = 72;
  d.address = 0x20000;
  const Launch bound = launch();
  CHECK(bound.grid == std::array<uint32_t, 3>{1, 3, 1});
  CHECK(map() == TensorMap{0x1000, DType::float16, 2, {64, 300}, {2, 144}, {64, 128}, 128, 128});
  CHECK(std::get<uint64_t>(bound.arguments[1]) == 0x20000);
  CHECK(std::get<uint64_t>(bound.arguments[2]) == 300 * 64);
  CHECK(std::get<uint64_t>(bound.arguments[3]) == 7);
  CHECK(bound.tensors[0].bytes == (299 * 72 + 64) * 2);
}

TEST_CASE_METHOD(Copy, "the stride of a dimension of extent 1 does not matter") {
  artifact.requirements = {
      {of(Op::equal, {of(Op::floor_mod, {pitch, number(8)}), number(0)}), "pitch % 8 == 0"},
      {of(Op::less_equal, {k, pitch}), "K <= pitch"}};
  a = d = matrix(1, 13);
  a.strides[0] = d.strides[0] = GENERATE(-5, 0, 1, 13);
  CHECK(map().byte_strides[1] % 16 == 0);

  std::get<TensorMapRecipe>(artifact.arguments[0]).byte_strides = {number(26)};
  CHECK(map().byte_strides[1] % 16 == 0);
}

TEST_CASE_METHOD(Copy, "nothing but the shape and dtype of an empty tensor matters") {
  a = d = matrix(0, 13);
  a.address = 0;
  d.address = 3;
  d.strides = {-1, 0};
  d.read_only = true;
  CHECK(launch().grid[1] == 0);
  CHECK(launch().tensors[1].bytes == 0);
  CHECK(map().rank == 0);
}

TEST_CASE_METHOD(Copy, "a refusal says what it got and what it needs") {
  std::string message;
  SECTION("dtype") {
    d.dtype = DType::bfloat16;
    message = "D has dtype bfloat16, but needs float16";
  }
  SECTION("rank") {
    d.rank = 1;
    message = "D has shape (300,), but needs one of rank 2: (M, K)";
  }
  SECTION("shape") {
    d = matrix(300, 32);
    message = "D has shape (300, 32), but needs (M, K), where K = 64 from A.shape[1]";
  }
  SECTION("strides") {
    a.strides = {1, 300};
    message = "A has strides (1, 300), but needs (pitch, 1); pass a copy with that layout";
  }
  SECTION("alignment") {
    d.address += 2;
    message = "D starts 2 bytes past a multiple of 16, but needs to be aligned to it; pass a copy";
  }
  SECTION("device") {
    a.device = 1;
    message = "D is on the CPU, but needs to be with A, on GPU 1";
  }
  SECTION("read-only output") {
    d.read_only = true;
    message = "D is read-only, but the kernel writes it";
  }
  SECTION("broadcast output") {
    std::get<TensorParameter>(artifact.parameters[0].kind).written = true;
    a.strides[0] = 0;
    message =
        "A has strides (0, 1), but the kernel writes it and needs its elements to be distinct";
  }
  SECTION("scalar") {
    flag = int64_t{256};
    message = "flag is 256, but needs a value that uint8 can hold";
  }
  SECTION("scalar that is also a size") {
    artifact.parameters[2].kind = ScalarParameter{DType::int32, 1};
    message = "flag is 7, but needs to equal K = 64 from A.shape[1]";
  }
  SECTION("size") {
    a = d = matrix(int64_t{1} << 31, 64);
    message = "A has shape[0] = 2147483648, but M needs a value that int32 can hold";
  }
  SECTION("computed argument") {
    a = d = matrix(65536, 32768);
    message =
        "size is 2147483648, but needs a value that int32 can hold; it is M * K, "
        "where M = 65536 from A.shape[0] and K = 32768 from A.shape[1]";
  }
  SECTION("requirement") {
    artifact.requirements = {{of(Op::less, {m, number(100)}), "M < 100"}};
    message = "the call does not meet the requirement M < 100, where M = 300 from A.shape[0]";
  }
  SECTION("division by zero") {
    artifact.grid[2] = of(Op::floor_div, {number(1), of(Op::subtract, {k, number(64)})});
    message = "1 // (K - 64) divides by zero, where K = 64 from A.shape[1]";
  }
  SECTION("grid limit") {
    a = d = matrix(128 * 65536, 64);
    message =
        "the grid has 65536 CTAs along y, but needs 0 to 65535; that is ceil_div(M, 128), "
        "where M = 8388608 from A.shape[0]";
  }
  SECTION("cluster") {
    artifact.cluster = {1, 1, 2};
    message = "the grid has 1 CTAs along z, but needs a multiple of the cluster's 2; that is 1";
  }
  SECTION("tensor map stride") {
    a = d = matrix(300, 1004);
    message =
        "A has rows 2008 bytes apart, but TMA needs a multiple of 16 below 2^40; pad the rows";
  }
  CHECK_THROWS_AS(launch(), ArgumentError);
  CHECK_THROWS_WITH(launch(), "copy: " + message);
}

TEST_CASE_METHOD(Copy, "a call needs one argument for each parameter") {
  CHECK_THROWS_WITH(ww::bind(artifact, std::vector<Argument>{a}, 132),
                    "copy: got 1 argument, but needs 3: (A, D, flag)");
}

TEST_CASE_METHOD(Copy, "an artifact that makes no sense is refused before any call") {
  auto& recipe = std::get<TensorMapRecipe>(artifact.arguments[0]);
  SECTION("a size that nothing sets") { artifact.symbols.push_back({"N"}); }
  SECTION("an unknown symbol") { artifact.grid[0] = Formula::symbol(3); }
  SECTION("an unknown parameter") { artifact.arguments[1] = PassedArgument{3}; }
  SECTION("a tensor map of a scalar") { recipe.parameter = 2; }
  SECTION("a box too tall") { recipe.box[1] = 257; }
  SECTION("a box wider than its swizzle") { recipe.swizzle_bytes = 64; }
  SECTION("a box row of 8 bytes") { recipe.box[0] = 4; }
  SECTION("an empty cluster") { artifact.cluster[0] = 0; }
  CHECK_THROWS_AS(validate(artifact), std::invalid_argument);
}

TEST_CASE("a scale that is not a power of two is never rounded to one") {
  CHECK(encode_scalar(1.0, DType::float8_e8m0fnu) == 127);
  CHECK(encode_scalar(0.25, DType::float8_e8m0fnu) == 125);
  for (const double scale : {1.5, 0.0, -2.0, 0x1p128}) {
    CHECK_FALSE(encode_scalar(scale, DType::float8_e8m0fnu).has_value());
  }
}

}  // namespace
}  // namespace ww::test
