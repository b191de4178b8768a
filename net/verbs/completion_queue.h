#pragma once

#include <array>
#include <string>

#include "net/progress/poller.h"
#include "net/verbs/port.h"

namespace sennit::net::verbs {

// The most requests that one queue pair has outstanding, sends and receives together.
inline constexpr int kMostRequests = 224;

// The completions of several queue pairs of one port. It is polled, and signals an event only before a sleep.
// It has room for every request of every seat, since a failed queue pair completes them all and an overflow is fatal.
class CompletionQueue final : public Spinner {
 public:
  // Either call may end the seat, and destroy the listener.
  class Listener {
   public:
    virtual ~Listener() = default;
    // `note` is the low half of the request's id.
    virtual void on_completion(const ibv_wc& completion, uint32_t note) = 0;
    virtual void on_failure(const std::string& reason) = 0;
  };

  // A listener's place, from which it hears until this is reset or destroyed.
  class Seat {
   public:
    Seat(CompletionQueue& queue, Listener& listener);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat() { reset(); }

    uint64_t request_id(uint32_t note) const { return uint64_t{ticket_} << 32 | note; }
    ibv_cq* queue() const { return queue_.queue_.get(); }
    void reset();

   private:
    CompletionQueue& queue_;
    uint32_t ticket_ = 0;
  };

  CompletionQueue(Poller& poller, const Port& port);

  bool has_seat() const;
  void fail_listeners(const std::string& reason);
  // After an error of the queue itself. It takes no more listeners.
  void condemn() { condemned_ = true; }
  bool is(const ibv_cq* queue) const { return queue == queue_.get(); }

  bool spin() override;
  bool arm() override;
  void disarm() override {}

 private:
  static constexpr uint32_t kSeats = 16;

  struct Place {
    Listener* listener = nullptr;
    uint32_t ticket = 0;  // tells its requests from those of the place's earlier listeners
  };

  bool fetch();
  void on_event();

  VerbsOwner<ibv_comp_channel> channel_;
  VerbsOwner<ibv_cq> queue_;
  Watch watch_;
  std::array<Place, kSeats> places_{};
  std::array<ibv_wc, 16> fetched_{};
  int fetched_count_ = 0;  // negative: polling failed
  bool armed_ = false;
  bool condemned_ = false;
};

}  // namespace sennit::net::verbs
