#include "net/status/server.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/sharing_settings.h"
#include "net/local_sockets.h"

namespace sennit::net {
namespace {

constexpr int kMostCallersPerTick = 32;

// What the ranks of one job have in common, and people know it by.
std::string name_job() {
  if (std::string name = parse_sharing_settings(environment).job; !name.empty()) return name;
  if (const char* number = environment("SLURM_JOB_ID")) return text("slurm {}", number);
  const char* host = environment("MASTER_ADDR");
  const char* port = environment("MASTER_PORT");
  if (host != nullptr && port != nullptr) return text("{}:{}", host, port);
  if (const char* space = environment("PMIX_NAMESPACE")) return text("mpirun {}", space);
  return text("process group {}", getpgrp());
}

}  // namespace

StatusServer::StatusServer(uint64_t endpoint)
    : listener_(listen_locally(text("{}{}-{}-{:016x}", kStatusSocketPrefix, geteuid(), getpid(), endpoint))) {
  if (!listener_) log(LogLevel::kInfo, "sennit top will not see this process: {}", describe_errno(errno));
  job_ = name_job();
}

void StatusServer::answer_callers(const std::function<void(Status&)>& fill) noexcept try {
  std::string answer;
  for (int i = 0; listener_ && i < kMostCallersPerTick; ++i) {
    auto caller =
        Descriptor::from([&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!caller) return;
    if (std::optional<uid_t> user = user_at(caller.get()); user != geteuid() && user != 0U) continue;
    if (answer.empty()) {
      Status status;
      status.job = job_;
      status.program = program_invocation_short_name;
      status.microseconds = Clock::now().time_since_epoch() / std::chrono::microseconds(1);
      fill(status);
      answer = encode_status(std::move(status));
    }
    send(caller.get(), answer.data(), answer.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller sees that no answer came
}

}  // namespace sennit::net
