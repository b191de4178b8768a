// What the engine asks of the system. mk/suites.mk has the linker send each such call to its stand-in here.
// Those that GoogleTest makes too pass through outside a simulated thread.
#include "tests/simulation/system_calls.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/simulation/socket.h"

namespace sennit::test::simulation {
namespace {

using namespace std::chrono_literals;

World* world = nullptr;
Network* network = nullptr;

bool simulated() { return World::running() != nullptr; }
Process& process() { return World::running()->process; }

template <class Kind>
Kind& file(int descriptor) {
  return dynamic_cast<Kind&>(file_at(process(), descriptor));
}

template <class Result>
Result with_errno(Result result) {
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

int copy_address(const std::string& address, sockaddr* into, socklen_t* length) {
  std::memcpy(into, address.data(), std::min<size_t>(address.size(), *length));
  *length = address.size();
  return 0;
}

Time after(const timespec& span) {
  return world->now() + std::chrono::seconds(span.tv_sec) + std::chrono::nanoseconds(span.tv_nsec);
}

// A std::thread is only its handle, which here is the address of a simulated thread.
static_assert(sizeof(std::thread) == sizeof(uintptr_t));
Thread* exchange_handle(std::thread& owner, Thread* thread) {
  Thread* before = nullptr;
  std::memcpy(&before, static_cast<void*>(&owner), sizeof owner);
  std::memcpy(static_cast<void*>(&owner), &thread, sizeof owner);
  return before;
}

}  // namespace

SystemCalls::SystemCalls(World& its_world, Network& its_network) {
  world = &its_world;
  network = &its_network;
}

SystemCalls::~SystemCalls() {
  world = nullptr;
  network = nullptr;
}

// The linker knows C++ functions by their mangled names.
Time real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
Time now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
std::thread start_thread(const char* name, std::function<void()> body)  //
    asm("__wrap__ZN6sennit12start_threadEPKcSt8functionIFvvEE");
void join(std::thread& thread) asm("__wrap__ZNSt6thread4joinEv");

Time now() { return simulated() ? world->read_clock() : real_now(); }

std::thread start_thread(const char* /*name*/, std::function<void()> body) {
  std::thread thread;
  exchange_handle(thread, &world->spawn(process(), std::move(body)));
  return thread;
}

void join(std::thread& thread) { world->join(*exchange_handle(thread, nullptr)); }

extern "C" {

pid_t __real_getpid();
int __real_close(int descriptor);
int __real_nanosleep(const timespec* span, timespec* left);

pid_t __wrap_getpid() { return simulated() ? 1000 + process().rank : __real_getpid(); }

ssize_t __wrap_getrandom(void* into, size_t length, unsigned /*flags*/) {
  std::ranges::copy(random_bytes(world->dice().word(), length), static_cast<std::byte*>(into));
  return static_cast<ssize_t>(length);
}

int __wrap_sched_yield() {
  world->sleep_until(world->now() + world->dice().spread(30us, 1ms));
  return 0;
}

int __wrap_nanosleep(const timespec* span, timespec* left) {
  if (!simulated()) return __real_nanosleep(span, left);
  world->sleep_until(after(*span));
  return 0;
}

int __wrap_close(int descriptor) {
  if (!simulated() || descriptor < kFirstDescriptor) return __real_close(descriptor);
  close_descriptor(process(), descriptor);
  return 0;
}

int __wrap_eventfd(unsigned /*count*/, int /*flags*/) {
  return open_descriptor(process(), std::make_shared<EventCounter>(*world));
}

int __wrap_eventfd_write(int descriptor, eventfd_t count) {
  auto& counter = file<EventCounter>(descriptor);
  counter.count += count;
  counter.changed();
  return 0;
}

int __wrap_eventfd_read(int descriptor, eventfd_t* count) {
  *count = std::exchange(file<EventCounter>(descriptor).count, 0);
  return with_errno(*count > 0 ? 0 : -EAGAIN);
}

int __wrap_epoll_create1(int /*flags*/) {
  return open_descriptor(process(), std::make_shared<Epoll>(*world, process()));
}

int __wrap_epoll_ctl(int set, int operation, int descriptor, epoll_event* interest) {
  file<Epoll>(set).control(operation, descriptor, interest);
  return 0;
}

// The engine sleeps only in ppoll. Time passes here too, so that a loop without an end is found out.
int __wrap_epoll_wait(int set, epoll_event* into, int most, int /*timeout*/) {
  world->read_clock();
  return file<Epoll>(set).collect(std::span(into, most));
}

int __wrap_ppoll(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* /*mask*/) {
  std::vector<File*> files;
  files.reserve(count);
  for (const pollfd& entry : std::span(entries, count)) {
    if (entry.fd >= 0) files.push_back(&file_at(process(), entry.fd));
  }
  File::await(*world, files, timeout != nullptr ? after(*timeout) : Time::max());
  int ready = 0;
  for (pollfd& entry : std::span(entries, count)) {
    bool readable = entry.fd >= 0 && (file_at(process(), entry.fd).events() & EPOLLIN) != 0;
    entry.revents = readable ? POLLIN : 0;
    ready += readable ? 1 : 0;
  }
  return ready;
}

int __wrap_socket(int family, int /*type*/, int /*protocol*/) {
  if (family != AF_INET && family != AF_UNIX) return with_errno(-EAFNOSUPPORT);
  return open_descriptor(process(), std::make_shared<Socket>(*network, process()));
}

int __wrap_bind(int socket, const sockaddr* address, socklen_t length) {
  file<Socket>(socket).bind(address, length);
  return 0;
}

int __wrap_listen(int socket, int /*backlog*/) {
  file<Socket>(socket).listen();
  return 0;
}

int __wrap_accept4(int socket, sockaddr* /*address*/, socklen_t* /*length*/, int /*flags*/) {
  std::shared_ptr<Socket> caller = file<Socket>(socket).accept();
  return with_errno(caller ? open_descriptor(process(), caller) : -EAGAIN);
}

int __wrap_connect(int socket, const sockaddr* address, socklen_t length) {
  return with_errno(file<Socket>(socket).connect(address, length));
}

int __wrap_shutdown(int socket, int /*how*/) {
  file<Socket>(socket).stop_reading();
  return 0;
}

int __wrap_getsockname(int socket, sockaddr* into, socklen_t* length) {
  return copy_address(file<Socket>(socket).address(), into, length);
}

int __wrap_getpeername(int socket, sockaddr* into, socklen_t* length) {
  return copy_address(file<Socket>(socket).peer_address(), into, length);
}

int __wrap_setsockopt(int /*socket*/, int /*level*/, int /*option*/, const void* /*value*/, socklen_t /*length*/) {
  return 0;
}

int __wrap_getsockopt(int /*socket*/, int level, int option, void* value, socklen_t* /*length*/) {
  if (level != SOL_SOCKET || option != SO_PEERCRED) return with_errno(-ENOPROTOOPT);
  *static_cast<ucred*>(value) = {.pid = 0, .uid = geteuid(), .gid = getegid()};
  return 0;
}

ssize_t __wrap_sendmsg(int socket, const msghdr* message, int /*flags*/) {
  Attachment attachment;
  if (const cmsghdr* control = CMSG_FIRSTHDR(message)) {
    int original = -1;
    std::memcpy(&original, CMSG_DATA(control), sizeof original);
    attachment.reset(fdopen(fcntl(original, F_DUPFD_CLOEXEC, 0), "r"));
  }
  return with_errno(file<Socket>(socket).send({message->msg_iov, message->msg_iovlen}, std::move(attachment)));
}

ssize_t __wrap_recvmsg(int socket, msghdr* message, int /*flags*/) {
  Attachment attachment;
  ssize_t result = file<Socket>(socket).receive({message->msg_iov, message->msg_iovlen}, attachment);
  if (cmsghdr* control = attachment ? CMSG_FIRSTHDR(message) : nullptr) {
    int copy = fcntl(fileno(attachment.get()), F_DUPFD_CLOEXEC, 0);
    control->cmsg_len = CMSG_LEN(sizeof copy);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &copy, sizeof copy);
  } else {
    message->msg_controllen = 0;
  }
  return with_errno(result);
}

ssize_t __wrap_send(int socket, const void* data, size_t length, int /*flags*/) {
  iovec piece{const_cast<void*>(data), length};
  return with_errno(file<Socket>(socket).send({&piece, 1}, {}));
}

ssize_t __wrap_recv(int socket, void* into, size_t length, int /*flags*/) {
  iovec piece{into, length};
  Attachment dropped;
  return with_errno(file<Socket>(socket).receive({&piece, 1}, dropped));
}

}  // extern "C"
}  // namespace sennit::test::simulation
