#include "perf/via/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <strings.h>

#include <sstream>

#include "perf/numbers.h"
#include "perf/via/plugin_log.h"
#include "perf/via/shared_library.h"
#include "plugin/abi/collnet.h"
#include "plugin/abi/net.h"

namespace sennit::perf {
namespace {

constexpr int kOldest = 6;
constexpr int kNewest = 12;
constexpr std::string_view kNetSymbol = "ncclNetPlugin";
constexpr std::string_view kCollNetSymbol = "ncclCollNetPlugin";

abi::Result no_profiler(void** /*event*/, int /*type*/, void* /*parent*/, int64_t /*plugin*/, void* /*data*/) {
  return abi::Result::kSuccess;
}

// "0000:1b:00" from a sysfs path that ends in a PCI address.
std::string bus_of(const char* pci_path) {
  std::string path = pci_path != nullptr ? pci_path : "";
  std::string last = path.substr(path.rfind('/') + 1);
  return last.size() == 12 && last[10] == '.' ? last.substr(0, 10) : Device().bus;
}

template <class Interface, template <int> class Layout, int V>
class TableAdapter : public Interface {
 public:
  TableAdapter(const void* table, std::string_view kind) : table_(*static_cast<const Layout<V>*>(table)), kind_(kind) {}
  TableAdapter(const TableAdapter&) = delete;
  TableAdapter& operator=(const TableAdapter&) = delete;
  ~TableAdapter() override {
    if constexpr (V >= 11) {
      if (started_) table_.finalize(context_);
    }
  }

  std::string title() const final { return text("{} '{}' v{}", kind_, name(), V); }
  std::string name() const final { return table_.name; }

  std::vector<Device> devices() final {
    int count = 0;
    expect(table_.devices(&count), "devices");
    if (count <= 0) stop(Exit::kLibrary, "{} has no device; NCCL_DEBUG=INFO may say why", title());
    std::vector<Device> all;
    for (int index = 0; index < count; ++index) {
      abi::Properties<V> properties{};
      expect(table_.get_properties(index, &properties), "getProperties");
      all.push_back({index, bus_of(properties.pci_path), properties.name != nullptr ? properties.name : ""});
    }
    return all;
  }

  void* listen(int device, Handle& handle) final {
    void* listener = nullptr;
    if constexpr (V >= 11) {
      expect(table_.listen(context_, device, handle.data(), &listener), "listen");
    } else {
      expect(table_.listen(device, handle.data(), &listener), "listen");
    }
    return listener;
  }

  void close_listen(void* listener) final { expect(table_.close_listen(listener), "closeListen"); }

  void* register_memory(void* comm, void* data, size_t bytes) final {
    void* memory = nullptr;
    expect(table_.register_memory(comm, data, static_cast<abi::Length<V, 8>>(bytes), abi::kHostMemory, &memory),
           "regMr");
    return memory;
  }

  void deregister_memory(void* comm, void* memory) noexcept final { table_.deregister_memory(comm, memory); }

  bool test(void* request, int& bytes) final {
    int done = 0;
    expect(table_.test(request, &done, &bytes), "test");
    return done != 0;
  }

 protected:
  const Layout<V>& table() const { return table_; }
  void* context() const { return context_; }

  template <class... Args>
  void init(Args... arguments) {
    if constexpr (V >= 11) {
      expect(table_.init(&context_, arguments...), "init");
    } else {
      expect(table_.init(arguments...), "init");
    }
    started_ = true;
  }

  void expect(abi::Result result, const char* call) const {
    if (result == abi::Result::kSuccess) return;
    stop(Exit::kLibrary, "{} of {} failed with result {}: {}", call, title(), static_cast<int>(result),
         last_plugin_warning());
  }

 private:
  const Layout<V>& table_;
  std::string_view kind_;
  void* context_ = nullptr;
  bool started_ = false;
};

template <int V>
class NetAdapter final : public TableAdapter<Net, abi::NetTable, V> {
 public:
  // Before version 11 a table has no contexts, and only its `first` user starts it.
  NetAdapter(const void* table, uint64_t communicator, bool first) : NetAdapter::TableAdapter(table, "net") {
    if constexpr (V >= 11) {
      this->init(communicator, &config_, plugin_log, no_profiler);
    } else if constexpr (V == 10) {
      if (first) this->init(plugin_log, no_profiler);
    } else {
      if (first) this->init(plugin_log);
    }
  }

