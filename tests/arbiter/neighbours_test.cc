// How jobs find each other, and what a broken one can do. Each arbiter here stands for a process, and each test has a
// made-up container, so that it meets nobody else's.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstring>
#include <fstream>
#include <random>
#include <set>

#include "base/hash.h"
#include "net/secrecy.h"
#include "net/sharing/arbiter.h"
#include "net/topology/system_files.h"
#include "tests/support/eventually.h"
#include "tests/support/temporary_folder.h"

namespace sennit::net::sharing {
namespace {

using namespace std::chrono_literals;
using sennit::test::eventually;
using Names = std::vector<std::string>;

constexpr Uplink kNic{.key = 2};
constexpr uid_t kNobody = 65534;

struct Process {
  explicit Process(const Arbiter::Member& member, const Uplink& nic = kNic)
      : arbiter(member), slot(*arbiter.take_slot(nic)) {}

  Names order() const {
    Names names;
    for (const Status::Contender& one : arbiter.order()) names.push_back(one.job);
    return names;
  }

  testing::AssertionResult comes_to_see(const Names& expected) const {
    if (eventually([&] { return order() == expected; })) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it sees " << testing::PrintToString(order());
  }

  // Long enough to have met whoever it is going to.
  void look_around() const {
    uint32_t start = arbiter.edition();
    ASSERT_TRUE(eventually([&] { return arbiter.edition() >= start + 3; }));
  }

  Arbiter arbiter;
  Slot& slot;
};

// Plays a process by hand.
class Guest {
 public:
  Guest(const Venue& venue, std::span<const std::byte> message, int attachment) {
    EXPECT_TRUE(eventually([&] {
      std::vector<uint64_t> listed = venue.list();
      Descriptor socket = listed.size() == 1 ? venue.dial(listed[0]) : Descriptor();
      if (socket) conversation_.emplace(poller_, std::move(socket), [](uint32_t) {});
      return conversation_.has_value();
    }));
    Introduction theirs;
    EXPECT_TRUE(eventually([&] { return conversation_->receive(std::as_writable_bytes(std::span(&theirs, 1))); }));
    handout = conversation_->take_attachment();
    conversation_->send(message, attachment);
  }

  bool is_hung_up_on() {
    pollfd end{conversation_->socket(), POLLRDHUP, 0};
    return poll(&end, 1, 60'000) == 1;
  }

  Descriptor handout;

 private:
  Poller poller_{1, -1};
  std::optional<Conversation> conversation_;
};

Introduction introduce(std::string_view name) {
  Introduction made{.process = random_word(), .job = stable_hash(name)};
  name.copy(made.name.data(), made.name.size());
  return made;
}

std::span<const std::byte> bytes_of(const Introduction& one) { return std::as_bytes(std::span(&one, 1)); }

void post_level(Board& board, uint64_t job, uint16_t level) {
  Verdict verdict{.job = job, .author = 1, .issued = Clock::now(), .number = 1, .level = level, .heft = 60};
  board.post({.written = Clock::now(), .verdict = verdict, .rhythm = {}, .declared = {}});
}

class Jobs : public testing::Test {
 protected:
  Arbiter::Member job(const std::string& name, double weight = 1) const {
    return {name, {.directory = "", .job = "", .weight = weight}, 0, container};
  }
  static Arbiter::Member contained(Arbiter::Member member, const std::string& directory) {
    member.settings.directory = directory;
    member.container = random_word();
    return member;
  }
  std::unique_ptr<Venue> venue() const { return private_venue(container, 1); }
  Names files() const { return list_folder(folder / ""); }

