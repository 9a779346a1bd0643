// What holds at one point of a kernel: the ranges and factors of its integers, and where its
// buffers lie. compiler/passes/context.h keeps an Analyzer up to date along a kernel.
#pragma once

#include <unordered_map>

#include "compiler/analysis/facts.h"
#include "compiler/ir/stmt.h"

namespace ww::compiler {

// Where a pointer points.
struct Storage {
  Buffer root;       // the parameter or allocation, if that is known
  Expr byte_offset;  // an int64, from the root or else from Special::shared_base; null if unknown
  int64_t alignment = 1;
};

// lesser + gap <= greater
struct Ordering {
  Expr lesser;
  Expr greater;
  int gap = 0;
};

class Analyzer {
 public:
  Analyzer() = default;
  // Knows the launch, the parameters and what the host has asserted.
  explicit Analyzer(const Kernel& kernel);

  // Learns what `stmt` binds; of a loop, its variable.
  void bind(const Stmt& stmt);
  void bind(const Expr& variable, const Facts& facts);
  // Of whatever is read from a scalar buffer.
  void bind(const Buffer& scalar, const Facts& facts);

  // Takes `condition` to be true, or false, until the mark is returned to.
  void assume(const Expr& condition, bool holds = true);
  size_t mark() const { return assumptions_.size(); }
  void return_to(size_t mark);

  // Of an integer or a boolean.
  Facts facts(const Expr& expr) const;

  // What may bound `value` from above by another run-time value: the end of its loop or grid, and
  // every comparison that is assumed.
  std::vector<Ordering> orderings(const Expr& value) const;

  // `expr` with each variable replaced by the value that a Let gave it, if reading that again would
  // give the same.
  Expr expanded(const Expr& expr) const;
  // The constant or other name that `variable` stands for, or else itself.
  Expr resolved(const Expr& variable) const;

  Storage storage(const Buffer& buffer) const;
  Storage storage(const Expr& pointer) const;
  Expr tmem_address(const Buffer& buffer) const { return tmem_addresses_.at(buffer); }

 private:
  static constexpr size_t kBuckets = 128;
  static size_t bucket_of(const Expr& expr) { return (expr->hash >> 48) % kBuckets; }

  struct Binding {
    Expr variable;  // kept alive, so that its address is never another's
    Facts facts;
    Expr definition;
    int expanded_size = 0;  // of the definition; 0 if that would be too large
    Expr end;               // of a loop that counts up
  };

  // Those of one bucket are chained, latest first.
  struct Assumption {
    Expr subject;
    Facts facts;
    size_t earlier = 0;  // counted from 1
  };

  struct Remembered {
    Expr expr;
    uint64_t era = 0;
    Facts facts;
  };

  const Binding* binding_of(const Expr& expr) const;
  void bind_let(const Let& let);
  Expr definition(const Expr& variable) const;
  Facts derived_facts(const Expr& expr) const;
  Facts with_assumptions(const Expr& expr, Facts known) const;
  void assume_within(const Expr& expr, const Facts& facts);
  void assume_less(const Expr& a, const Expr& b, int gap);
  void assume_equal(const Expr& a, const Expr& b);
  void bind_loop(const For& loop);
  Storage moved(Storage storage, const Expr& bytes) const;

  std::unordered_map<const ExprNode*, Binding> variables_;
  std::unordered_map<const ExprNode*, Storage> pointers_;
  std::unordered_map<Special, Facts> specials_;
  std::unordered_map<Buffer, Facts> scalars_;
  std::unordered_map<Buffer, Storage> views_;
  std::unordered_map<Buffer, Expr> tmem_addresses_;
  std::array<Expr, 3> grid_;
  std::vector<Assumption> assumptions_;
  std::vector<std::pair<Ordering, size_t>> orderings_;  // each with the mark that follows it
  std::array<size_t, kBuckets> latest_assumptions_{};
  // The simplifier asks about each node on its way up a tree. An era ends when anything is learnt.
  mutable std::vector<Remembered> remembered_;
  uint64_t era_ = 0;
};

}  // namespace ww::compiler
