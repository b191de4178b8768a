#pragma once

#include "net/status/status.h"

namespace sennit::cli {

// One endpoint of a process.
struct Sighting {
  struct Rates {
    double sent = 0;  // bytes a second
    double received = 0;
  };

  int64_t process = 0;
  std::string endpoint;
  std::string trouble;  // why there is no status, if there is none
  net::Status status;
  std::map<std::string, Rates> rates;  // by rail; empty for an endpoint that was not seen before
};

struct Survey {
  std::vector<Sighting> sightings;  // by job, then process
  int of_other_users = 0;           // endpoints
};

// Asks all endpoints of this network namespace at once. One that does not answer holds it up for two seconds.
Survey survey_host();

// Of an endpoint's job in its order, from 1. 0 if it takes no turns.
size_t place_of(const net::Status& status);

void add_rates(Survey& latest, const Survey& earlier);

}  // namespace sennit::cli
