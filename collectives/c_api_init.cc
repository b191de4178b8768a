// The C API's three ways to start. Each makes an engine, trades contacts and joins. A rank that cannot make its engine
// sends its reason instead, so that no other rank waits for it.
#include <algorithm>
#include <cstring>
#include <vector>

#include "base/per_process.h"
#include "base/valid_settings.h"
#include "collectives/c_api.h"
#include "collectives/c_api_internal.h"
#include "net/bootstrap/rendezvous.h"

namespace sennit::c_api {
namespace {

constexpr size_t kEncodedContactBytes = 256;

// What a rank passes through the caller's exchange.
struct Greeting {
  int32_t rank = 0;
  int32_t size = 0;
  int32_t status = SENNIT_OK;
  std::array<char, 1012> body{};  // the encoded contact, or after a failure its reason

  std::span<std::byte> contact() { return std::as_writable_bytes(std::span(body)).first(kEncodedContactBytes); }
  std::string_view reason() const { return {body.data(), strnlen(body.data(), body.size())}; }
};

void check_place(int rank, int size) {
  if (size < 1) fail(Fault::kInvalidArgument, "a group's size must be at least 1, not {}", size);
  if (rank < 0 || rank >= size) fail(Fault::kInvalidArgument, "rank {} is not between 0 and {}", rank, size - 1);
}

std::shared_ptr<Engine> new_engine(Settings settings) {
  bool kept_off = environment(kKeepEngineOffRdma) != nullptr && settings.transport == TransportChoice::kAuto;
  settings.rdma.disabled |= kept_off;
  net::Host host = net::discover_host(settings);
  if (kept_off) host.why_no_rdma = "sennit run was not given --verbs";
  net::LocalPlace place = net::local_place();
  net::take_ports_of_rank(host, place.rank, place.size);
  return std::make_shared<Engine>(settings, std::move(host));
}

// The engine of the groups that share one. It lasts as long as any of them.
std::shared_ptr<Engine> shared_engine(const char* usual_interfaces) {
  return shared_in_process<Engine>([&] {
    Settings settings = read_settings();
    if (settings.socket_ifname.empty() && usual_interfaces != nullptr) settings.socket_ifname = usual_interfaces;
    return new_engine(settings);
  });
}

std::unique_ptr<Group> make_member(std::shared_ptr<Engine> engine, std::span<std::byte> encoded_contact) {
  auto member = std::make_unique<Group>(std::move(engine));
  net::encode_contact(member->contact(), encoded_contact);
  return member;
}

sennit_group* join(std::unique_ptr<Group> member, std::span<const net::Contact> contacts, int rank) {
  member->join(contacts, rank);
  return new sennit_group(std::move(member));
}

sennit_group* start_at_rendezvous(const net::Launch& launch) {
  Settings settings = valid_settings();
  std::array<std::byte, kEncodedContactBytes> mine{};
  std::unique_ptr<Group> member;
  try {
    settings = read_settings();
    member = make_member(new_engine(settings), mine);
  } catch (...) {
    net::withdraw(launch, settings, current_error().what());
    throw;
  }

  std::vector<std::byte> all = net::rendezvous(launch, settings, mine);
  std::vector<net::Contact> contacts;
  for (size_t offset = 0; offset < all.size(); offset += mine.size()) {
    contacts.push_back(net::decode_contact(std::span(all).subspan(offset, mine.size())));
  }
  return join(std::move(member), contacts, launch.rank);
}

net::Contact contact_in(Greeting& greeting, int rank, int size) {
  if (greeting.rank != rank || greeting.size != size) {
    fail(Fault::kMismatch, "the exchange gave rank {} of {} in the place of rank {} of {}; check each rank's arguments",
         greeting.rank, greeting.size, rank, size);
  }
  if (greeting.status != SENNIT_OK) {
    auto fault = static_cast<Fault>(std::clamp<int>(greeting.status, SENNIT_INVALID_ARGUMENT, SENNIT_INTERNAL_ERROR));
    fail(fault, "rank {} cannot start: {}", rank, printable(greeting.reason()));
  }
  return net::decode_contact(greeting.contact());
}

sennit_group* start_by_exchange(int rank, int size, sennit_exchange exchange, void* context,
                                const std::function<std::shared_ptr<Engine>()>& get_engine) {
  Greeting mine{.rank = rank, .size = size};
  std::unique_ptr<Group> member;
  try {
    member = make_member(get_engine(), mine.contact());
  } catch (...) {
    Error error = current_error();
    mine.status = static_cast<int32_t>(error.fault());
    std::string_view(error.what()).copy(mine.body.data(), mine.body.size());
  }

  std::vector<Greeting> all(static_cast<size_t>(size));
  int result = exchange(context, &mine, sizeof mine, all.data());
  if (mine.status != SENNIT_OK) contact_in(mine, rank, size);  // throws this rank's own reason, ahead of any other
  if (result != 0) fail(Fault::kSystem, "the exchange callback failed with {}", result);

  std::vector<net::Contact> contacts;
  contacts.reserve(all.size());
  for (int peer = 0; peer < size; ++peer) contacts.push_back(contact_in(all[peer], peer, size));
  return join(std::move(member), contacts, rank);
}

}  // namespace
}  // namespace sennit::c_api

using namespace sennit::c_api;

sennit_status sennit_init_from_environment(sennit_group** group) {
  return guarded([&] {
    *required(group, "group") = nullptr;
    *group = start_at_rendezvous(sennit::net::launch_from_environment(sennit::valid_settings()));
  });
}

sennit_status sennit_init(int rank, int size, const char* rendezvous, sennit_group** group) {
  return guarded([&] {
    *required(group, "group") = nullptr;
    check_place(rank, size);
    sennit::net::Launch launch;
    launch.rank = rank;
    launch.size = size;
    if (size > 1) launch.rendezvous = required(rendezvous, "rendezvous");
    *group = start_at_rendezvous(launch);
  });
}

sennit_status sennit_init_with_exchange(int rank, int size, sennit_exchange exchange, void* context,
                                        sennit_group** group) {
  return guarded([&] {
    *required(group, "group") = nullptr;
    check_place(rank, size);
    *group = start_by_exchange(rank, size, required(exchange, "exchange"), context,
                               [] { return new_engine(sennit::read_settings()); });
  });
}

sennit_status sennit_internal_init_shared(int rank, int size, sennit_exchange exchange, void* context,
                                          const char* usual_interfaces, sennit_group** group) {
  return guarded([&] {
    *required(group, "group") = nullptr;
    check_place(rank, size);
    *group = start_by_exchange(rank, size, required(exchange, "exchange"), context,
                               [&] { return shared_engine(usual_interfaces); });
  });
}
