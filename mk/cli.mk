# The `sennit` command. It finds the library, and a link to the Python package, in ../lib.
COMMAND := $(BUILD)/bin/sennit
PYTHON_PACKAGE_LINK := $(BUILD)/lib/sennit-python

$(COMMAND): $(call objects_of,$(call sources_in,cli net/topology) net/address.cc net/ibverbs.cc plugin/devices.cc plugin/policy.cc) $(BASE_OBJECTS)
	$(link_program)
$(COMMAND): $(call objects_of,plugin/devices.cc plugin/rdma_site.cc net/verbs/mapping_watch.cc)

$(PYTHON_PACKAGE_LINK):
	@mkdir -p $(@D)
	@ln -sfnr python/sennit $@

.PHONY: cli
cli: $(COMMAND) $(PYTHON_PACKAGE_LINK) library
all: cli