  uint64_t container = random_word();
  test::TemporaryFolder folder;
};

TEST_F(Jobs, FindEachOtherAndSeeOneOrderWithItsReasons) {
  Process light(job("light", 0.5));
  Process plain(job("plain"));
  auto heavy = std::make_unique<Process>(job("heavy", 4));
  for (const Process* one : {&light, &plain, heavy.get()}) EXPECT_TRUE(one->comes_to_see({"heavy", "plain", "light"}));
  EXPECT_TRUE(eventually([&] { return light.arbiter.order().front().reason.ends_with("weight 4"); }));
  EXPECT_TRUE(eventually([&] {
    Outlook outlook = plain.arbiter.outlook(plain.slot);
    return outlook.higher.size() == 1 && outlook.has_lower;
  }));
  heavy.reset();
  EXPECT_TRUE(light.comes_to_see({"plain", "light"}));
}

TEST_F(Jobs, ThatAreEqualAreStillOrderedAlike) {
  Process one(job("one"));
  Process two(job("two"));
  EXPECT_TRUE(eventually([&] { return one.order().size() == 2 && one.order() == two.order(); }));
}

TEST_F(Jobs, ThatSendLessGoFirst) {
  Process one(job("one", 2));
  Process two(job("two"));
  EXPECT_TRUE(two.comes_to_see({"one", "two"}));
  one.arbiter.note_traffic(false, false, 1 << 20, {});
  EXPECT_TRUE(two.comes_to_see({"two", "one"}));
}

TEST_F(Jobs, AreNotTheirOwnRivalsAndAgreeOnTheHost) {
  Process one(job("same", 8));
  Process two(job("same"));
  EXPECT_TRUE(eventually([&] { return one.arbiter.verdict().says_the_same(two.arbiter.verdict()); }));
  one.look_around();
  EXPECT_EQ(one.order(), Names{"same"});
  EXPECT_FALSE(one.arbiter.outlook(one.slot).contested());
}

// Steps and runs must grow alike, since a rival takes their ratio for the runs in a step.
TEST_F(Jobs, CountEachProcessOnANicInTheirRuns) {
  Process first(job("one"));
  Process second(job("one"));
  first.slot.sent = second.slot.sent = 1 << 20;
  first.arbiter.note_traffic(false, true, 0, {});
  std::string reason;
  EXPECT_TRUE(eventually([&] {
    first.arbiter.note_traffic(true, false, 1 << 20, {});
    first.arbiter.note_traffic(false, true, 0, {});
    std::vector<Status::Contender> order = first.arbiter.order();
    reason = order.empty() ? "" : order.front().reason;
    return reason.ends_with("2.0 MiB at a go");
  })) << reason;
}

TEST_F(Jobs, WithTwoNamesBecomeOneOnceTheyHaveTalked) {
  Process one(job("run 1", 8));
  Process two(job("run 2"));
  EXPECT_TRUE(one.comes_to_see({"run 1", "run 2"}));
  one.arbiter.hear(two.arbiter.verdict());
  two.arbiter.hear(one.arbiter.verdict());
  EXPECT_TRUE(one.comes_to_see({"run 1"}));
  EXPECT_TRUE(two.comes_to_see({"run 2"}));
}

TEST_F(Jobs, AreRivalsOnlyWhereTheyMayShareANic) {
  Process first(job("first", 8));
  Process elsewhere(job("elsewhere", 4), {.key = 4});
  Process on_a_veth(job("on a veth", 2), {.key = 6 | Uplink::kVirtual});
  Arbiter::Member other_namespace = job("behind a veth");
  other_namespace.machine = 9;
  Process behind(other_namespace, {.key = 8 | Uplink::kVirtual});
  EXPECT_TRUE(behind.comes_to_see({"first", "elsewhere", "on a veth", "behind a veth"}));
  first.look_around();
  EXPECT_TRUE(first.comes_to_see({"first", "behind a veth"}));
}

TEST_F(Jobs, InSeparateContainersMeetOnlyThroughTheDirectoryAndLeaveItEmpty) {
  std::string deep = folder / std::string(150, 'd');
  ASSERT_EQ(mkdir(deep.c_str(), 0700), 0);
  {
    Process apart(contained(job("apart"), ""));
    Process one(contained(job("one", 2), deep));
    Process two(contained(job("two"), deep));
    EXPECT_TRUE(one.comes_to_see({"one", "two"}));
    EXPECT_TRUE(two.comes_to_see({"one", "two"}));
    apart.look_around();
    EXPECT_EQ(apart.order(), Names{"apart"});
  }
  EXPECT_EQ(list_folder(deep), Names{});
}

TEST_F(Jobs, NeedNoDirectoryThatWorksAndUseOneThatAppears) {
  Arbiter::Member member = job("one", 4);
  member.settings.directory = folder / "later";
  Process one(member);
  member = job("two", 2);
  member.settings.directory = "/dev/null";
  Process two(member);
  EXPECT_TRUE(two.comes_to_see({"one", "two"}));
  ASSERT_EQ(mkdir((folder / "later").c_str(), 0700), 0);
  Process three(contained(job("three"), folder / "later"));
  EXPECT_TRUE(one.comes_to_see({"one", "two", "three"}));
}

TEST_F(Jobs, SweepTheSocketsOfTheDeadAndNothingElse) {
  auto dead = shared_venue(folder / "", 1);
  ASSERT_TRUE(dead->listen());
  std::ofstream(folder / "sennit-job-0000000000000002") << "not a socket";
  test::TemporaryFolder outside;
  auto bystander = shared_venue(outside / "", 3);
  Descriptor listener = bystander->listen();
  std::filesystem::create_symlink(outside / "sennit-job-0000000000000003", folder / "sennit-job-0000000000000003");

  std::optional<Process> one(std::in_place, contained(job("one"), folder / ""));
  one->look_around();
  one.reset();
  EXPECT_EQ(files(), (Names{"sennit-job-0000000000000002", "sennit-job-0000000000000003"}));
  EXPECT_LT(accept(listener.get(), nullptr, nullptr), 0) << "the link was followed";
}

TEST_F(Jobs, ListenAgainWhenTheirSocketIsReplaced) {
  Process one(contained(job("one"), folder / ""));
  ASSERT_TRUE(eventually([&] { return files().size() == 1; }));
  std::string path = folder / files()[0];
  std::ofstream(folder / "other") << "not a socket";
  std::filesystem::rename(folder / "other", path);
  EXPECT_TRUE(eventually([&] { return std::filesystem::is_socket(path); }));
}

TEST_F(Jobs, HangUpOnWhatIsNoBoard) {
  Process one(job("one"));
  Introduction guest = introduce("guest");
  Descriptor plain = Descriptor::from([&] { return open((folder / "f").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600); });
  Descriptor unsealed = Descriptor::from([] { return memfd_create("test", MFD_CLOEXEC); });
  ASSERT_EQ(ftruncate(plain.get(), 4096) + ftruncate(unsealed.get(), 4096), 0);
  Descriptor small = shm::Segment::create(64);
  Descriptor large = shm::Segment::create(1 << 20);
  for (int attachment : {-1, plain.get(), unsealed.get(), small.get(), large.get()}) {
    EXPECT_TRUE(Guest(*venue(), bytes_of(guest), attachment).is_hung_up_on());
  }
  ++guest.version;
  EXPECT_TRUE(Guest(*venue(), bytes_of(guest), Board().handout()).is_hung_up_on());

  Guest mute(*venue(), bytes_of(guest).first(3), -1);
  Process two(job("two", 2));
  EXPECT_TRUE(one.comes_to_see({"two", "one"}));
}

TEST_F(Jobs, HandOutABoardThatCanOnlyBeRead) {
  Process one(job("one"));
  Guest guest(*venue(), bytes_of(introduce("guest")), -1);
  EXPECT_TRUE(eventually([&] { return Board(guest.handout).poster().has_value(); }));
  EXPECT_EQ(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, guest.handout.get(), 0), MAP_FAILED);
  EXPECT_NE(ftruncate(guest.handout.get(), 0), 0);
  struct stat status {};
  ASSERT_EQ(fstat(guest.handout.get(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0400);
}

TEST_F(Jobs, ForgetOneThatStandsStillUntilItGoesOn) {
  Process one(job("one"));
  Board board;
  board.slots()[0].nic = kNic.key;
  Guest guest(*venue(), bytes_of(introduce("guest")), board.handout());
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(eventually([&] {
      post_level(board, 1, 0);
      return one.order() == Names{"guest", "one"};
    }));
    if (round == 0) {
      EXPECT_TRUE(one.comes_to_see({"one"}));
    }
  }
}

TEST_F(Jobs, KeepTheirStandingAndLeastShareBesideNonsense) {
  Process one(job("one"));
  Standing before = one.arbiter.verdict().standing();
  Board board;
  Introduction introduction = introduce("");
  introduction.name.fill('\x1b');
  Guest guest(*venue(), bytes_of(introduction), board.handout());
  std::mt19937_64 dice(7);
  int believed = 0;
  EXPECT_TRUE(eventually([&] {
    std::array<uint64_t, sizeof(Poster) / 8> words{};
    for (uint64_t& word : words) word = dice() >> dice() % 64;
    auto poster = std::bit_cast<Poster>(words);
    if (dice() % 4 != 0) poster.written = Clock::now();
    board.post(poster);
    for (Slot& slot : board.slots()) {
      slot.nic = dice() % 2 == 0 ? kNic.key : dice();
      slot.sent = dice();
      slot.claimed_until = Time(Duration(dice()));
    }
    believed += one.order().size() == 2 ? 1 : 0;
    Outlook outlook = one.arbiter.outlook(one.slot);
    EXPECT_TRUE(outlook.higher.empty() || outlook.least_rate > 0);
    return believed >= 300;
  }));
  EXPECT_EQ(one.arbiter.verdict().standing(), before);
}

// Only this thread changes, and only for the moment of dialling.
class AsAnotherUser final : public Venue {
 public:
  explicit AsAnotherUser(std::unique_ptr<Venue> venue) : venue_(std::move(venue)) {}
  bool listed() const override { return false; }
  Descriptor listen() override { return {}; }
  std::vector<uint64_t> list() const override { return venue_->list(); }
  bool admits(uid_t /*user*/) const override { return true; }
  Descriptor dial(uint64_t process) const override {
    syscall(SYS_setresuid, -1, kNobody, -1);
    Descriptor socket = venue_->dial(process);
    syscall(SYS_setresuid, -1, 0, -1);
    return socket;
  }

