# The install rules, and the Debian package that CPack makes from them.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS thorring_library EXPORT thorring INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES host/include/thorring.h host/include/thorring_tools.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/thorring)
install(EXPORT thorring NAMESPACE thorring:: FILE thorring-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(thorring-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/thorring-config-version.cmake DESTINATION ${package_folder})

# thorring.pc uses relative paths, because `cmake --install --prefix` and CPack set the prefix later.
file(RELATIVE_PATH headers_from_libraries
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/thorring.pc.in thorring.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/thorring.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(THORRING_PROGRAM)
  install(TARGETS thorring)
  install(FILES cmake/completion.bash RENAME thorring
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(DIRECTORY docs/ TYPE DOC)

  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "No man page: it is made by running thorring, and no emulator is set")
  else()
    set(write_manual ${PROJECT_SOURCE_DIR}/cmake/write-manual)
    add_custom_command(OUTPUT thorring.1 DEPENDS thorring ${write_manual} VERBATIM
      COMMAND ${write_manual} thorring.1 ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:thorring>)
    add_custom_target(thorring_manual ALL DEPENDS thorring.1)
    install(FILES ${PROJECT_BINARY_DIR}/thorring.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endif()
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The thorring project")
  set(CPACK_PACKAGE_DESCRIPTION "The thorring program, and libthorring with its headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gnuplot-nox, iproute2, openssh-client")
  # NCCL and the driver are loaded at run time, and the ring engine works without them.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnccl2)
  include(CPack)
endif()
