# The shared library, its header, and the files by which pkg-config and CMake find them.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

target_include_directories(feedline INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS feedline EXPORT feedline LIBRARY COMPONENT library)
install(DIRECTORY include/feedline TYPE INCLUDE COMPONENT library)

# Every dependency is private to the shared library, so the exported target is the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/feedline)
install(EXPORT feedline FILE feedline-config.cmake NAMESPACE feedline::
        DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(feedline-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/feedline-config-version.cmake
        DESTINATION ${package_folder} COMPONENT library)

# Paths relative to the file itself stay right under `cmake --install --prefix`, and after a move.
set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_include ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/feedline.pc.in feedline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/feedline.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
