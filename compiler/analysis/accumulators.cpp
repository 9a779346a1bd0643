#include "compiler/analysis/accumulators.h"

#include <utility>

#include "compiler/analysis/analyzer.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {

std::unordered_set<const Call*> fresh_starts(const Block& body) {
  struct Writers {
    std::unordered_set<size_t> runs;  // of wgmmas with no other statement between them
    std::vector<const Call*> starts;
  };
  std::unordered_map<Buffer, Writers> arrays;
  Analyzer pointers;
  size_t run = 0;
  const Stmt* next_in_run = nullptr;
  walk(body, [&](const Stmt& stmt) {
    if (bound_buffer(stmt) || (stmt.as<Let>() && bound_variable(stmt).type().is_pointer()))
      pointers.bind(stmt);
    const auto* call = stmt.as<Call>();
    if (call == nullptr || call->instruction->starts != AsyncUnit::wgmma) return;
    if (std::exchange(next_in_run, &stmt + 1) != &stmt) ++run;
    Writers& writers = arrays[pointers.storage(argument<Region>(*call, "d")->buffer).root];
    writers.runs.insert(run);
    if (argument<Expr>(*call, "accum")->constant() == 0) writers.starts.push_back(call);
  });
  std::unordered_set<const Call*> fresh;
  for (const auto& [root, writers] : arrays) {
    if (writers.runs.size() == 1) fresh.insert(writers.starts.begin(), writers.starts.end());
  }
  return fresh;
}

}  // namespace ww::compiler
