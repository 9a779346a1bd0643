// Lets a loop use the host's wider vectors, which a portable build may not assume.
#pragma once

namespace ww::sim {

#if defined(__x86_64__)

inline bool host_has_avx2() {
  static const bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi2");
  return has;
}

inline bool host_has_avx512() {
  static const bool has = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  return has;
}

// Every processor with the first three has F16C too.
#define WW_AVX2 gnu::target("avx2,fma,bmi2,f16c"), gnu::flatten
#define WW_AVX512 gnu::target("avx512vl,avx512dq,avx2,fma,bmi2,f16c"), gnu::flatten

namespace detail {

template <class Function, class... A>
[[WW_AVX2]] void with_avx2(const Function& function, A&... arguments) {
  function(arguments...);
}

template <class Function, class... A>
[[gnu::cold, gnu::noinline]] void without_avx2(const Function& function, A&... arguments) {
  function(arguments...);
}

}  // namespace detail

// `function`, compiled twice: calling the result runs the copy that suits the host.
template <class Function>
auto vectorized(Function function) {
  return [function, wide = host_has_avx2()](auto&&... arguments) {
    wide ? detail::with_avx2(function, arguments...) : detail::without_avx2(function, arguments...);
  };
}

#else

template <class Function>
Function vectorized(Function function) {
  return function;
}

#endif

}  // namespace ww::sim
