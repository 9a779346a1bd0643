#include "runtime/sim/machine/grid.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <stdexcept>
#include <thread>

#include "runtime/sim/machine/blame.h"
#include "runtime/sim/machine/cluster.h"

namespace ww::sim {
namespace {

// Work is counted in warp instructions.
constexpr uint64_t kSideBySideWork = 400'000;
constexpr uint64_t kTurnWork = 4'000;

// How many CTAs are resident at first. More start only if these all wait for them.
constexpr int kWindowCtas = 32;

constexpr uint64_t volume(const ptx::Extent& box) { return uint64_t{box[0]} * box[1] * box[2]; }

ptx::Extent extent_of(const std::array<int, 3>& box, std::string_view name, int limit) {
  ptx::Extent extent{};
  std::ranges::transform(box, extent.begin(), [&](int n) { return std::clamp(n, 0, limit + 1); });
  if (volume(extent) < 1 || volume(extent) > static_cast<uint64_t>(limit))
    throw std::invalid_argument(message("a {} of {} x {} x {} is not between 1 and {}", name,
                                        box[0], box[1], box[2], limit));
  return extent;
}

uint32_t shared_end_of(const Artifact& artifact, const Program& program) {
  const int64_t end = int64_t{program.dynamic_shared_base} + artifact.shared_bytes;
  if (artifact.shared_bytes < 0 || end - kSharedBase > program.target.shared_bytes)
    throw std::invalid_argument(message("the kernel needs {} bytes of shared memory; a CTA has {}",
                                        end - kSharedBase, program.target.shared_bytes));
  return static_cast<uint32_t>(end);
}

}  // namespace

Grid::Grid(const Artifact& artifact, const Program& program, const Launch& launch,
           const Options& options)
    : artifact(artifact),
      program(program),
      options(options),
      ctas(launch.grid),
      cluster_shape(extent_of(artifact.cluster, "cluster", 16)),
      threads(extent_of(artifact.block, "block", 1024)),
      ctas_per_cluster(static_cast<int>(volume(cluster_shape))),
      threads_per_cta(static_cast<int>(volume(threads))),
      warps_per_cta((threads_per_cta + kWarpSize - 1) / kWarpSize),
      shared_end(shared_end_of(artifact, program)),
      memory(artifact, program, launch, warps_per_cta),
      loops(program),
      reports(options),
      cluster_count_(volume(ctas) / ctas_per_cluster),
      random_(options.seed, UINT64_MAX) {
  check_shape();
}

Grid::~Grid() = default;

void Grid::check_shape() const {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) throw std::invalid_argument(message("cannot launch {}: {}", artifact.entry, what));
  };
  for (int axis = 0; axis < 3; ++axis)
    require(ctas[axis] % cluster_shape[axis] == 0, "the grid is not a whole number of clusters");
  require(cluster_count_ <= UINT32_MAX, "the grid has more than 2^32 clusters");
  require(program.required_threads.value_or(threads) == threads, "the block is not its .reqntid");
  require(volume(program.max_threads.value_or(threads)) >= volume(threads),
          "the block exceeds its .maxntid");
  require(program.required_cluster.value_or(cluster_shape) == cluster_shape,
          "the cluster is not its .reqnctapercluster");
  require(options.sm_count >= 1, "sm_count is less than 1");
}

ptx::Extent Grid::cta_index(ClusterId cluster, int rank) const {
  ptx::Extent clusters{};
  for (int axis = 0; axis < 3; ++axis) clusters[axis] = ctas[axis] / cluster_shape[axis];
  ptx::Extent index = unflatten(cluster, clusters);
  const ptx::Extent within = unflatten(rank, cluster_shape);
  for (int axis = 0; axis < 3; ++axis)
    index[axis] = index[axis] * cluster_shape[axis] + within[axis];
  return index;
}

std::string Grid::role_of(int warp) const {
  for (const SourceNames::Role& role : artifact.names.roles)
    if (warp >= role.first_warp && warp - role.first_warp < role.warps) return role.name;
  return {};
}

