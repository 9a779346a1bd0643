#include "runtime/cudart/reporter.h"

#include <execinfo.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace ww::cudart {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestStack = 16;

// The addresses of the calls, as the program's file has them.
Json addresses_of(const Call& call) {
  uintptr_t base = 0;
  const auto take_first = [](dl_phdr_info* object, size_t, void* result) {
    *static_cast<uintptr_t*>(result) = object->dlpi_addr;
    return 1;
  };
  dl_iterate_phdr(take_first, &base);
  Json addresses = Json::array();
  for (const void* next : call.stack)
    addresses.push_back(reinterpret_cast<uintptr_t>(next) - base - 1);
  return addresses;
}

Json frames_of(const sim::SourceLine& line) {
  Json frames = Json::array();
  for (const SourceNames::Frame& frame : line.frames)
    frames.push_back(Json::array({frame.file, frame.line, frame.column, frame.function}));
  return frames;
}

Json place_of(const Party& party) {
  constexpr std::array kTouches{"", "read", "write"};
  const sim::Place& place = party.place;
  return {{"frames", frames_of(place.line)},
          {"stack", addresses_of(party.call)},
          {"ptx_line", place.line.ptx_line},
          {"ptx", party.ptx},
          {"action", place.action},
          {"access", kTouches.at(static_cast<size_t>(place.touch))},
          {"cta", place.cta},
          {"warps", place.warps},
          {"lanes", place.lanes},
          {"role", place.role}};
}

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void send(int pipe, const Json& event) { dprintf(pipe, "%s\n", text_of(event).c_str()); }

// A template's instances share their lines, and so their findings.
std::string identity_of(const Finding& finding) {
  std::set<std::string> lines;
  for (size_t i = 0; i < std::min<size_t>(finding.parties.size(), 2); ++i) {
    const Party& party = finding.parties[i];
    const sim::SourceLine& line = party.place.line;
    if (!line.frames.empty())
      lines.insert(text_of(frames_of(line)));
    else if (line.ptx_line != 0)
      lines.insert(std::to_string(line.ptx_line));
    else if (i == 0 || party.place.touch != sim::Touch::none)
      lines.insert(text_of(addresses_of(party.call)));
  }
  return std::string(finding.rule.name) + text_of(lines);
}

}  // namespace

Call Call::here(std::string_view name) {
  Call call{name, std::vector<void*>(kDeepestStack)};
  call.stack.resize(backtrace(call.stack.data(), kDeepestStack));
  return call;
}

Party Party::host(std::string who, std::string action, Call call) {
  return {.place = {.action = std::move(action), .role = std::move(who)}, .call = std::move(call)};
}

Settings Settings::from_environment() {
  const char* text = std::getenv("WARPWRIGHT_SANITIZE");
  const Json given = Json::parse(text != nullptr ? text : "", nullptr, false);
  if (!given.is_object()) {
    std::fputs("This program is built for the simulator: run it with `warpwright sanitize`.\n",
               stderr);
    std::_Exit(2);
  }
  Settings settings{.pipe = given.at("pipe"),
                    .options = {.stop_at_error = false,
                                .seed = given.at("seed"),
                                .sm_count = given.at("sm_count"),
                                .instruction_budget = given.at("instruction_budget")}};
  for (const Json& name : given.at("ignore")) settings.ignored.insert(name.get<std::string>());
  for (const sim::RuleInfo& rule : sim::all_rules())
    if (settings.ignored.contains(rule.name)) settings.options.ignored.push_back(rule.rule);
  return settings;
}

bool Reporter::is_new(const Finding& finding) {
  return reported_.insert(identity_of(finding)).second;
}

void Reporter::report(const Finding& finding) const {
  Json places = Json::array();
  for (const Party& party : finding.parties) places.push_back(place_of(party));
  std::fflush(stdout);  // so that the finding follows what the program printed before it
  send(settings_.pipe, {{"event", "finding"},
                        {"name", finding.rule.name},
                        {"kind", finding.rule.kind},
                        {"level", finding.rule.level == sim::Level::error ? "error" : "warning"},
                        {"message", finding.message},
                        {"places", places},
                        {"notes", finding.notes},
                        {"fix", finding.fix}});
}

void Reporter::count_launch() const { send(settings_.pipe, {{"event", "launch"}}); }

void Reporter::end_program() const {
  std::fflush(stdout);
  send(settings_.pipe, {{"event", "stop"}});
  std::_Exit(1);
}

void Reporter::give_up(std::string_view lack, const Call& call) const {
  std::fflush(stdout);
  send(settings_.pipe, {{"event", "lack"}, {"message", lack}, {"stack", addresses_of(call)}});
  end_program();
}

}  // namespace ww::cudart
