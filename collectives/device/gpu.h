#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "collectives/device/arena.h"
#include "collectives/device/pins.h"
#include "collectives/device/worker.h"
#include "kernels/cuda/launcher.h"
#include "net/endpoint.h"

namespace sennit::device {

// What the groups of an engine share of one CUDA context: kernels, memory and the worker.
// Make and destroy it without the endpoint's lock. Both may wait for the device.
class Gpu final : private net::Mailbox {
 public:
  // One that has work open here. Either callback may detach it.
  class Client : public ListNode<Client> {
   public:
    virtual ~Client() = default;
    // A start was reached, a batch is done, or there is memory again.
    virtual void on_gpu_news() = 0;
    // The worker has long stood still while streams are held, so they may be what it waits for.
    virtual void on_gpu_stalled(const Error& error) = 0;
  };

  // One that waits for something that has no callback.
  class Watcher : public ListNode<Watcher> {
   public:
    virtual ~Watcher() = default;
    // On every pass, until it unlinks itself. True if it did anything.
    virtual bool look() = 0;
  };

  // How much a block needs its memory.
  enum class Claim : uint8_t {
    kFurther,    // its operation has others in flight
    kFirst,      // it has none
    kEssential,  // without it the group might deadlock
  };

  // Loads and allocates all that the data path needs.
  Gpu(net::Endpoint& endpoint, cuda::Context context);
  ~Gpu() override;

  cuda::Context context() const { return context_; }
  int ordinal() const { return ordinal_; }
  const cuda::Launcher& launcher() const { return launcher_; }
  Worker& worker() { return *worker_; }
  Pins& pins() { return pins_; }
  bool pins_scratch() const { return main_->scratch_pin() != nullptr; }

  // From `reserve` until `unreserve`, one more group can have an essential block without any allocation.
  // Call `reserve` without the endpoint's lock.
  void reserve();
  void unreserve() { --reservations_; }

  // Everything below needs the endpoint's lock.

  void attach(Client& client);
  void detach(Client& client);
  void watch(Watcher& watcher);

  // After a refusal, the clients hear when to ask again. An essential claim is met in the end, or throws.
  std::optional<Arena::Lease> lease(uint64_t units, Claim claim);
  void give_back(const Arena::Lease& lease);

 private:
  // Allocates a spare arena on the worker's thread.
  struct Growth final : Batch {
    explicit Growth(Gpu& owner) : gpu(owner) {}
    void issue(cuda::Stream /*stream*/) override { arena = gpu.make_spare(units); }
    void on_done() override;

    Gpu& gpu;
    uint64_t units = 0;  // 0 unless it is under way
    std::unique_ptr<Arena> arena;
  };

  std::unique_ptr<Arena> make_arena(uint64_t units);
  std::unique_ptr<Arena> make_spare(uint64_t units);
  void announce();
  bool look();
  template <class Action>
  void for_each_client(Action action);
  void on_tick(Time now) override;
  void feed_the_starved();
  void watch_for_stall(Duration elapsed);

  net::Endpoint& endpoint_;
  const cuda::Context context_;
  const int ordinal_;
  const cuda::Launcher launcher_;
  Pins pins_;

  const std::unique_ptr<Arena> main_;
  std::vector<std::unique_ptr<Arena>> spares_;  // for essential blocks
  std::mutex reserving_;
  std::atomic<size_t> reservations_{0};
  Growth growth_{*this};
  std::optional<Error> growth_failure_;
  bool refused_ = false;
  uint64_t starved_for_ = 0;  // the units of an essential claim that was refused since the last tick
  bool given_back_ = false;   // since the last tick

  List<Client, Client> clients_;
  List<Watcher, Watcher> watchers_;
  Time last_tick_ = Clock::now();
  Duration stalled_for_{};

  std::atomic<bool> news_{false};
  uint32_t mailbox_ = 0;  // for its ticks
  std::unique_ptr<net::Doorbell> doorbell_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace sennit::device
