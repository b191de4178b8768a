#include "tests/contract/rig/job.h"

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <map>
#include <optional>
#include <sstream>

#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

constexpr const char* kRoleVariable = "CONTRACT_ROLE";  // "JOB PROCESS BOARD-DESCRIPTOR"
const auto kJobLimit = 4 * kPatience;
constexpr auto kGraceAfterFailure = 1s;

// A file in memory.
class Scratch {
 public:
  explicit Scratch(unsigned flags) : descriptor_(memfd_create("contract", flags)) {
    if (descriptor_ < 0) abandon("memfd_create failed");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  std::string tail() const {
    constexpr off_t kMostBytes = 16 * kKiB;
    std::string text(kMostBytes, '\0');
    off_t start = std::max<off_t>(0, lseek(descriptor_, 0, SEEK_END) - kMostBytes);
    text.resize(std::max<ssize_t>(0, pread(descriptor_, text.data(), text.size(), start)));
    return text;
  }

 private:
  int descriptor_;
};

struct Unmap {
  void operator()(Board* board) const { munmap(board, sizeof *board); }
};

std::unique_ptr<Board, Unmap> map_board(int descriptor) {
  void* address = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) abandon("cannot map the job's board");
  return std::unique_ptr<Board, Unmap>(static_cast<Board*>(address));
}

// Of the caller's settings for NCCL, sennit and GoogleTest, only the log level and the choice of RDMA ports are
// passed on.
std::vector<std::string> environment_of(const Job& job) {
  std::map<std::string, std::string> by_name;
  auto add = [&](const std::string& entry) { by_name[entry.substr(0, entry.find('='))] = entry; };
  for (char** next = environ; *next != nullptr; ++next) {
    std::string entry = *next;
    bool ours = entry.starts_with("NCCL_") || entry.starts_with("SENNIT_") || entry.starts_with("GTEST_");
    if (!ours || entry.starts_with("SENNIT_LOG=") || (over_verbs() && entry.starts_with("NCCL_IB_"))) add(entry);
  }
  add("NCCL_SOCKET_IFNAME=lo");
  add(over_verbs() ? "SENNIT_TRANSPORT=verbs" : "NCCL_IB_DISABLE=1");
  if (over_verbs()) add("SENNIT_COLLNET=on");  // the ports may take GPU memory
  for (const std::string& setting : job.settings) add(setting);
  std::vector<std::string> entries;
  entries.reserve(by_name.size());
  for (const auto& [name, entry] : by_name) entries.push_back(entry);
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

// A copy of this program that runs the current test.
class Process {
 public:
  explicit Process(std::vector<std::string> environment) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::vector<std::string> arguments = {"contract_test", "--gtest_brief=1",
                                          std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_.descriptor(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_.descriptor(), STDERR_FILENO);
    int error = posix_spawn(&id_, "/proc/self/exe", &actions, nullptr, pointers_to(arguments).data(),
                            pointers_to(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) abandon("cannot start a rank's process");
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (ended()) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  bool ended() {
    int status = 0;
    if (!status_ && waitpid(id_, &status, WNOHANG) == id_) status_ = status;
    return status_.has_value();
  }

  // Exit code 0 alone would also come from a copy that never reached the job.
  bool ended_well(const Board& board) const {
    int ranks = 0;
    int finished = 0;
    for (const Seat& seat : board) {
      if (seat.process_id != id_) continue;
      if (seat.died) return status_ == SIGKILL;
      ++ranks;
      finished += seat.finished ? 1 : 0;
    }
    return status_ == 0 && ranks > 0 && finished == ranks;
  }

  std::string account() const {
    std::string end = "still running";
    if (status_ && WIFEXITED(*status_)) end = "exit code " + std::to_string(WEXITSTATUS(*status_));
    if (status_ && WIFSIGNALED(*status_)) end = "signal " + std::to_string(WTERMSIG(*status_));
    return "\n--- process " + std::to_string(id_) + ": " + end + "\n" + output_.tail();
  }

 private:
  Scratch output_{MFD_CLOEXEC};
  pid_t id_ = 0;
  std::optional<int> status_;
};

bool all_end_well(std::list<Process>& processes, const Board& board) {
  Clock::time_point deadline = Clock::now() + kJobLimit;
  while (Clock::now() < deadline) {
    size_t ended = 0;
    size_t well = 0;
    for (Process& process : processes) {
      ended += process.ended() ? 1 : 0;
      well += process.ended_well(board) ? 1 : 0;
    }
    if (ended == processes.size()) return well == ended;
    if (well < ended) deadline = std::min(deadline, Clock::now() + kGraceAfterFailure);
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

void launch(int number, const Job& job) {
  Scratch board_file(0);
  if (ftruncate(board_file.descriptor(), sizeof(Board)) != 0) abandon("cannot size the job's board");
  auto board = map_board(board_file.descriptor());

  std::map<int, int> host_of_process;
  for (const Place& place : job.places) host_of_process[place.process] = place.host;
  std::list<Process> processes;
  for (auto [process, host] : host_of_process) {
    std::ostringstream role;
    role << kRoleVariable << '=' << number << ' ' << process << ' ' << board_file.descriptor();
    Job own = job.with(role.str());
    processes.emplace_back(environment_of(host == 0 ? own : own.with("NCCL_HOSTID=host" + std::to_string(host))));
  }
  if (all_end_well(processes, *board)) return;
  std::string accounts;
  for (const Process& process : processes) accounts += process.account();
  report("job " + std::to_string(number) + " of this test failed" + accounts);
}

void play(const Job& job, int process, Board& board, const Body& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int size = static_cast<int>(job.places.size());
  std::vector<std::jthread> threads;
  for (int index = 0; index < size; ++index) {
    if (job.places[index].process != process) continue;
    board.at(index).process_id = getpid();
    threads.emplace_back([&, index, size] {
      SCOPED_TRACE("rank " + std::to_string(index));
      try {
        Rank rank(board, index, size);
        body(rank);
      } catch (const std::exception& error) {
        abandon(error.what());
      }
      board.at(index).finished = true;
    });
  }
}

}  // namespace

void report(const std::string& failure) { ADD_FAILURE() << failure; }

void abandon(const std::string& failure) {
  report(failure);
  std::fflush(nullptr);
  _exit(1);
}

void run_job(int number, const Job& job, const Body& body) {
  const char* role = std::getenv(kRoleVariable);
  if (role == nullptr) {
    launch(number, job);
    return;
  }
  int wanted = -1;
  int process = -1;
  int board_descriptor = -1;
  std::istringstream(role) >> wanted >> process >> board_descriptor;
  if (wanted == number) play(job, process, *map_board(board_descriptor), body);
}

}  // namespace contract
