// Completion queues and their channels.
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {

void complete(ibv_cq* cq, const Completion& completion, bool solicited) {
  auto& queue = *static_cast<CompletionQueue*>(cq);
  ibv_wc_status status = completion.entry.status;
  if (status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR) ++fabric.counts.failed;
  if (queue.entries.full()) {
    if (!std::exchange(queue.overflowed, true)) misuse(EOVERFLOW, "a completion queue overflowed");
    return;
  }
  queue.entries.push() = completion;
  if (queue.armed == CompletionQueue::Armed::kNo) return;
  if (queue.armed == CompletionQueue::Armed::kSolicited && !solicited && status == IBV_WC_SUCCESS) return;
  queue.armed = CompletionQueue::Armed::kNo;
  if (queue.channel == nullptr) return;
  static_cast<Channel*>(queue.channel)->events.items.push_back(&queue);
  count_up(queue.channel->fd);
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* entries) {
  Locked locked;
  auto& queue = *static_cast<CompletionQueue*>(cq);
  ++fabric.counts.polls;
  if (queue.overflowed || injected("poll_cq") != 0) return -1;
  const auto& pairs = context_of(cq->context).card->pairs;
  int count = 0;
  for (; count < most && !queue.entries.empty(); queue.entries.pop()) {
    const Completion& completion = queue.entries[0];
    entries[count++] = completion.entry;
    // As with Soft-RoCE, completions outlive their queue pair.
    auto found = pairs.find(completion.entry.qp_num);
    if (found == pairs.end()) continue;
    QueuePair& pair = *found->second;
    pair.send_slots -= std::min(pair.send_slots, completion.send_slots);
    if (completion.send_slots == 0 && pair.receive_slots > 0) --pair.receive_slots;
  }
  return count;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  Locked locked;
  if (int error = injected("req_notify_cq")) return error;
  auto& armed = static_cast<CompletionQueue*>(cq)->armed;
  armed = std::max(armed, solicited_only != 0 ? CompletionQueue::Armed::kSolicited : CompletionQueue::Armed::kAny);
  ++fabric.counts.armings;
  return 0;
}

FAKE_VERBS_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  Locked locked;
  if (enter("create_comp_channel") != 0) return nullptr;
  int descriptor = open_event_descriptor();
  if (descriptor < 0) return nullptr;
  ++context_of(context).children;
  ++fabric.alive["channel"];
  return new Channel{{context, descriptor, 0}, {descriptor, {}}};
}

FAKE_VERBS_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  Locked locked;
  if (channel->refcnt != 0) return misuse(EBUSY, "a channel is destroyed before its completion queues");
  close(channel->fd);
  --context_of(channel->context).children;
  --fabric.alive["channel"];
  delete static_cast<Channel*>(channel);
  return 0;
}

FAKE_VERBS_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                                        int comp_vector) {
  Locked locked;
  if (enter("create_cq") != 0) return nullptr;
  if (cqe < 1 || cqe > kMostCompletions || comp_vector != 0 || (channel != nullptr && channel->context != context)) {
    misuse(EINVAL, "a completion queue's size, vector or channel does not suit its device");
    return nullptr;
  }
  auto* queue = new CompletionQueue();
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = cq_context;
  queue->cqe = cqe;
  queue->entries = Ring<Completion>(cqe);
  if (channel != nullptr) ++channel->refcnt;
  ++context_of(context).children;
  ++fabric.alive["completion queue"];
  return queue;
}

FAKE_VERBS_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  Locked locked;
  auto* queue = static_cast<CompletionQueue*>(cq);
  if (queue->users != 0) return misuse(EBUSY, "a completion queue is destroyed before its queue pairs");
  if (queue->unacknowledged != 0) return misuse(EBUSY, "destroying a completion queue waits for ever for an ack");
  if (auto* channel = static_cast<Channel*>(cq->channel)) {
    for (size_t unread = std::erase(channel->events.items, queue); unread > 0; --unread) count_down(channel->fd);
    --channel->refcnt;
  }
  --context_of(cq->context).children;
  --fabric.alive["completion queue"];
  delete queue;
  return 0;
}

FAKE_VERBS_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  do {
    Locked locked;
    if (enter("get_cq_event") != 0) return -1;
    auto& events = static_cast<Channel*>(channel)->events;
    if (events.items.empty()) continue;
    CompletionQueue* queue = events.items.front();
    events.items.pop_front();
    count_down(events.descriptor);
    ++queue->unacknowledged;
    ++fabric.counts.completion_events;
    *cq = queue;
    *cq_context = queue->cq_context;
    return 0;
  } while (await(channel->fd));
  return -1;
}

FAKE_VERBS_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  Locked locked;
  static_cast<CompletionQueue*>(cq)->unacknowledged -= nevents;
}

FAKE_VERBS_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "RNR retry counter exceeded";
    default: return "unknown";
  }
}

}  // namespace fake_verbs
