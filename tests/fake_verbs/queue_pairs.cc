// Making queue pairs, and their state machine.
#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int kInitial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr std::array<Transition, 5> kTransitions = {{
    {IBV_QPS_RESET, IBV_QPS_INIT, kInitial, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInitial},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
}};

bool allowed(ibv_qp_state from, ibv_qp_state to, int mask) {
  if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) return mask == 0;
  return std::ranges::any_of(kTransitions, [&](const Transition& step) {
    return step.from == from && step.to == to && (mask & ~step.optional) == step.required;
  });
}

ibv_qp_attr merged(ibv_qp_attr into, const ibv_qp_attr& from, int mask) {
  auto take = [&](int bit, auto field) {
    if ((mask & bit) != 0) into.*field = from.*field;
  };
  take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  return into;
}

bool in_range(const ibv_qp_attr& given) {
  return given.timeout < 32 && given.min_rnr_timer < 32 && given.retry_cnt < 8 && given.rnr_retry < 8 &&
         given.ah_attr.sl < 16 && given.max_rd_atomic <= kMostReads && given.max_dest_rd_atomic <= kMostReads &&
         (given.dest_qp_num | given.rq_psn | given.sq_psn) < 1U << 24 && given.ah_attr.grh.flow_label < 1U << 20;
}

bool is_ipv4(const ibv_gid& gid) { return std::memcmp(gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0; }

int check_address(const Path& path) {
  const Jack& jack = *path.from;
  const ibv_ah_attr& address = path.given.ah_attr;
  if (address.port_num != jack.number) return misuse(EINVAL, "an address names another port than its queue pair");
  if (path.given.path_mtu < IBV_MTU_256 || path.given.path_mtu > IBV_MTU_4096) return misuse(EINVAL, "no such MTU");
  if (address.is_global == 0) {
    return jack.infiniband && !jack.needs_global_header ? 0 : misuse(EINVAL, jack.name + " needs a global header");
  }
  // A table can change under a correct program, so these are not misuse.
  size_t index = address.grh.sgid_index;
  if (index >= jack.gids.size() || jack.gids[index].address.empty()) return refuse(ENODATA);
  if (jack.infiniband) return 0;
  if (is_ipv4(parse_gid(jack.gids[index])) != is_ipv4(address.grh.dgid)) return refuse(EINVAL);
  if (!jack.active) return refuse(ENETUNREACH);
  // The kernel looks for the neighbour.
  return addressee(path) != nullptr ? 0 : refuse(ETIMEDOUT);
}

void drop_requests(QueuePair& pair) {
  leave_strays(pair);
  pair.sends.clear();
  pair.receives.clear();
  pair.send_slots = pair.receive_slots = pair.unreported = 0;
  pair.gives_up.reset();
}

}  // namespace

FAKE_VERBS_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  Locked locked;
  if (enter("create_qp") != 0) return nullptr;
  const ibv_qp_init_attr& wish = *qp_init_attr;
  Card& card = *context_of(pd->context).card;
  auto near = [&](const ibv_cq* queue) { return queue != nullptr && queue->context == pd->context; };
  if (wish.qp_type != IBV_QPT_RC || wish.srq != nullptr || !near(wish.send_cq) || !near(wish.recv_cq) ||
      std::max(wish.cap.max_send_wr, wish.cap.max_recv_wr) > kMostRequests ||
      std::max(wish.cap.max_send_sge, wish.cap.max_recv_sge) > kMostPieces) {
    misuse(EINVAL, "a queue pair's type, completion queues or capacities do not suit its device");
    return nullptr;
  }
  // No query tells this limit, so a program has to try.
  if (wish.cap.max_inline_data > card.model.most_inline) {
    refuse(EINVAL);
    return nullptr;
  }
  auto* pair = new QueuePair();
  pair->context = pd->context;
  pair->qp_context = wish.qp_context;
  pair->pd = pd;
  pair->send_cq = wish.send_cq;
  pair->recv_cq = wish.recv_cq;
  pair->qp_type = IBV_QPT_RC;
  pair->qp_num = pair->path.number = card.next_pair++;
  pair->path.given.cap = wish.cap;
  pair->signals_all = wish.sq_sig_all != 0;
  pair->sends = Ring<Request>(wish.cap.max_send_wr);
  pair->receives = Ring<uint64_t>(wish.cap.max_recv_wr);
  pair->view = &fabric.views.emplace_back();
  pair->view->attributes = pair->path.given;
  ++static_cast<Domain*>(pd)->children;
  ++static_cast<CompletionQueue*>(pair->send_cq)->users;
  ++static_cast<CompletionQueue*>(pair->recv_cq)->users;
  ++fabric.alive["queue pair"];
  return card.pairs[pair->qp_num] = pair;
}

FAKE_VERBS_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  Locked locked;
  if (int error = enter("modify_qp")) return error;
  auto& pair = *static_cast<QueuePair*>(qp);
  Path path = pair.path;
  path.given = merged(path.given, *attr, attr_mask);
  ibv_qp_state from = pair.path.given.qp_state;
  ibv_qp_state to = path.given.qp_state;
  if (!allowed(from, to, attr_mask & ~IBV_QP_STATE)) {
    // The peer may have broken it a moment ago.
    if (from == IBV_QPS_ERR) return refuse(EINVAL);
    return misuse(EINVAL, "a queue pair cannot go from state " + std::to_string(from) + " to " + std::to_string(to) +
                              " with mask " + std::to_string(attr_mask));
  }
  if (to == IBV_QPS_ERR) {
    stop(pair);
  } else if (to == IBV_QPS_RESET) {
    drop_requests(pair);
    pair.path.given = {};
    pair.path.given.cap = path.given.cap;
  } else {
    path.from = context_of(qp->context).card->jack(path.given.port_num);
    if (path.from == nullptr || path.given.pkey_index >= path.from->partitions.size() || !in_range(path.given)) {
      return misuse(EINVAL, "an attribute of a queue pair is out of range");
    }
    if (to == IBV_QPS_RTR) {
      if (int error = check_address(path)) return error;
      const Jack* other = addressee(path);
      pair.view->peer_port = other != nullptr ? other->name : "";
      pair.view->self_connected = other == path.from && path.given.dest_qp_num == path.number;
    }
    pair.path = path;
    pair.view->port = path.from->name;
    pair.view->attributes = path.given;
  }
  // As in the real library, this field shows only what the program has asked for.
  qp->state = pair.view->attributes.qp_state = to;
  reroute();
  return 0;
}

FAKE_VERBS_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  auto waits = [qp] {
    Locked locked;
    return fabric.options.destroying_waits && static_cast<QueuePair*>(qp)->view->requests > 0;
  };
  while (waits()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  Locked locked;
  auto* pair = static_cast<QueuePair*>(qp);
  if (pair->unacknowledged != 0) return misuse(EBUSY, "destroying a queue pair waits for ever for an event's ack");
  drop_requests(*pair);
  Context& context = context_of(qp->context);
  size_t unread = std::erase_if(context.events.items, [&](const ibv_async_event& event) {
    return event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == qp;
  });
  for (; unread > 0; --unread) count_down(context.events.descriptor);
  context.card->pairs.erase(qp->qp_num);
  pair->view->alive = false;
  --static_cast<Domain*>(qp->pd)->children;
  --static_cast<CompletionQueue*>(qp->send_cq)->users;
  --static_cast<CompletionQueue*>(qp->recv_cq)->users;
  --fabric.alive["queue pair"];
  delete pair;
  reroute();
  return 0;
}

}  // namespace fake_verbs
