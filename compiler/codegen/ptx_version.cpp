#include "compiler/codegen/ptx_version.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>

#include <algorithm>
#include <set>

#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// That of CUDA 12.0, whose driver the launcher needs anyway.
constexpr int kOldest = 80;
// For an author's own PTX that we cannot date.
constexpr int kUndated = 88;

// An instruction that starts so, and has this modifier, came later than some target that has it.
struct Novelty {
  int version = 0;
  std::string_view opcode;
  std::string_view modifier;
};

constexpr auto kNovelties = std::to_array<Novelty>({
    {81, "cvt.", "e4m3x2"},
    {81, "cvt.", "e5m2x2"},
    {81, "cvt.", ".satfinite"},
    {81, "st.async"},
    {81, "red.", ".v"},
    {81, "atom.", ".v"},
    {82, "", ".mmio"},
    {83, "", "tensormap.replace"},
    {83, "", "proxy.tensormap"},
    {83, "", ".param::"},
    {84, "", ".b128"},
    {84, "mma.", ".e4m3"},
    {84, "mma.", ".e5m2"},
    {86, "cvt.", ".satfinite.tf32"},
    {86, "mbarrier.", ".relaxed"},
    {86, "fence.acquire"},
    {86, "fence.release"},
    {86, "fence.", "sync_restrict"},
    {86, "cp.async.bulk", ".shared::cta.global"},
    {87, "cvt.", ".rs."},
    {87, "tcgen05.mma", "mxf4nvf4"},
    {87, "st.async", ".release"},
    {88, "red.async"},
    {88, "tcgen05.mma", ".block16"},
    {88, "tcgen05.mma", ".block32"},
    {88, "tcgen05.ld.red"},
    {88, "ld.", ".L2::evict"},
    {88, "st.", ".L2::evict"},
    {88, "", ".v8."},
    {88, "", ".v4.b64"},
    {88, "", ".v4.f64"},
    {88, "", ".v4.s64"},
    {88, "", ".v4.u64"},
});

// The table has every later form of these, so they can be dated in an author's own PTX too.
constexpr auto kDatedOpcodes = std::to_array<std::string_view>(
    {"abs",  "add",  "and", "atom", "bfe",  "bfi",       "bfind",   "bra",  "brev", "clz",
     "cos",  "cvt",  "div", "ex2",  "fma",  "fence",     "ld",      "lg2",  "mad",  "mov",
     "mul",  "neg",  "not", "or",   "popc", "prmt",      "rcp",     "red",  "rem",  "rsqrt",
     "selp", "setp", "shf", "shfl", "shl",  "shr",       "sin",     "sqrt", "st",   "sub",
     "tanh", "vote", "xor", "ret",  "trap", "nanosleep", "mbarrier"});

// Each instruction's opcode and modifiers.
std::vector<llvm::StringRef> mnemonics_in(llvm::StringRef assembly) {
  std::vector<llvm::StringRef> found;
  for (llvm::StringRef rest : llvm::split(assembly, ';')) {
    llvm::StringRef word;
    do {
      std::tie(word, rest) = llvm::getToken(rest, " \t\n{}");
    } while (word.starts_with("@") || word.ends_with(":"));
    if (!word.empty() && !word.starts_with(".")) found.push_back(word);
  }
  return found;
}

bool can_be_dated(llvm::StringRef assembly) {
  return std::ranges::all_of(mnemonics_in(assembly), [](llvm::StringRef mnemonic) {
    return std::ranges::count(kDatedOpcodes, std::string_view(mnemonic.split('.').first)) > 0;
  });
}

}  // namespace

int ptx_version_for(const Kernel& kernel, const llvm::Module& module, const Target& target) {
  int version = std::max(kOldest, target.ptx_version);
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* call = stmt.as<Call>();
    if (call == nullptr || call->instruction->name != kInlinePtx) return;
    if (!can_be_dated(*argument<std::string>(*call, "template")))
      version = std::max(version, kUndated);
  });

  std::set<const llvm::InlineAsm*> seen;
  for (const llvm::Function& function : module) {
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call == nullptr || !call->isInlineAsm()) continue;
      const auto* assembly = llvm::cast<llvm::InlineAsm>(call->getCalledOperand());
      if (!seen.insert(assembly).second) continue;
      for (const llvm::StringRef mnemonic : mnemonics_in(assembly->getAsmString())) {
        for (const auto& [since, opcode, modifier] : kNovelties) {
          if (since > version && mnemonic.starts_with(opcode) && mnemonic.contains(modifier))
            version = since;
        }
      }
    }
  }
  return version;
}

}  // namespace ww::compiler