// The most clusters that the GPU could hold at once.
uint64_t Grid::residency() const {
  const int by_shared = static_cast<int>((kSharedBase + program.target.shared_bytes) / shared_end);
  const int ctas_per_sm = std::min({by_shared, 64 / warps_per_cta, 32});
  return std::max<uint64_t>(uint64_t{1} * options.sm_count * ctas_per_sm / ctas_per_cluster, 1);
}

std::optional<ClusterId> Grid::take_unstarted_cluster() {
  if (next_cluster_ == cluster_count_) return std::nullopt;
  return next_cluster_++;
}

std::vector<Counters> Grid::run() {
  const unsigned cores = std::max(std::thread::hardware_concurrency(), 1U);
  counters_.assign(std::min<size_t>(options.threads > 0 ? options.threads : cores, kWindowCtas),
                   std::vector<Counters>(program.sites.size()));

  uint64_t window = std::min<uint64_t>(kWindowCtas / ctas_per_cluster, residency());
  // Even a small launch must leave some clusters waiting, or there would be nothing to cancel.
  if (program.cancels_clusters)
    window = std::clamp<uint64_t>(cluster_count_ / (2 + random_.below(3)), 1, window);

  int idle_rounds = 0;
  while (!reports.should_stop() && !has_finished()) {
    while (resident_.size() < window && next_cluster_ < cluster_count_)
      resident_.push_back(std::make_unique<Cluster>(*this, next_cluster_++));
    run_side_by_side();
    idle_rounds = take_turns() ? 0 : idle_rounds + 1;
    if (idle_rounds > 0) window = std::min(2 * window, residency());
    if (idle_rounds > Cluster::kPatience && !hurry_a_cluster()) {
      Report report = explain_deadlock(*resident_.front());
      if (const uint64_t left = cluster_count_ - next_cluster_)
        report.notes.push_back(message("{} cannot start until one of the {} resident ones ends",
                                       count_of(static_cast<int64_t>(left), "cluster"), window));
      reports.stop({std::move(report)});
    }
    if (options.on_progress)
      options.on_progress((next_cluster_ - resident_.size()) * ctas_per_cluster, volume(ctas));
  }

  for (size_t thread = 1; thread < counters_.size(); ++thread)
    for (size_t site = 0; site < program.sites.size(); ++site)
      counters_[0][site] += counters_[thread][site];
  return std::move(counters_[0]);
}

void Grid::run_side_by_side() {
  std::atomic<size_t> next = 0;
  const auto work = [&](size_t thread) {
    for (size_t i = next++; i < resident_.size(); i = next++)
      resident_[i]->run(kSideBySideWork, false, counters_[thread]);
  };
  std::vector<std::future<void>> others;
  for (size_t thread = 1; thread < std::min(counters_.size(), resident_.size()); ++thread)
    others.push_back(std::async(std::launch::async, work, thread));
  work(0);
  for (auto& other : others) other.get();
}

// If one has been hurried in vain, the others are taken to fare no better.
bool Grid::hurry_a_cluster() {
  return std::ranges::none_of(resident_, &Cluster::has_been_hurried) &&
         std::ranges::any_of(resident_, &Cluster::hurry_polls);
}

// Returns whether any cluster got anywhere.
bool Grid::take_turns() {
  bool progressed = false;
  random_.shuffle(resident_);
  for (const auto& cluster : resident_) {
    if (cluster->wants_turn()) cluster->run(kTurnWork, true, counters_[0]);
    cluster->check_global_accesses();
    cluster->hand_over_traffic();
    reports.absorb(cluster->reports);
    printed += std::exchange(cluster->printed, {});
    progressed |= cluster->take_progress();
  }
  std::erase_if(resident_, [](const auto& cluster) { return cluster->has_finished(); });
  return progressed;
}

}  // namespace ww::sim
