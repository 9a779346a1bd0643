#include "compiler/codegen/codegen.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Verifier.h>
#include <llvm/InitializePasses.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/PassRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <map>

#include "compiler/codegen/emitter.h"
#include "compiler/codegen/llvm_passes.h"
#include "compiler/codegen/ptx_version.h"

namespace ww::compiler {
namespace {

constexpr const char* kTriple = "nvptx64-nvidia-cuda";

// This LLVM is our own copy, hidden from the rest of the process, so its globals are ours to set.
const llvm::Target& nvptx() {
  static const llvm::Target* const kTarget = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    llvm::PassRegistry& registry = *llvm::PassRegistry::getPassRegistry();
    llvm::initializeCore(registry);
    llvm::initializeAnalysis(registry);
    llvm::initializeCodeGen(registry);
    constexpr std::array kOptions{"warpwright", "-nvptx-short-ptr"};
    llvm::cl::ParseCommandLineOptions(kOptions.size(), kOptions.data());
    llvm::install_fatal_error_handler([](void* /*data*/, const char* reason, bool /*diagnose*/) {
      throw internal_error("LLVM: {}", reason);
    });
    std::string unused;
    return llvm::TargetRegistry::lookupTarget(llvm::Triple(kTriple), unused);
  }();
  return *kTarget;
}

// Below -O1, LLVM leaves copies of the accumulators about, and ptxas then serialises wgmma.
llvm::TargetMachine& machine_for(const Target& target, int ptx_version) {
  using Key = std::pair<std::string_view, int>;
  thread_local std::map<Key, std::unique_ptr<llvm::TargetMachine>> machines;
  auto& machine = machines[{target.name, ptx_version}];
  if (!machine) {
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
    machine.reset(nvptx().createTargetMachine(
        llvm::Triple(kTriple), target.name, fmt::format("+ptx{}", ptx_version), options,
        std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Default));
  }
  return *machine;
}

// ptxas 13.0 forgets that a 16-bit neg or abs of -32768 wraps when it widens the result. LLVM forms
// these by itself, so they are made 32-bit here, in the text.
bool is_narrow_negation(std::string_view line) {
  return (line.starts_with("\tneg.s16 \t") || line.starts_with("\tabs.s16 \t")) &&
         line.ends_with(";\n");
}

std::string widened(std::string_view line) {
  const size_t comma = line.find(", ");
  const size_t first = line.find('\t', 1) + 1;
  return fmt::format(
      "\t{{ .reg .b32 wide; cvt.s32.s16 wide, {}; {}.s32 wide, wide; cvt.u16.u32 {}, wide; }}\n",
      line.substr(comma + 2, line.size() - comma - 4), line.substr(1, 3),
      line.substr(first, comma - first));
}

// Also drops the lines that only mark where inline assembly begins and ends, and the comments that
// number calls, whose count goes on from the thread's earlier kernels.
std::string tidied(std::string_view ptx) {
  std::string text;
  text.reserve(ptx.size());
  while (!ptx.empty()) {
    const std::string_view line = ptx.substr(0, std::min(ptx.find('\n'), ptx.size() - 1) + 1);
    if (line.starts_with("\t{ // callseq ") || line.starts_with("\t} // callseq ")) {
      text.append(line.substr(0, 2)).append("\n");
    } else if (is_narrow_negation(line)) {
      text += widened(line);
    } else if (!line.ends_with(" inline asm\n")) {
      text += line;
    }
    ptx.remove_prefix(line.size());
  }
  return text;
}

}  // namespace

Code generate(const Kernel& kernel, const Entry& entry, const Target& target, Output output) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  context.setDiagnosticHandlerCallBack([](const llvm::DiagnosticInfo* info, void* /*data*/) {
    if (info->getSeverity() != llvm::DS_Error) return;
    std::string message;
    llvm::raw_string_ostream stream(message);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info->print(printer);
    throw internal_error("LLVM: {}", message);
  });
  llvm::Module module(entry.name, context);
  module.setTargetTriple(llvm::Triple(kTriple));
  static const llvm::DataLayout kLayout =
      machine_for(target, target.ptx_version).createDataLayout();
  module.setDataLayout(kLayout);
  Code code{"", emit_kernel(kernel, entry, target, module)};
  llvm::TargetMachine& machine = machine_for(target, ptx_version_for(kernel, module, target));

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  // The verifier takes a thirtieth of the time, so it runs only for whoever reads the IR.
  if (output == Output::llvm && llvm::verifyModule(module, &stream))
    throw internal_error("LLVM: {}", text.c_str());
  run_middle_end(module, machine);
  if (output == Output::ptx) {
    run_back_end(module, machine, stream);
  } else {
    module.print(stream, nullptr);
  }
  code.text = tidied(text.str());
  return code;
}

}  // namespace ww::compiler
