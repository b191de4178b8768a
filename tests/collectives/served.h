#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectives/servers/server.h"
#include "tests/collectives/job.h"

// Reduction servers that are threads of the test, and jobs that must use them.
namespace sennit::test {

class Served : public OverTransport {
 protected:
  Served();
  ~Served() override;

  void start_servers(int count, Variables settings = {}, const servers::ServerOptions& options = usual_options());
  void stop_server(size_t index) { servers_.at(index).reset(); }
  void forget_servers() {
    servers_.clear();
    places_.clear();
  }
  void name_server(const std::string& place);
  JobSpec workers(int size, Variables settings = {}) const;

  // How many lines with these words the process has logged during the test.
  static int logged(Words words);
  // Stops all servers, and counts the groups for which one had added anything up.
  int groups_served();

  static servers::ServerOptions usual_options() { return {.address = "", .memory = 256 << 20, .most_groups = 16}; }

 private:
  std::vector<std::unique_ptr<servers::Server>> servers_;
  std::string places_;
};

}  // namespace sennit::test
