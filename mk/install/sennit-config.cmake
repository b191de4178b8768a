# find_package(sennit) gives the target sennit::sennit.
if(NOT TARGET sennit::sennit)
  # The real path, since CMake may have come through /lib, a link to /usr/lib.
  get_filename_component(_sennit_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_sennit_prefix "${_sennit_prefix}/../../.." ABSOLUTE)
  add_library(sennit::sennit SHARED IMPORTED)
  set_target_properties(sennit::sennit PROPERTIES
    IMPORTED_LOCATION "${_sennit_prefix}/lib/libnccl-net-sennit.so"
    IMPORTED_SONAME libnccl-net-sennit.so
    INTERFACE_INCLUDE_DIRECTORIES "${_sennit_prefix}/include")
  unset(_sennit_prefix)
endif()
