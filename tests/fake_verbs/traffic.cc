// Posting requests, and carrying them out. A request runs inside the call that posts it, unless something is in its
// way.
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

using std::chrono::nanoseconds;

constexpr uint8_t kForEver = 7;  // as a count of retries after "receiver not ready"

bool is_inline(const Request& request) { return (request.flags & IBV_SEND_INLINE) != 0; }
Injection& injection(Side side) { return fabric.failing_completions[static_cast<size_t>(side)]; }

// Only these fields of a failed completion mean anything, so the opcode is made to mislead.
Completion failure(const QueuePair& pair, uint64_t id, ibv_wc_status status, Side side) {
  Completion completion;
  completion.entry.wr_id = id;
  completion.entry.status = status;
  completion.entry.qp_num = pair.qp_num;
  completion.entry.opcode = side == Side::kSend ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RDMA_WRITE;
  return completion;
}

void end_first_request(QueuePair& pair, ibv_wc_status status) {
  const Request& request = pair.sends[0];
  ++pair.unreported;
  if (status != IBV_WC_SUCCESS || pair.signals_all || (request.flags & IBV_SEND_SIGNALED) != 0) {
    Completion completion = failure(pair, request.id, status, Side::kSend);
    if (status == IBV_WC_SUCCESS) {
      completion.entry.opcode = request.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
    }
    completion.send_slots = std::exchange(pair.unreported, 0);
    complete(pair.send_cq, completion);
  }
  pair.sends.pop();
  pair.gives_up.reset();
}

void fail_first_receive(QueuePair& pair, ibv_wc_status status) {
  complete(pair.recv_cq, failure(pair, pair.receives[0], status, Side::kReceive));
  pair.receives.pop();
}

void flush(QueuePair& pair) {
  while (!pair.sends.empty()) end_first_request(pair, IBV_WC_WR_FLUSH_ERR);
  while (!pair.receives.empty()) fail_first_receive(pair, IBV_WC_WR_FLUSH_ERR);
}

// The local memory of a request.
struct Pieces {
  std::array<std::span<std::byte>, kMostPieces> all{};
  int count = 0;
};

bool find_pieces(const ibv_pd* domain, Request& request, Pieces& pieces) {
  if (is_inline(request)) {
    pieces.all[pieces.count++] = request.copy;
    return true;
  }
  unsigned access = request.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const ibv_sge& piece : std::span(request.pieces).first(request.piece_count)) {
    const Region* region = find_region(piece.lkey, false, domain, piece.addr, piece.length, access);
    if (region == nullptr) return false;
    pieces.all[pieces.count++] = {region->memory + (piece.addr - region->view.address), piece.length};
  }
  return true;
}

void move_bytes(const Request& request, const Pieces& pieces, const Region& region, Jack& jack) {
  if (request.opcode == IBV_WR_RDMA_WRITE && !fabric.options.moves_payloads) return;
  std::byte* remote = region.memory + (request.remote_address - region.view.address);
  if (request.opcode == IBV_WR_RDMA_READ && region.gpu) flush_gpu_writes(jack);
  for (std::span<std::byte> piece : std::span(pieces.all).first(pieces.count)) {
    if (request.opcode == IBV_WR_RDMA_READ) {
      std::memmove(piece.data(), remote, piece.size());
    } else if (region.gpu && fabric.options.gpu_needs_flush) {
      jack.unflushed.push_back({region.gpu, remote, {piece.begin(), piece.end()}});
    } else {
      std::memmove(remote, piece.data(), piece.size());
    }
    remote += piece.size();
  }
}

// The responder's part. Returns what the requester is told; for any error but "not ready", the responder must stop.
ibv_wc_status respond(QueuePair& peer, const Path& path, const Request& request, const Pieces& pieces) {
  const ibv_qp_attr& given = peer.path.given;
  bool reads = request.opcode == IBV_WR_RDMA_READ;
  if (given.path_mtu != path.given.path_mtu || given.rq_psn != path.given.sq_psn ||
      (reads && (given.max_dest_rd_atomic == 0 || path.given.max_rd_atomic == 0))) {
    misuse(EINVAL, "two queue pairs disagree on their MTU, their first sequence number or their reads");
    return IBV_WC_REM_INV_REQ_ERR;
  }
  unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if ((given.qp_access_flags & access) == 0) return IBV_WC_REM_ACCESS_ERR;
  bool notifies = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (notifies && peer.receives.empty()) return IBV_WC_RNR_RETRY_EXC_ERR;
  if (notifies && injection(Side::kReceive).strikes()) {
    fail_first_receive(peer, static_cast<ibv_wc_status>(injection(Side::kReceive).value));
    return IBV_WC_REM_OP_ERR;
  }
  if (request.bytes > 0) {
    const Region* region =
        find_region(request.remote_key, true, peer.pd, request.remote_address, request.bytes, access);
    if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
    move_bytes(request, pieces, *region, *peer.path.from);
    path.from->bytes_sent += reads ? 0 : request.bytes;
  }
  if (notifies) {
    Completion completion;
    completion.entry.wr_id = peer.receives[0];
    completion.entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    completion.entry.byte_len = static_cast<uint32_t>(request.bytes);
    completion.entry.imm_data = request.immediate;
    completion.entry.qp_num = peer.qp_num;
    completion.entry.wc_flags = IBV_WC_WITH_IMM;
    peer.receives.pop();
    complete(peer.recv_cq, completion, (request.flags & IBV_SEND_SOLICITED) != 0);
  }
  return IBV_WC_SUCCESS;
}

