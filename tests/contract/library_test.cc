// What NCCL meets before it calls anything: the file, its exports and the shape of its tables.

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

struct Family {
  std::string name;
  int oldest;
  std::vector<size_t> table_bytes;  // for each version from the oldest
  std::vector<size_t> optional_slots;
};

// Slot 8, regMrDmaBuf, is needed only if that kind of memory is advertised, which case 3 checks.
std::vector<Family> families() {
  return {{"ncclNetPlugin", 6, {136, 152, 152, 160, 160, 176, 176}, {8, 17, 18, 19, 21}},
          {"ncclCollNetPlugin", 6, {120, 120, 136, 144, 144, 152, 152}, {8, 17}},
          {"ncclTunerPlugin", 2, {32, 32, 32, 32, 40}, {4}},
          {"ncclEnvPlugin", 1, {32, 32}, {}},
          {"ncclProfiler", 4, {48, 48, 48}, {}}};
}

std::map<std::string, size_t> table_sizes() {
  std::map<std::string, size_t> sizes;
  for (const Family& family : families()) {
    int version = family.oldest;
    for (size_t bytes : family.table_bytes) sizes[family.name + "_v" + std::to_string(version++)] = bytes;
  }
  return sizes;
}

std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

// The dynamic linker's view of the library's file.
class Image {
 public:
  Image() {
    if (!file_.starts_with(ELFMAG)) abandon(library_path() + " is missing or is not a shared library");
    each<Elf64_Sym>(SHT_DYNSYM, [&](const Elf64_Sym& symbol, const char* strings) {
      if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) return;
      exports[strings + symbol.st_name] = symbol;
    });
    each<Elf64_Dyn>(SHT_DYNAMIC, [&](const Elf64_Dyn& entry, const char* strings) {
      if (entry.d_tag == DT_NEEDED) needed.emplace_back(strings + entry.d_un.d_val);
      if (entry.d_tag == DT_FLAGS_1) flags = entry.d_un.d_val;
    });
  }

  std::map<std::string, Elf64_Sym> exports;
  std::vector<std::string> needed;
  uint64_t flags = 0;

 private:
  template <class Entry, class Visit>
  void each(uint32_t section_type, const Visit& visit) const {
    auto header = read_at<Elf64_Ehdr>(file_.data(), 0);
    auto section_at = [&](size_t i) {
      return read_at<Elf64_Shdr>(file_.data(), header.e_shoff + i * header.e_shentsize);
    };
    for (size_t index = 0; index < header.e_shnum; ++index) {
      Elf64_Shdr section = section_at(index);
      for (size_t at = 0; section.sh_type == section_type && at < section.sh_size; at += sizeof(Entry)) {
        visit(read_at<Entry>(file_.data(), section.sh_offset + at),
              file_.data() + section_at(section.sh_link).sh_offset);
      }
    }
  }

  std::string file_ = contents_of(library_path());
};

bool names_gpu_or_rdma_library(const std::string& text) {
  for (const char* library : {"libcuda", "libnvidia", "libnccl.so", "libibverbs", "librdmacm", "libmlx"}) {
    if (text.find(library) != std::string::npos) return true;
  }
  return false;
}

TEST_F(Loading, Case01_ExportsTheTablesAndTheCApiAndNothingElse) {
  std::map<std::string, size_t> missing = table_sizes();
  for (const auto& [name, symbol] : Image().exports) {
    if (missing.erase(name) != 0) {
      EXPECT_EQ(ELF64_ST_TYPE(symbol.st_info), STT_OBJECT) << name;
    } else {
      EXPECT_TRUE(name.starts_with("sennit_")) << name << " is exported";
    }
  }
  for (const auto& [name, bytes] : missing) ADD_FAILURE() << name << " is not exported";
}

TEST_F(Loading, Case01_NeedsNeitherCudaNorVerbs) {
  Image image;
  EXPECT_FALSE(image.needed.empty());
  for (const std::string& name : image.needed) EXPECT_FALSE(names_gpu_or_rdma_library(name)) << name;
  run_alone([] {
    Library library;
    EXPECT_FALSE(names_gpu_or_rdma_library(contents_of("/proc/self/maps")));
  });
}

TEST_F(Loading, Case01_StaysMappedAfterDlclose) {
  EXPECT_NE(Image().flags & DF_1_NODELETE, 0U);
  run_alone([] {
    EXPECT_EQ(dlopen(library_path().c_str(), RTLD_NOW | RTLD_NOLOAD), nullptr) << "the test program links the library";
    const void* table = Library().symbol("ncclNetPlugin_v12");
    EXPECT_TRUE(inside_library(table));
  });
}

// NCCL opens each kind of plugin by its own file name, and a process must still have one engine.
TEST_F(Loading, Case01_EveryLinkNameOpensTheSameLibrary) {
  run_alone([] {
    Library net;
    for (const char* name :
         {"libsennit.so", "libnccl-tuner-sennit.so", "libnccl-env-sennit.so", "libnccl-profiler-sennit.so"}) {
      EXPECT_EQ(Library(library_path(name)).symbol("ncclNetPlugin_v12"), net.symbol("ncclNetPlugin_v12")) << name;
    }
  });
}

TEST_F(Loading, Case02_TablesHaveNcclsSizes) {
  Image image;
  for (const auto& [name, bytes] : table_sizes()) EXPECT_EQ(image.exports[name].st_size, bytes) << name;
}

void expect_slots_filled(const Table& table, size_t bytes, const std::vector<size_t>& optional) {
  EXPECT_STREQ(table.name(), "sennit");
  for (size_t index = 1; index < bytes / sizeof(void*); ++index) {
    if (table.slot(index) == nullptr && std::ranges::count(optional, index) != 0) continue;
    EXPECT_TRUE(inside_library(table.slot(index))) << "slot " << index;
  }
}

TEST_F(Loading, Case02_TablesAreNamedAndEverySlotThatNcclCallsIsFilled) {
  run_alone([] {
    Library library;
    for (const Family& family : families()) {
      int version = family.oldest;
      for (size_t bytes : family.table_bytes) {
        SCOPED_TRACE(family.name + " v" + std::to_string(version));
        expect_slots_filled(Table(library, family.name, version++), bytes, family.optional_slots);
      }
    }
  });
}

}  // namespace
}  // namespace contract
