# make release   bin/ and lib/ as they are installed: this build's objects, linked with a C++ library of their own
# make install   those, the Python package, the header and the files of pkg-config and CMake, in $(DESTDIR)$(PREFIX)
# make wheel     a wheel for glibc 2.28 and later, in $(BUILD)/dist
RELEASE := $(BUILD)/release
released = $(patsubst $(BUILD)/%,$(RELEASE)/%,$(1))
RELEASE_LIBRARY := $(call released,$(LIBRARY))
RELEASE_FILES := $(call released,$(LIBRARY) $(LIBRARY_LINKS) $(PERF_LIBRARY) $(COMMAND) $(PERF_PROGRAMS))

# The process may hold an older libstdc++, as conda's often is. The version script hides this one. libgcc_s stays
# shared, since a process must have one unwinder.
$(RELEASE_FILES): private LIBS += -static-libstdc++
RELEASE_SHARED = -shared -Wl,-soname,$(@F) -Wl,-z,defs -Wl,--version-script=mk/exports.map
RELEASE_BESIDE_LIBRARY := -Wl,--no-as-needed $(RELEASE_LIBRARY) -Wl,--as-needed -Wl,-rpath,'$$ORIGIN'

$(RELEASE_LIBRARY): private LIBS += $(RELEASE_SHARED) -Wl,-z,nodelete
$(RELEASE_LIBRARY): $(PLUGIN_OBJECTS) mk/exports.map
	$(link_program)

# A wheel cannot hold links, and a copy would be a second engine. These are empty libraries that need the real one, in
# which dlsym then finds everything.
$(call released,$(LIBRARY_LINKS)): private LIBS += $(RELEASE_SHARED) $(RELEASE_BESIDE_LIBRARY)
$(call released,$(LIBRARY_LINKS)): | $(RELEASE_LIBRARY)
	$(link_program)

$(call released,$(PERF_LIBRARY)): private LIBS += $(RELEASE_SHARED) $(RELEASE_BESIDE_LIBRARY)
$(call released,$(PERF_LIBRARY)): $(PERF_OBJECTS) mk/exports.map | $(RELEASE_LIBRARY)
	$(link_program)

$(call released,$(PERF_PROGRAMS)): private LIBS += -Wl,-rpath,'$$ORIGIN/../lib'
$(call released,$(PERF_PROGRAMS)): $(RELEASE)/bin/%_perf$(NAME_SUFFIX): $(BUILD)/obj/perf/main/%.o
	$(link_program)

$(call released,$(COMMAND)): $(call objects_of,$(COMMAND_SOURCES)) $(BASE_OBJECTS)
	$(link_program)

.PHONY: release install wheel
release: $(RELEASE_FILES)
run-tests: release

install: export PREFIX ?= /usr/local
install: release
	@tools/install $(RELEASE)
	@$(if $(CUDA_IMAGE),,echo "It has no CUDA kernels, which GPU buffers need. For those, run make deps-cuda and install again.")

MANYLINUX := $(BUILD)/manylinux
TOOLCHAIN := $(abspath $(MANYLINUX))/toolchain
# With its own specs, conda's compiler would write its folder into every search path. It also warns, wrongly, in fmt.
FOR_MANYLINUX = BUILD=$(MANYLINUX) CXX=$(TOOLCHAIN)/bin/$(shell uname -m)-conda-linux-gnu-g++ \
  CXXFLAGS='-idirafter $(TOOLCHAIN)/include' LDFLAGS=-specs=builtin.specs WARNINGS=

wheel: deps-wheel
	@$(MAKE) $(SUBMAKE_FLAGS) release $(FOR_MANYLINUX)
	@MAKEFLAGS= $(FOR_MANYLINUX) $(TOOLCHAIN)/bin/python -m pip wheel --quiet --no-deps --no-index --no-build-isolation \
	  --wheel-dir $(BUILD)/dist .
	@ls $(BUILD)/dist/*.whl
