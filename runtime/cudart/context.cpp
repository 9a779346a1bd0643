#include "runtime/cudart/context.h"

#include <mutex>

#include "runtime/cudart/races.h"

// `warpwright sanitize` defines these in the program, to say how it was compiled.
extern "C" const int warpwright_capability;
extern "C" const int warpwright_default_stream_is_per_thread;

namespace ww::cudart {

Context::Context()
    : settings(Settings::from_environment()),
      reporter(settings),
      device(warpwright_capability, settings.options.sm_count) {
  settings.options.sm_count = device.sm_count;
  settings.options.keeps_traffic = true;
}

Stream& Context::stream(Handle handle) {
  if (handle == Handle::null)
    handle = warpwright_default_stream_is_per_thread != 0 ? Handle::thread_stream
                                                          : Handle::legacy_stream;
  if (handle == Handle::legacy_stream) return streams.legacy();
  if (handle != Handle::thread_stream) return *stream_handles[handle];
  static thread_local Stream& own = streams.create("its thread's default stream", true);
  return own;
}

void Context::submit(Stream& stream, const Step& step) {
  if (Capture& capture = stream.capture; capture.graph)
    capture.frontier = {capture.graph->add(step, capture.frontier)};
  else
    step(*this, stream);
}

void Context::complete(Stream& stream, Operation operation) {
  for (const Overlap& earlier : streams.overlaps(stream, operation))
    for (Finding& race : races_between(earlier, stream, operation, memory))
      if (!settings.ignored.contains(race.rule.name)) report(std::move(race));
  streams.append(stream, std::move(operation));
}

void Context::synchronize(Stream& stream) {
  if (stream.capture.graph)
    throw Refusal{Status::capture_unsupported, "it waits for a stream that is being captured"};
  streams.host_waits_for(streams.reach(stream));
}

void Context::report(Finding finding) {
  if (!reporter.is_new(finding)) return;
  for (Party& origin : memory.origins(finding.message))
    finding.parties.push_back(std::move(origin));
  reporter.report(finding);
}

Status& last_error() {
  static thread_local Status status = Status::success;
  return status;
}

Status serve(std::string_view name, const std::function<void(Context&)>& body) {
  // These are never destroyed, since the program's own destructors may call.
  static auto& mutex = *new std::recursive_mutex;
  static auto& context = *new Context;

  const std::scoped_lock lock(mutex);
  context.call = Call::here(name);
  Status status = context.fault;
  try {
    if (status == Status::success) body(context);
  } catch (const Refusal& refusal) {
    status = refusal.status;
    if (!refusal.reason.empty() && !context.settings.ignored.contains(kInvalidCall.name))
      context.report({.rule = kInvalidCall,
                      .message = message("{} fails with {}: {}", context.call.name,
                                         wording_of(status).name, refusal.reason),
                      .parties = {Party::host("the host", "calls it", context.call)},
                      .fix = refusal.fix});
  } catch (const std::exception& error) {
    context.reporter.give_up(error.what(), context.call);
  }
  if (status != Status::success) last_error() = status;
  return status;
}

}  // namespace ww::cudart