  void* connect(int device, Handle& handle) override {
    void* comm = nullptr;
    auto* call = this->table().connect;
    if constexpr (V >= 11) {
      this->expect(call(this->context(), device, handle.data(), &comm, &offload_), "connect");
    } else if constexpr (V == 10) {
      this->expect(call(device, &config_, handle.data(), &comm, &offload_), "connect");
    } else if constexpr (V >= 7) {
      this->expect(call(device, handle.data(), &comm, &offload_), "connect");
    } else {
      this->expect(call(device, handle.data(), &comm), "connect");
    }
    return comm;
  }

  void* accept(void* listener) override {
    void* comm = nullptr;
    if constexpr (V >= 7) {
      this->expect(this->table().accept(listener, &comm, &offload_), "accept");
    } else {
      this->expect(this->table().accept(listener, &comm), "accept");
    }
    return comm;
  }

  void* send(void* comm, void* data, size_t bytes, int tag, void* memory) override {
    void* request = nullptr;
    if constexpr (V >= 10) {
      this->expect(this->table().isend(comm, data, bytes, tag, memory, nullptr, &request), "isend");
    } else {
      this->expect(this->table().isend(comm, data, static_cast<Length>(bytes), tag, memory, &request), "isend");
    }
    return request;
  }

  void* receive(void* comm, void* data, size_t bytes, int tag, void* memory) override {
    void* request = nullptr;
    auto length = static_cast<Length>(bytes);
    if constexpr (V >= 10) {
      void* event = nullptr;
      this->expect(this->table().irecv(comm, 1, &data, &length, &tag, &memory, &event, &request), "irecv");
    } else {
      this->expect(this->table().irecv(comm, 1, &data, &length, &tag, &memory, &request), "irecv");
    }
    return request;
  }

  void close_send(void* comm) noexcept override { this->table().close_send(comm); }
  void close_receive(void* comm) noexcept override { this->table().close_receive(comm); }

 private:
  using Length = abi::Length<V, 9>;

  abi::NetConfig config_{abi::kUnset};
  abi::OffloadHandle* offload_ = nullptr;
};

template <int V>
class CollNetAdapter final : public TableAdapter<CollNet, abi::CollNetTable, V> {
 public:
  CollNetAdapter(const void* table, uint64_t communicator, bool first)
      : CollNetAdapter::TableAdapter(table, "CollNet") {
    if constexpr (V >= 11) {
      this->init(communicator, plugin_log);
    } else {
      if (first) this->init(plugin_log);
    }
  }

  void* connect(std::span<Handle> handles, int rank, void* listener) override {
    std::vector<void*> pointers;
    for (Handle& handle : handles) pointers.push_back(handle.data());
    void* comm = nullptr;
    auto ranks = static_cast<int>(pointers.size());
    this->expect(this->table().connect(pointers.data(), ranks, rank, listener, &comm), "connect");
    return comm;
  }

  void close(void* comm) noexcept override { this->table().close_collective(comm); }

  bool offers(Collective collective) const override {
    if constexpr (V >= 8) {
      if (collective == Collective::kAllGather) return this->table().iallgather != nullptr;
      if (collective == Collective::kReduceScatter) return this->table().ireducescatter != nullptr;
    }
    return collective == Collective::kAllReduce;
  }

  bool reduces(DataType type, ReduceOp op) override {
    int supported = 0;
    this->expect(this->table().reduce_support(static_cast<int>(type), static_cast<int>(op), &supported),
                 "reduceSupport");
    return supported != 0;
  }

