// Devices, their ports and their asynchronous events.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* into, size_t bytes) {
  Locked locked;
  if (int error = enter("query_port")) return error;
  const Jack* jack = context_of(context).card->jack(number);
  if (jack == nullptr) return refuse(EINVAL);
  ibv_port_attr port{};
  port.state = jack->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.phys_state = jack->active ? 5 : 3;
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = jack->mtu;
  port.gid_tbl_len = static_cast<int>(jack->gids.size());
  port.pkey_tbl_len = static_cast<uint16_t>(jack->partitions.size());
  port.max_msg_sz = 1U << 30;
  port.lid = jack->lid;
  port.active_width = jack->width;
  port.active_speed = jack->speed;
  port.link_layer = jack->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  port.flags = jack->needs_global_header || !jack->infiniband ? IBV_QPF_GRH_REQUIRED : 0;
  std::memcpy(into, &port, std::min(bytes, sizeof port));
  return 0;
}

const Gid* gid_at(ibv_context* context, uint32_t port, uint32_t index) {
  const Jack* jack = context_of(context).card->jack(port);
  return jack != nullptr && index < jack->gids.size() ? &jack->gids[index] : nullptr;
}

bool names_a_pair(const ibv_async_event& event) { return event.event_type == IBV_EVENT_QP_ACCESS_ERR; }

}  // namespace

void install(Fabric& into, const std::vector<Device>& devices) {
  into.cards.clear();
  for (const Device& device : devices) {
    Card& card = into.cards.emplace_back();
    card.model = device;
    card.guid = 0x0200'0000'0000'0000 + into.cards.size();
    card.node_type = IBV_NODE_CA;
    card.transport_type = IBV_TRANSPORT_IB;
    std::string path = device.sysfs_path.empty() ? "/sys/class/infiniband/" + device.name : device.sysfs_path;
    device.name.copy(card.name, sizeof card.name - 1);
    path.copy(card.ibdev_path, sizeof card.ibdev_path - 1);
    for (const Port& port : device.ports) {
      Jack& jack = card.jacks.emplace_back();
      static_cast<Port&>(jack) = port;
      jack.card = &card;
      jack.number = static_cast<int>(card.jacks.size());
      jack.name = device.name + ":" + std::to_string(jack.number);
    }
  }
}

ibv_gid parse_gid(const Gid& gid) {
  ibv_gid parsed{};
  if (gid.address.empty()) return parsed;
  std::string text = gid.address.find(':') == std::string::npos ? "::ffff:" + gid.address : gid.address;
  if (inet_pton(AF_INET6, text.c_str(), parsed.raw) != 1) throw std::invalid_argument(gid.address + " is no GID");
  return parsed;
}

int open_event_descriptor() { return eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE); }

void count_up(int descriptor) {
  if (eventfd_write(descriptor, 1) != 0) misuse(EBADF, "a descriptor of the library was closed");
}

void count_down(int descriptor) {
  eventfd_t one = 0;
  if (eventfd_read(descriptor, &one) != 0) misuse(EBADF, "a descriptor of the library was closed or read");
}

bool await(int descriptor) {
  if ((fcntl(descriptor, F_GETFL) & O_NONBLOCK) != 0) return refuse(EAGAIN) == 0;
  pollfd readable{descriptor, POLLIN, 0};
  return poll(&readable, 1, -1) == 1;
}

void announce(Context& context, const ibv_async_event& event) {
  context.events.items.push_back(event);
  count_up(context.events.descriptor);
}

FAKE_VERBS_EXPORT ibv_device** ibv_get_device_list(int* num_devices) {
  Locked locked;
  if (enter("get_device_list") != 0) return nullptr;
  auto** list = new ibv_device*[fabric.cards.size() + 1]();
  std::ranges::transform(fabric.cards, list, [](Card& card) { return &card; });
  if (num_devices != nullptr) *num_devices = static_cast<int>(fabric.cards.size());
  ++fabric.alive["device list"];
  return list;
}

