#include "net/sharing/agreement.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace sennit::net::sharing {
namespace {

// Each verdict crosses every link of the job.
constexpr auto kSoonestChange = std::chrono::milliseconds(15);
constexpr auto kRenewal = std::chrono::seconds(2);
// Ranks send about the same, and must not take over from each other at every doubling.
constexpr int kHeftToTakeOver = 2;

}  // namespace

void Agreement::propose(Time now, int32_t level, uint64_t bytes_sent) {
  auto heft = static_cast<uint16_t>(std::bit_width(bytes_sent));
  bool due = verdict_.author == process_
                 ? now - verdict_.issued >= (level != verdict_.level ? Duration(kSoonestChange) : kRenewal)
                 : expired(now) || heft >= verdict_.heft + kHeftToTakeOver;
  if (due) verdict_ = {verdict_.job, process_, now, ++issued_, static_cast<uint16_t>(level), heft};
}

void Agreement::hear(Time now, const Verdict& heard) {
  uint64_t job = std::min(verdict_.job, heard.job);
  // Half its life is left at least, so that two processes cannot keep a dead author's verdict alive between them.
  bool fresh = heard.author != 0 && heard.issued >= now - kLife / 2;
  bool better = heard.author == verdict_.author
                    ? heard.number > verdict_.number
                    : expired(now) || std::tie(heard.heft, heard.author) > std::tie(verdict_.heft, verdict_.author);
  if (fresh && better && heard.author != process_) {
    verdict_ = heard;
    verdict_.issued = std::min(heard.issued, now);
  }
  verdict_.job = job;
}

}  // namespace sennit::net::sharing