 private:
  std::unique_ptr<Venue> venue_;
};

TEST_F(Jobs, OfAnotherUserComeOnlyThroughTheDirectoryAndAreNeverKin) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  ASSERT_EQ(chmod((folder / "").c_str(), 01777), 0);
  Arbiter::Member member = job("one");
  member.settings.directory = folder / "";
  Process one(member);
  one.look_around();
  Standing before = one.arbiter.verdict().standing();

  AsAnotherUser uninvited(venue());
  Descriptor socket = uninvited.dial(uninvited.list().at(0));
  pollfd end{socket.get(), POLLIN, 0};
  char byte = 0;
  EXPECT_TRUE(poll(&end, 1, 60'000) == 1 && read(socket.get(), &byte, 1) == 0);

  Board board;
  board.slots()[0].nic = kNic.key;
  Guest guest(AsAnotherUser(shared_venue(folder / "", 1)), bytes_of(introduce("one")), board.handout());
  EXPECT_TRUE(eventually([&] {
    post_level(board, stable_hash("one"), 0);
    return one.order() == Names{"one", "one"};
  }));
  EXPECT_EQ(one.arbiter.verdict().standing(), before);
}

TEST_F(Jobs, HaveOneArbiterInAProcessAndLeaveNothing) {
  auto open_files = [] { return list_folder("/proc/self/fd").size(); };
  size_t before = open_files();
  {
    std::shared_ptr<Arbiter> plugins = Arbiter::of_this_process(job("one"));
    EXPECT_EQ(Arbiter::of_this_process(job("one")), plugins);
    Process two(job("two", 2));
    plugins->take_slot(kNic);
    EXPECT_TRUE(two.comes_to_see({"two", "one"}));
  }
  EXPECT_EQ(open_files(), before);
  EXPECT_EQ(venue()->list().size(), 0);
}

TEST_F(Jobs, DoNotLiveOnInAForkedChild) {
  Process watcher(job("watcher"));
  auto parent = std::make_unique<Process>(job("parent", 2));
  ASSERT_TRUE(watcher.comes_to_see({"parent", "watcher"}));
  pid_t child = fork();
  if (child == 0) {
    for (;;) pause();
  }
  ASSERT_GT(child, 0);
  parent.reset();
  EXPECT_TRUE(eventually([&] {
    std::vector<uint64_t> listed = venue()->list();
    return std::set(listed.begin(), listed.end()).size() == 1;
  }));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace sennit::net::sharing