FAKE_VERBS_EXPORT void ibv_free_device_list(ibv_device** list) {
  Locked locked;
  --fabric.alive["device list"];
  delete[] list;
}

FAKE_VERBS_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  Locked locked;
  if (enter("open_device") != 0) return nullptr;
  int descriptor = open_event_descriptor();
  if (descriptor < 0) return nullptr;
  auto* made = new Context{};
  made->card = static_cast<Card*>(device);
  made->sz = sizeof(verbs_context);
  made->query_port = query_port;
  ibv_context& context = made->context;
  context.device = device;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.cmd_fd = -1;
  context.async_fd = made->events.descriptor = descriptor;
  context.num_comp_vectors = 1;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
  fabric.contexts.insert(made);
  ++fabric.alive["context"];
  return &context;
}

FAKE_VERBS_EXPORT int ibv_close_device(ibv_context* context) {
  Locked locked;
  Context& closing = context_of(context);
  if (closing.children != 0) return misuse(EBUSY, "a device is closed before its domains, queues and channels");
  close(closing.events.descriptor);
  fabric.contexts.erase(&closing);
  --fabric.alive["context"];
  delete &closing;
  return 0;
}

FAKE_VERBS_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  Locked locked;
  if (int error = enter("query_device")) return error;
  const Card& card = *context_of(context).card;
  ibv_device_attr& device = *device_attr = {};
  device.node_guid = device.sys_image_guid = htobe64(card.guid);
  device.max_mr_size = UINT64_MAX;
  device.max_qp = device.max_cq = device.max_mr = device.max_pd = 1 << 17;
  device.max_qp_wr = kMostRequests;
  device.max_cqe = kMostCompletions;
  device.max_sge = device.max_sge_rd = kMostPieces;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = kMostReads;
  device.max_pkeys = 128;
  device.phys_port_cnt = static_cast<uint8_t>(card.jacks.size());
  return 0;
}

// The old entry point, which fills only the fields that it had then.
FAKE_VERBS_EXPORT int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

FAKE_VERBS_EXPORT int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
  Locked locked;
  const Gid* found = gid_at(context, port_num, index);
  if (enter("query_gid") != 0 || (found == nullptr && refuse(EINVAL) != 0)) return -1;
  *gid = parse_gid(*found);
  return 0;
}

FAKE_VERBS_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                                        ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  Locked locked;
  if (int error = enter("query_gid_ex")) return error;
  const Gid* found = gid_at(context, port_num, gid_index);
  if (found == nullptr || flags != 0 || entry_size < sizeof *entry) return refuse(EINVAL);
  if (found->address.empty()) return refuse(ENODATA);
  *entry = {parse_gid(*found), gid_index, port_num, found->type, found->interface};
  return 0;
}

FAKE_VERBS_EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
  Locked locked;
  if (enter("query_pkey") != 0) return -1;
  const Jack* jack = context_of(context).card->jack(port_num);
  if (jack == nullptr || static_cast<size_t>(index) >= jack->partitions.size()) {
    refuse(EINVAL);
    return -1;
  }
  *pkey = htons(jack->partitions[index]);
  return 0;
}

FAKE_VERBS_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  do {
    Locked locked;
    if (enter("get_async_event") != 0) return -1;
    auto& events = context_of(context).events;
    if (events.items.empty()) continue;
    *event = events.items.front();
    events.items.pop_front();
    count_down(events.descriptor);
    if (names_a_pair(*event)) ++static_cast<QueuePair*>(event->element.qp)->unacknowledged;
    ++fabric.alive["unacknowledged event"];
    return 0;
  } while (await(context->async_fd));
  return -1;
}

FAKE_VERBS_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  Locked locked;
  if (names_a_pair(*event)) --static_cast<QueuePair*>(event->element.qp)->unacknowledged;
  --fabric.alive["unacknowledged event"];
}

FAKE_VERBS_EXPORT int ibv_fork_init() {
  Locked locked;
  return enter("fork_init");
}

FAKE_VERBS_EXPORT ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

}  // namespace fake_verbs
