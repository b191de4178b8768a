// docs/sharing.md has the table.
#include "net/sharing/identity.h"

#include "base/sharing_settings.h"
#include "base/split.h"
#include "base/text.h"

namespace sennit::net::sharing {
namespace {

using Lookup = std::function<const char*(const char*)>;

std::string value_of(const Lookup& lookup, const char* name) {
  const char* value = lookup(name);
  return value != nullptr ? value : "";
}

// Adds "LABEL VALUE" if the variable is set.
void add_mark(std::string& marks, const Lookup& lookup, std::string_view label, const char* name) {
  if (std::string value = value_of(lookup, name); !value.empty()) append_listed(marks, text("{} {}", label, value));
}

// Launchers nest, and a variable may be left over from another run, so all of them count. torchrun's run id does not:
// it is "none" unless the user chose one, and the place where the ranks meet already tells two runs apart.
std::string name_launch(const Lookup& lookup) {
  std::string marks;
  if (std::string step = value_of(lookup, "SLURM_STEP_ID"); !step.empty()) {
    marks = text("slurm {}.{}", value_of(lookup, "SLURM_JOB_ID"), step);
  }
  add_mark(marks, lookup, "mpirun", "PMIX_NAMESPACE");
  add_mark(marks, lookup, "pmi", "PMI_JOBID");
  if (std::string port = value_of(lookup, "MASTER_PORT"); !port.empty()) {
    append_listed(marks, text("{}:{}", value_of(lookup, "MASTER_ADDR"), port));
  }
  add_mark(marks, lookup, "rendezvous", "SENNIT_RENDEZVOUS");
  add_mark(marks, lookup, "jax", "JAX_COORDINATOR_ADDRESS");
  return marks;
}

// One of these may hold several runs.
std::string name_allocation(const Lookup& lookup) {
  std::string marks;
  add_mark(marks, lookup, "slurm", "SLURM_JOB_ID");
  add_mark(marks, lookup, "pbs", "PBS_JOBID");
  add_mark(marks, lookup, "lsf", "LSB_JOBID");
  // Kubernetes names no job, but a pod's host name is its own.
  if (marks.empty() && !value_of(lookup, "KUBERNETES_SERVICE_HOST").empty()) add_mark(marks, lookup, "pod", "HOSTNAME");
  return marks;
}

}  // namespace

std::string identify_job(const Lookup& lookup) {
  std::string name = parse_sharing_settings(lookup).job;
  if (name.empty()) name = name_launch(lookup);
  if (name.empty()) add_mark(name, lookup, "run", kRunName);
  return name.empty() ? name_allocation(lookup) : name;
}

}  // namespace sennit::net::sharing
