# Builds the wheel, which holds only the library, as one file beside the Python sources.
cmake_minimum_required(VERSION 3.25)
project(thorring_wheel LANGUAGES C)

add_subdirectory(../.. library)
install(PROGRAMS $<TARGET_FILE:thorring::thorring> RENAME libthorring.so DESTINATION thorring)