  void* start(void* comm, Collective collective, const CollNet::Window& window, DataType type, ReduceOp op) override {
    void* request = nullptr;
    auto type_number = static_cast<int>(type);
    auto op_number = static_cast<int>(op);
    if (collective == Collective::kAllReduce) {
      auto count = static_cast<abi::Length<V, 9>>(window.bytes / size_of(type));
      this->expect(this->table().iallreduce(comm, window.send, window.receive, count, type_number, op_number,
                                            window.send_memory, window.receive_memory, &request),
                   "iallreduce");
    } else if constexpr (V >= 8) {
      auto size = static_cast<decltype(abi::Part<V>::size)>(window.bytes);
      if (collective == Collective::kAllGather) {
        abi::Part<V> part{window.receive_memory, window.receive, size};
        this->expect(this->table().iallgather(comm, window.send, 1, &part, window.bytes_per_rank, window.offset,
                                              window.bytes, window.send_memory, &request),
                     "iallgather");
      } else {
        abi::Part<V> part{window.send_memory, window.send, size};
        this->expect(
            this->table().ireducescatter(comm, 1, &part, window.receive, window.bytes_per_rank, window.offset,
                                         window.bytes, type_number, op_number, window.receive_memory, &request),
            "ireducescatter");
      }
    }
    return request;
  }
};

const void* find_table(void* library, std::string_view symbol, int version) {
  return dlsym(library, text("{}_v{}", symbol, version).c_str());
}

template <class Interface, template <int> class Adapter, int V = kNewest>
std::unique_ptr<Interface> adapt_newest(void* library, std::string_view symbol, uint64_t communicator, bool first) {
  if (const void* table = find_table(library, symbol, V))
    return std::make_unique<Adapter<V>>(table, communicator, first);
  if constexpr (V > kOldest) return adapt_newest<Interface, Adapter, V - 1>(library, symbol, communicator, first);
  return nullptr;
}

// The name field of the newest net table, or null without one.
const char* net_name(void* library) {
  for (int version = kNewest; version >= kOldest; --version) {
    if (const void* table = find_table(library, kNetSymbol, version)) return *static_cast<const char* const*>(table);
  }
  return nullptr;
}

std::string own_library() {
  Dl_info info{};
  if (dladdr(sennit_version(), &info) == 0) stop(Exit::kInternal, "cannot find sennit's library");
  return info.dli_fname;
}

}  // namespace

PluginLibrary::PluginLibrary() {
  std::optional<std::string> setting = variable("NCCL_NET_PLUGIN");
  if (!setting) {
    std::string refusal = try_open(own_library());
    if (!refusal.empty()) stop(Exit::kLibrary, "{}; set NCCL_NET_PLUGIN", refusal);
    return;
  }
  if (strcasecmp(setting->c_str(), "none") == 0) {
    stop(Exit::kUsage, "NCCL_NET_PLUGIN={} leaves no plugin to drive; name one, or use --via nccl", *setting);
  }
  std::string refusals;
  std::istringstream names(*setting);
  for (std::string name; std::getline(names, name, ',');) {
    if (name.empty()) continue;
    std::string refusal = try_open(name);
    if (refusal.empty()) return;
    refusals += "; " + refusal;
  }
  stop(Exit::kLibrary, "NCCL_NET_PLUGIN='{}' names no usable plugin{}", *setting, refusals);
}

// Returns why the library will not do, or nothing.
std::string PluginLibrary::try_open(const std::string& name) {
  std::vector<std::string> files = {name};
  bool is_file_name = name.find('/') != std::string::npos || (name.starts_with("lib") && name.ends_with(".so"));
  if (!is_file_name) files.push_back(text("libnccl-net-{}.so", name));
  SharedLibrary opened = open_first(files);
  if (opened.handle == nullptr) return opened.error;
  link_map* map = nullptr;
  path_ = dlinfo(opened.handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : name;
  const char* net = net_name(opened.handle);
  if (net == nullptr) return text("{} has no {}_v{} to v{}", path_, kNetSymbol, kOldest, kNewest);
  std::string wanted = variable("NCCL_NET").value_or(net);
  if (strcasecmp(wanted.c_str(), net) != 0) return text("{} has the net '{}', but NCCL_NET={}", path_, net, wanted);
  library_ = opened.handle;
  return "";
}

std::unique_ptr<Net> PluginLibrary::open_net(uint64_t communicator) {
  return adapt_newest<Net, NetAdapter>(library_, kNetSymbol, communicator, nets_++ == 0);
}

std::unique_ptr<CollNet> PluginLibrary::open_collnet(uint64_t communicator) {
  auto table = adapt_newest<CollNet, CollNetAdapter>(library_, kCollNetSymbol, communicator, collnets_++ == 0);
  if (!table) stop(Exit::kUnavailable, "{} has no {} table; use --via ring", path_, kCollNetSymbol);
  return table;
}

}  // namespace sennit::perf
