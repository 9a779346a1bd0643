#include "compiler/codegen/flow.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/IR/CFG.h>

#include <algorithm>

namespace ww::compiler {

Flow::Label Flow::label() const {
  Label made;
  made.block_ = llvm::BasicBlock::Create(ir_.getContext(), "", ir_.GetInsertBlock()->getParent());
  made.in_scope_ = locals_.contents().size();
  return made;
}

void Flow::add_edge(Label& to) {
  const auto& contents = locals_.contents();
  for (const auto& [i, phi] : to.carried_) phi->addIncoming(contents[i], ir_.GetInsertBlock());
  to.edges_.push_back(
      {ir_.GetInsertBlock(),
       {contents.begin(), contents.begin() + static_cast<ptrdiff_t>(to.in_scope_)}});
}

void Flow::jump(Label& to) {
  if (llvm::pred_empty(ir_.GetInsertBlock())) {
    ir_.CreateUnreachable();
    return;
  }
  add_edge(to);
  ir_.CreateBr(to.block_);
}

llvm::Instruction* Flow::jump(llvm::Value* test, Label& yes, Label& no) {
  add_edge(yes);
  add_edge(no);
  return ir_.CreateCondBr(test, yes.block_, no.block_);
}

llvm::PHINode* Flow::new_phi(llvm::Type* type) {
  return phis_.emplace_back(llvm::PHINode::Create(type, 2, "", ir_.GetInsertBlock()->begin()));
}

void Flow::place(Label& label) {
  label.block_->moveAfter(ir_.GetInsertBlock());
  ir_.SetInsertPoint(label.block_);
  const auto& edges = label.edges_;
  std::vector<llvm::Value*> contents = edges.empty() ? locals_.contents() : edges[0].contents;
  contents.resize(label.in_scope_);
  for (size_t i = 0; edges.size() > 1 && i < contents.size(); ++i) {
    const auto agrees = [&](const Label::Edge& edge) { return edge.contents[i] == contents[i]; };
    if (std::ranges::all_of(edges, agrees)) continue;
    llvm::PHINode* phi = new_phi(contents[i]->getType());
    for (const auto& edge : edges) phi->addIncoming(edge.contents[i], edge.from);
    contents[i] = phi;
  }
  locals_.restore(std::move(contents));
}

void Flow::place_loop(Label& label, const Block& body) {
  place(label);
  std::vector<llvm::Value*> contents = locals_.contents();
  for (const size_t i : locals_.written_in(body)) {
    llvm::PHINode* phi = new_phi(contents[i]->getType());
    for (const auto& edge : label.edges_) phi->addIncoming(edge.contents[i], edge.from);
    contents[i] = label.carried_.emplace_back(i, phi).second;
  }
  locals_.restore(std::move(contents));
}

void Flow::place_unreachable() {
  Label nowhere = label();
  place(nowhere);
}

void Flow::branch(llvm::Value* test, llvm::function_ref<void()> then,
                  llvm::function_ref<void()> otherwise) {
  std::array arms{label(), label()};
  Label join = label();
  jump(test, arms[0], arms[1]);
  for (Label& arm : arms) {
    place(arm);
    (&arm == arms.data() ? then : otherwise)();
    jump(join);
  }
  place(join);
}

void Flow::erase_unused_phis() {
  llvm::DenseSet<const llvm::Value*> unused(phis_.begin(), phis_.end());
  std::vector<const llvm::Value*> pending;
  for (const llvm::PHINode* phi : phis_) {
    const auto is_other = [&](const llvm::User* user) { return !unused.contains(user); };
    if (llvm::any_of(phi->users(), is_other)) pending.push_back(phi);
  }
  while (!pending.empty()) {
    const llvm::Value* value = pending.back();
    pending.pop_back();
    if (!unused.erase(value)) continue;
    llvm::append_range(pending, llvm::cast<llvm::PHINode>(value)->incoming_values());
  }
  std::erase_if(phis_, [&](const llvm::PHINode* phi) { return !unused.contains(phi); });
  for (llvm::PHINode* phi : phis_) phi->dropAllReferences();
  for (llvm::PHINode* phi : std::exchange(phis_, {})) phi->eraseFromParent();
}

}  // namespace ww::compiler
