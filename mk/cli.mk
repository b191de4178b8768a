# The `sennit` command. It finds the library, and a link to the Python package, in ../lib.
COMMAND := $(BUILD)/bin/sennit
PYTHON_PACKAGE_LINK := $(BUILD)/lib/sennit-python

COMMAND_SOURCES := $(call sources_in,cli net/topology) net/address.cc net/ibverbs.cc net/local_sockets.cc \
  net/secrecy.cc net/status/status.cc net/tcp/congestion.cc net/tcp/sockets.cc net/verbs/mapping_watch.cc \
  plugin/devices.cc plugin/policy.cc plugin/rdma_site.cc \
  $(filter-out %/exports.cc,$(call sources_in,collectives/training))

$(COMMAND): $(call objects_of,$(COMMAND_SOURCES)) $(BASE_OBJECTS)
	$(link_program)

$(PYTHON_PACKAGE_LINK):
	@mkdir -p $(@D)
	@ln -sfnr python/sennit $@

.PHONY: cli
cli: $(COMMAND) $(PYTHON_PACKAGE_LINK) library
all: cli
