#pragma once

#include <infiniband/verbs.h>

#include <memory>

namespace sennit::net {

// libibverbs, opened at run time so that hosts without it can load sennit. Each function is named as in verbs.h without
// the prefix. Posting and polling go through a context's own table, by verbs.h's inline functions.
struct Ibverbs {
  // Opened on first use, and kept until the process ends. Throws if it cannot be opened or is too old.
  static const Ibverbs& get();

  void* library;
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare
#define SENNIT_IBV(name, need) \
  decltype(&ibv_##name) name = reinterpret_cast<decltype(&ibv_##name)>(find(library, "ibv_" #name, Need::need))
  // NOLINTEND(bugprone-macro-parentheses)
  SENNIT_IBV(get_device_list, kRequired);
  SENNIT_IBV(free_device_list, kRequired);
  SENNIT_IBV(open_device, kRequired);
  SENNIT_IBV(close_device, kRequired);
  SENNIT_IBV(query_device, kRequired);
  SENNIT_IBV(query_port, kRequired);
  SENNIT_IBV(query_gid, kRequired);
  SENNIT_IBV(query_pkey, kRequired);
  SENNIT_IBV(get_async_event, kRequired);
  SENNIT_IBV(ack_async_event, kRequired);
  SENNIT_IBV(fork_init, kRequired);
  SENNIT_IBV(alloc_pd, kRequired);
  SENNIT_IBV(dealloc_pd, kRequired);
  SENNIT_IBV(reg_mr, kRequired);
  SENNIT_IBV(dereg_mr, kRequired);
  SENNIT_IBV(create_comp_channel, kRequired);
  SENNIT_IBV(destroy_comp_channel, kRequired);
  SENNIT_IBV(get_cq_event, kRequired);
  SENNIT_IBV(ack_cq_events, kRequired);
  SENNIT_IBV(create_cq, kRequired);
  SENNIT_IBV(destroy_cq, kRequired);
  SENNIT_IBV(create_qp, kRequired);
  SENNIT_IBV(modify_qp, kRequired);
  SENNIT_IBV(destroy_qp, kRequired);
  SENNIT_IBV(wc_status_str, kRequired);
  // These are null in releases before 28, 34 and 35.
  SENNIT_IBV(reg_mr_iova2, kOptional);
  SENNIT_IBV(reg_dmabuf_mr, kOptional);
  SENNIT_IBV(is_fork_initialized, kOptional);
#undef SENNIT_IBV
  // ibv_query_gid_ex, which knows a GID's RoCE version and interface. Null before release 32.
  decltype(&_ibv_query_gid_ex) query_gid_ex =
      reinterpret_cast<decltype(&_ibv_query_gid_ex)>(find(library, "_ibv_query_gid_ex", Need::kOptional));

 private:
  enum class Need { kRequired, kOptional };
  static void* find(void* library, const char* name, Need need);
};

// Gives an object back to libibverbs.
struct VerbsDeleter {
  void operator()(ibv_context* context) const { Ibverbs::get().close_device(context); }
  void operator()(ibv_pd* domain) const { Ibverbs::get().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { Ibverbs::get().dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const { Ibverbs::get().destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { Ibverbs::get().destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { Ibverbs::get().destroy_qp(pair); }
};

template <class Object>
using VerbsOwner = std::unique_ptr<Object, VerbsDeleter>;

}  // namespace sennit::net
