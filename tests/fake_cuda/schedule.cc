// When work runs. Whoever waits or polls runs it, under the lock; a timer thread runs what has become due.
#include <algorithm>
#include <csignal>
#include <utility>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

using namespace std::chrono_literals;

// How often a value in memory is looked at, and the longest delay of work that starts unasked.
constexpr auto kTick = 200us;

struct Timer {
  std::condition_variable_any changed;
  std::map<std::pair<Time, uint64_t>, Work*> due;  // what has not started, until its time
  Time wakes_at;
  bool running = false;
};

Timer& timer() {
  static auto* const kTimer = new Timer;
  return *kTimer;
}

Time now() { return std::chrono::steady_clock::now(); }

// The program's signals are not for the driver's threads.
void start_thread(std::function<void()> body) {
  sigset_t most;
  sigset_t before;
  sigfillset(&most);
  for (int fault : {SIGSEGV, SIGBUS, SIGABRT}) sigdelset(&most, fault);
  pthread_sigmask(SIG_SETMASK, &most, &before);
  std::thread(std::move(body)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// Marks the work and all that it needs.
void want(Work& last) {
  for (std::vector<Work*> left = {&last}; !left.empty();) {
    Work& target = *left.back();
    left.pop_back();
    if (target.wanted || target.ended) continue;
    for (const auto& stream : gpu().busy) {
      bool in_the_way = gpu().options.one_queue && stream->context == target.stream->context;
      if (stream != target.stream && !in_the_way) continue;
      auto end = std::ranges::upper_bound(stream->queue, target.number, {}, &Work::number);
      for (; end != stream->queue.begin() && !(*--end)->wanted;) {
        (*end)->wanted = true;
        for (const auto& earlier : (*end)->after) left.push_back(earlier.get());
      }
    }
  }
}

bool can_start(const Work& work) {
  if (!work.wanted || work.started || gpu().paused) return false;
  if (gpu().options.one_queue && *work.stream->context->unstarted.begin() != work.number) return false;
  return std::ranges::all_of(work.after, &Work::ended) &&
         (!work.may_start || gpu().broken != CUDA_SUCCESS || work.may_start());
}

bool waits_for_a_value() {
  return std::ranges::any_of(
      gpu().busy, [](const auto& stream) { return stream->queue.front()->wanted && stream->queue.front()->may_start; });
}

void leave_queue(Work& work) {
  work.started = true;
  work.stream->context->unstarted.erase(work.number);
  timer().due.erase({work.due, work.number});
}

void end(Work& work) {
  std::shared_ptr<Stream> stream = std::move(work.stream);
  std::shared_ptr<Work> keep = std::move(stream->queue.front());
  stream->queue.pop_front();
  if (stream->queue.empty()) std::erase(gpu().busy, stream);
  learn(stream->context->ended, work.known);
  work.ended = true;
  work.ended_at = now();
  work.after.clear();
  work.accesses.clear();
  work.run = nullptr;
  work.kernel = nullptr;
  work.may_start = nullptr;
  gpu().changed.notify_all();
}

void run_apart(Work& work) {
  start_thread([&work, run = std::exchange(work.run, nullptr)]() mutable {
    std::exchange(run, nullptr)();
    std::lock_guard lock(gpu().mutex);
    end(work);
    wake();
  });
}

void start(Work& work) {
  leave_queue(work);
  if (gpu().broken != CUDA_SUCCESS) return end(work);
  for (const auto& earlier : work.after) learn(work.known, earlier->known);
  if (work.may_start) learn(work.known, gpu().host);
  for (const Access& access : work.accesses) {
    if (!access.memory->freed) continue;
    report(work.name + " runs on " + describe(access.address, access.bytes) + ", which were freed");
    return end(work);
  }
  if (work.kernel) work.accesses = work.kernel();
  check_races(work);
  work.known.resize(std::max(work.known.size(), work.slot + 1));
  work.known[work.slot] = work.number;
  if (work.seen_by_host) learn(gpu().host, work.known);
  if (work.on_own_thread) return run_apart(work);
  if (work.run) work.run();
  if (!work.held) end(work);
}

// Starts one of the works that can start, if there is any.
bool step() {
  std::vector<Work*> ready;
  for (const auto& stream : gpu().busy) {
    if (can_start(*stream->queue.front())) ready.push_back(stream->queue.front().get());
  }
  if (!ready.empty()) start(*ready[gpu().random() % ready.size()]);
  return !ready.empty();
}

void keep_time() {
  std::lock_guard lock(gpu().mutex);
  Timer& own = timer();
  while (!gpu().busy.empty()) {
    for (; !own.due.empty() && own.due.begin()->first.first <= now(); own.due.erase(own.due.begin())) {
      want(*own.due.begin()->second);
    }
    while (step()) continue;
    own.wakes_at = now() + (waits_for_a_value() ? kTick : 1s);
    if (!own.due.empty()) own.wakes_at = std::min(own.wakes_at, own.due.begin()->first.first);
    own.changed.wait_until(gpu().mutex, own.wakes_at);
  }
  own.running = false;
}

void set_timer(Work& work) {
  Timer& own = timer();
  std::chrono::microseconds delay = std::chrono::milliseconds(gpu().options.lateness_ms);
  if (work.starts_unasked || delay == 0us) delay = 1us * (gpu().random() % kTick.count());
  work.due = now() + delay;
  own.due[{work.due, work.number}] = &work;
  if (!std::exchange(own.running, true)) start_thread(keep_time);
  if (work.due < own.wakes_at) own.changed.notify_all();
}

// A slot is free again once its stream is gone.
std::shared_ptr<const size_t> take_slot() {
  static auto* const kSlots = new std::vector<std::weak_ptr<const size_t>>;
  size_t free = std::ranges::find_if(*kSlots, [](const auto& slot) { return slot.expired(); }) - kSlots->begin();
  kSlots->resize(std::max(kSlots->size(), free + 1));
  auto slot = std::make_shared<const size_t>(free);
  (*kSlots)[free] = slot;
  return slot;
}

bool have_ended(const Works& works) {
  require(gpu().broken == CUDA_SUCCESS, gpu().broken);
  if (!std::ranges::all_of(works, &Work::ended)) return false;
  for (const auto& work : works) learn(gpu().host, work->known);
  return true;
}

void learn_what_has_ended(const Context* context) {
  for (const Context& each : gpu().contexts) {
    if (context == nullptr || &each == context) learn(gpu().host, each.ended);
  }
}

std::string what_streams_wait_for() {
  std::string list;
  for (const auto& stream : gpu().busy) {
    const Work& head = *stream->queue.front();
    list += "; stream " + std::to_string(head.slot) + (head.started ? " runs " : " is at ") + head.name;
  }
  return list + (gpu().paused ? "; the device is paused" : "");
}

}  // namespace

void wake() {
  gpu().changed.notify_all();
  timer().changed.notify_all();
}

Works ends_of(const Stream& stream) {
  Works ends;
  if (stream.last) ends.push_back(stream.last);
  if (&stream != stream.context->legacy.get()) return ends;
  for (const auto& [slot, work] : stream.context->blocking) ends.push_back(work);
  return ends;
}

std::shared_ptr<Work> submit(const std::shared_ptr<Stream>& stream, Task task, std::shared_ptr<Work> after) {
  Gpu& state = gpu();
  if (auto capture = state.captures.find(stream); capture != state.captures.end()) {
    require(!capture->second.invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    capture->second.tasks.push_back(std::move(task));
    return nullptr;
  }
  Context& context = *stream->context;
  if (!stream->slot) stream->slot = take_slot();
  auto work = std::make_shared<Work>(
      Work{std::move(task), ++state.last_number, *stream->slot, stream, ends_of(*stream), state.host});
  if (after) work->after.push_back(std::move(after));
  if (stream == context.legacy) {
    context.blocking.clear();
  } else if (stream->blocking) {
    if (context.legacy->last) work->after.push_back(context.legacy->last);
    context.blocking[work->slot] = work;
  }
  context.unstarted.insert(work->number);
  if (stream->queue.empty()) state.busy.push_back(stream);
  stream->queue.push_back(stream->last = work);
  set_timer(*work);
  return work;
}

// The first poll of unfinished work never finds it ended, and a later one may not.
bool poll(const Works& works) {
  bool patient = gpu().random() % 4 != 0;
  for (const auto& work : works) {
    want(*work);
    if (!std::exchange(work->polled, true) && !work->ended) patient = false;
  }
  while (!have_ended(works)) {
    if (!patient || !step()) return false;
  }
  return true;
}

void wait_for(const Works& works) {
  Gpu& state = gpu();
  ++state.counts.waits;
  for (const auto& work : works) want(*work);
  Time deadline = now() + 1s * state.options.deadlock_seconds;
  while (!have_ended(works)) {
    if (step()) continue;
    if (now() > deadline) misuse(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock" + what_streams_wait_for());
    state.changed.wait_until(state.mutex, now() + (waits_for_a_value() ? kTick : 100ms));
  }
}

void wait_for_device(const Context* context) {
  Gpu& state = gpu();
  ++state.counts.device_waits;
  Works ends;
  for (const auto& stream : state.busy) {
    if (context == nullptr || stream->context == context) ends.push_back(stream->last);
  }
  wait_for(ends);
  learn_what_has_ended(context);
}

void let_go(const Stream* stream) {
  for (const auto& each : std::vector(gpu().busy)) {
    if (stream != nullptr && each.get() != stream) continue;
    std::shared_ptr<Work> head = each->queue.front();
    bool ends_now = head->held && head->started;
    for (const auto& work : each->queue) work->held = false;
    if (ends_now) end(*head);
  }
  wake();
}

void settle() {
  Gpu& state = gpu();
  std::lock_guard lock(state.mutex);
  auto runs_apart = [](const auto& stream) { return stream->queue.front()->started && !stream->queue.front()->held; };
  for (const auto& stream : state.busy) want(*stream->last);
  for (;;) {
    while (step()) continue;
    if (std::ranges::none_of(state.busy, runs_apart)) break;
    state.changed.wait(state.mutex);
  }
  learn_what_has_ended(nullptr);
}

void fail_device(int result) {
  std::lock_guard lock(gpu().mutex);
  gpu().broken = result;
  for (const auto& stream : gpu().busy) want(*stream->last);
  gpu().paused = false;
  let_go(nullptr);
  while (step()) continue;
}

}  // namespace fake_cuda
