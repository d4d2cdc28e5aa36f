# Fails the build if the program uses anything of the library that host/include does not declare.

# Headers. For each private header, the program finds a file of the same name first, and that file
# holds only an #error.
set(blocked ${PROJECT_BINARY_DIR}/checks/private_headers)
file(GLOB_RECURSE host_headers CONFIGURE_DEPENDS
  RELATIVE ${PROJECT_SOURCE_DIR}/host ${PROJECT_SOURCE_DIR}/host/lib/*.h)
file(GLOB cuda_headers CONFIGURE_DEPENDS
  RELATIVE ${PROJECT_SOURCE_DIR}/cuda ${PROJECT_SOURCE_DIR}/cuda/*.h ${PROJECT_SOURCE_DIR}/cuda/*.cuh)
foreach(header ${host_headers} ${cuda_headers})
  file(CONFIGURE OUTPUT ${blocked}/${header} CONTENT
    "#error \"${header} is private to the library; use thorring.h or thorring_tools.h\"\n")
endforeach()
target_include_directories(thorring_app BEFORE PRIVATE ${blocked})
target_include_directories(thorring_workload BEFORE PRIVATE ${blocked})

# Symbols. The program's real link takes in the library's objects, so it would accept a call to a
# private function. This link comes first, against the shared library, which hides those functions.
add_executable(public_symbols_check)
target_link_libraries(public_symbols_check PRIVATE ${program_objects} thorring_library
  $<$<BOOL:${with_cuda}>:CUDA::cudart_static>)
set_target_properties(public_symbols_check PROPERTIES RUNTIME_OUTPUT_DIRECTORY checks)
add_dependencies(thorring public_symbols_check)
