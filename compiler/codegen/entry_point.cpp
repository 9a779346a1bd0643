#include "compiler/codegen/entry_point.h"

#include <fmt/ranges.h>

namespace ww::compiler {

llvm::Function& declare(const Kernel& kernel, const Entry& entry, const Arithmetic& arithmetic,
                        llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types;
  for (const auto& argument : entry.arguments) {
    const auto* value = std::get_if<Expr>(&argument);
    const Type type = value != nullptr ? value->type() : Type::pointer(Space::global);
    types.push_back(arithmetic.type_of(type.is_bool() ? DType::uint8 : type));
  }
  auto* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false),
                             llvm::Function::ExternalLinkage, entry.name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setConvergent();
  function->setDoesNotThrow();
  function->addFnAttr("no-builtins");
  function->addFnAttr("nvvm.reqntid", fmt::format("{}", fmt::join(kernel.block, ",")));
  if (kernel.cluster_size() > 1) {
    function->addFnAttr("nvvm.cluster_dim", fmt::format("{}", fmt::join(kernel.cluster, ",")));
  }
  if (kernel.min_ctas_per_sm != 0) {
    function->addFnAttr("nvvm.minctasm", std::to_string(kernel.min_ctas_per_sm));
  }
  if (kernel.max_registers != 0) {
    function->addFnAttr("nvvm.maxnreg", std::to_string(kernel.max_registers));
  }

  for (unsigned i = 0; i < types.size(); ++i) {
    const auto* value = std::get_if<Expr>(&entry.arguments[i]);
    if (value == nullptr || !value->type().is_pointer()) continue;
    // A tensor map is used where it lies among the parameters; a copy would be in local memory.
    llvm::AttrBuilder map(context);
    map.addByValAttr(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), 128));
    map.addAlignmentAttr(64).addAttribute("nvvm.grid_constant");
    function->addParamAttrs(i, map);
  }
  return *function;
}

}  // namespace ww::compiler