void stop_responder(QueuePair& peer, ibv_wc_status status) {
  if (status == IBV_WC_REM_ACCESS_ERR) {
    announce(context_of(peer.context), {.element = {.qp = &peer}, .event_type = IBV_EVENT_QP_ACCESS_ERR});
  }
  stop(peer);
}

void fail(QueuePair& pair, ibv_wc_status status) {
  end_first_request(pair, status);
  // Nothing behind a failed request can land.
  flush(pair);
  stop(pair);
}

void watch_deadlines() {
  for (bool waiting = true; waiting;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    Locked locked;
    waiting = false;
    fabric.each_pair([&](QueuePair& pair) {
      if (pair.gives_up && *pair.gives_up <= Clock::now()) fail(pair, pair.gives_up_with);
      waiting = waiting || pair.gives_up;
    });
    fabric.timer_runs = waiting;
  }
}

// The first request is retried until the fabric changes or its time is up.
void stall(QueuePair& pair, ibv_wc_status status) {
  const ibv_qp_attr& given = pair.path.given;
  bool not_ready = status == IBV_WC_RNR_RETRY_EXC_ERR;
  if (pair.gives_up && pair.gives_up_with == status) return;
  pair.gives_up.reset();
  if (not_ready ? given.rnr_retry == kForEver : given.timeout == 0) return;
  pair.gives_up_with = status;
  pair.gives_up = Clock::now() + (not_ready ? nanoseconds(1'000'000) * given.rnr_retry
                                            : nanoseconds(int64_t{4096} << given.timeout) * (given.retry_cnt + 1));
  if (std::exchange(fabric.timer_runs, true)) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(watch_deadlines).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// False if nothing further can land for now.
bool land(QueuePair& pair, Request& request, bool first) {
  Pieces pieces;
  bool found = find_pieces(pair.pd, request, pieces);
  if (!found || (first && injection(Side::kSend).strikes())) {
    if (first) fail(pair, found ? static_cast<ibv_wc_status>(injection(Side::kSend).value) : IBV_WC_LOC_PROT_ERR);
    return false;
  }
  QueuePair& peer = *pair.peer;
  ibv_wc_status status = respond(peer, pair.path, request, pieces);
  request.landed = status == IBV_WC_SUCCESS;
  if (request.landed) return true;
  if (status == IBV_WC_RNR_RETRY_EXC_ERR) {
    ++fabric.counts.receiver_not_ready;
    if (pair.hears_peer) stall(pair, status);
    return false;
  }
  if (pair.hears_peer) fail(pair, status);
  stop_responder(peer, status);
  return false;
}

void advance(QueuePair& pair) {
  if (pair.sends.empty()) return;
  if (pair.routed != fabric.epoch) {
    pair.routed = fabric.epoch;
    pair.peer = receiver(pair.path);
    pair.hears_peer = pair.peer != nullptr && receiver(pair.peer->path) == &pair;
  }
  auto may_leave = [&] { return !pair.path.from->held || (pair.passes > 0 && pair.passes-- > 0); };
  if (pair.hears_peer) {
    if (pair.gives_up_with == IBV_WC_RETRY_EXC_ERR) pair.gives_up.reset();
    while (!pair.sends.empty() && (pair.sends[0].landed || (may_leave() && land(pair, pair.sends[0], true)))) {
      end_first_request(pair, IBV_WC_SUCCESS);
    }
    return;
  }
  for (size_t i = 0; pair.peer != nullptr && i < pair.sends.size(); ++i) {
    Request& request = pair.sends[i];
    if (request.opcode == IBV_WR_RDMA_READ) break;
    if (!request.landed && !(may_leave() && land(pair, request, false))) break;
  }
  if (!pair.sends.empty()) stall(pair, IBV_WC_RETRY_EXC_ERR);
}

void land(Strays& strays) {
  QueuePair* peer = receiver(strays.path);
  if (peer == nullptr) return;
  for (Request& request : strays.requests) {
    Pieces pieces;
    find_pieces(nullptr, request, pieces);
    ibv_wc_status status = respond(*peer, strays.path, request, pieces);
    if (status == IBV_WC_RNR_RETRY_EXC_ERR) return;
    if (status != IBV_WC_SUCCESS) return stop_responder(*peer, status);
  }
}

int check(const QueuePair& pair, const ibv_send_wr& posted, uint64_t& bytes) {
  const ibv_qp_attr& given = pair.path.given;
  if (given.qp_state != IBV_QPS_RTS && given.qp_state != IBV_QPS_ERR) return misuse(EINVAL, "a send comes before RTS");
  if (pair.send_slots == given.cap.max_send_wr) return misuse(ENOMEM, "a send queue overflowed");
  bool reads = posted.opcode == IBV_WR_RDMA_READ;
  if (!reads && posted.opcode != IBV_WR_RDMA_WRITE && posted.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) {
    return misuse(EINVAL, "the fake knows only RDMA writes and reads");
  }
  if (static_cast<uint32_t>(posted.num_sge) > given.cap.max_send_sge)
    return misuse(EINVAL, "too many pieces in a send");
  for (const ibv_sge& piece : std::span(posted.sg_list, posted.num_sge)) {
    if (piece.length == 0) return misuse(EINVAL, "a piece of no bytes, which some cards take for 2 GiB");
    bytes += piece.length;
  }
  if (bytes > 1U << 30) return misuse(EINVAL, "a request is longer than a port allows");
  if ((posted.send_flags & IBV_SEND_INLINE) != 0 && (reads || bytes > given.cap.max_inline_data)) {
    return misuse(EINVAL, "a request cannot be inline");
  }
  return 0;
}

void enqueue(QueuePair& pair, const ibv_send_wr& posted, uint64_t bytes) {
  Request& request = pair.sends.push();
  request.id = posted.wr_id;
  request.opcode = posted.opcode;
  request.flags = posted.send_flags;
  request.immediate = posted.imm_data;
  request.remote_key = posted.wr.rdma.rkey;
  request.remote_address = posted.wr.rdma.remote_addr;
  request.bytes = bytes;
  request.piece_count = posted.num_sge;
  request.landed = false;
  request.copy.clear();
  for (int i = 0; i < posted.num_sge; ++i) {
    const ibv_sge& piece = request.pieces[i] = posted.sg_list[i];
    const auto* first = reinterpret_cast<const std::byte*>(piece.addr);
    if (is_inline(request)) request.copy.insert(request.copy.end(), first, first + piece.length);
  }
  ++pair.send_slots;
  ++pair.view->requests;
  Counts& counts = fabric.counts;
  ++counts.requests;
  counts.signalled += pair.signals_all || (request.flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
  counts.inlined += is_inline(request) ? 1 : 0;
  Traffic& traffic = request.opcode == IBV_WR_RDMA_READ    ? counts.reads
                     : request.opcode == IBV_WR_RDMA_WRITE ? counts.writes
                                                           : counts.writes_with_immediate;
  ++traffic.requests;
  traffic.bytes += bytes;
}

}  // namespace

void leave_strays(QueuePair& pair) {
  if (pair.sends.empty() || !pair.path.from->held) return;
  Strays& strays = fabric.strays.emplace_back(Strays{pair.path, {}});
  for (size_t i = 0; i < pair.sends.size(); ++i) {
    Request& request = pair.sends[i];
    Pieces pieces;
    if (request.landed) continue;
    if (request.opcode == IBV_WR_RDMA_READ || !find_pieces(pair.pd, request, pieces)) break;
    Request& stray = strays.requests.emplace_back(request);
    stray.flags |= IBV_SEND_INLINE;
    stray.copy.clear();
    for (std::span<std::byte> piece : pieces.all) stray.copy.insert(stray.copy.end(), piece.begin(), piece.end());
  }
}

void stop(QueuePair& pair) {
  leave_strays(pair);
  pair.path.given.qp_state = pair.view->attributes.qp_state = IBV_QPS_ERR;
  ++fabric.epoch;
  flush(pair);
}

void reroute() {
  ++fabric.epoch;
  for (Strays& strays : std::exchange(fabric.strays, {})) {
    if (strays.path.from->held) {
      fabric.strays.push_back(std::move(strays));
    } else {
      land(strays);
    }
  }
  fabric.each_pair(advance);
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
  Locked locked;
  auto& pair = *static_cast<QueuePair*>(qp);
  ++fabric.counts.posts;
  int error = injected("post_send");
  while (request != nullptr && error == 0) {
    uint64_t bytes = 0;
    error = check(pair, *request, bytes);
    if (error == 0) enqueue(pair, *std::exchange(request, request->next), bytes);
  }
  if (error != 0) *bad = request;
  if (pair.path.given.qp_state == IBV_QPS_ERR) flush(pair);
  advance(pair);
  return error;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
  Locked locked;
  auto& pair = *static_cast<QueuePair*>(qp);
  const ibv_qp_attr& given = pair.path.given;
  bool was_empty = pair.receives.empty();
  int error = injected("post_recv");
  while (request != nullptr && error == 0) {
    if (given.qp_state == IBV_QPS_RESET || static_cast<uint32_t>(request->num_sge) > given.cap.max_recv_sge) {
      error = misuse(EINVAL, "a receive comes before INIT, or has too many pieces");
    } else if (pair.receive_slots == given.cap.max_recv_wr) {
      error = misuse(ENOMEM, "a receive queue overflowed");
    } else {
      ++pair.receive_slots;
      pair.receives.push() = std::exchange(request, request->next)->wr_id;
    }
  }
  if (error != 0) *bad = request;
  if (given.qp_state == IBV_QPS_ERR) flush(pair);
  if (was_empty) fabric.each_pair(advance);
  return error;
}

}  // namespace fake_verbs
