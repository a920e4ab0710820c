# How the runtime and each model's library are compiled and installed.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(GRAPHFIX_NPU "" CACHE STRING "What computes the NPU stages: desktop, tvm or driver")
set(GRAPHFIX_TVM_DIR "" CACHE PATH "TVM 0.18's source, with libtvm_runtime in build/ or lib/")
set(GRAPHFIX_ETHOSN_DIR "" CACHE PATH "Arm's Driver Library, under include/ and lib/")
set(GRAPHFIX_ASKED_RUNNER "${GRAPHFIX_NPU}")
if(NOT GRAPHFIX_NPU AND GRAPHFIX_ETHOSN_DIR)
  set(GRAPHFIX_ASKED_RUNNER driver)
elseif(NOT GRAPHFIX_NPU AND GRAPHFIX_TVM_DIR)
  set(GRAPHFIX_ASKED_RUNNER tvm)
endif()

# With no build type, CMake would not optimise at all.
function(graphfix_optimise target language)
  get_target_property(options ${target} COMPILE_OPTIONS)
  if(NOT "${CMAKE_${language}_FLAGS};${options}" MATCHES "(^|[ ;:])-O")
    target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O3>")
  endif()
endfunction()

# A shared one exports only the names that match `exported`.
function(graphfix_library target exported)
  add_library(${target} ${GRAPHFIX_KIND} ${ARGN})
  graphfix_optimise(${target} CXX)
  target_compile_features(${target} PRIVATE cxx_std_17)
  # No fused multiply-add but where the code asks for one, so that every processor gives the same results.
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  # At -O2, which distributions build with, GCC would leave most loops over pixels scalar.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize;-fvect-cost-model=dynamic>")
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(GRAPHFIX_KIND STREQUAL "SHARED")
    set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
    file(GENERATE OUTPUT "${script}" CONTENT "{ global: ${exported}; local: *; };\n")
    target_link_options(${target} PRIVATE "-Xlinker" "--version-script=${script}")
    set_target_properties(${target} PROPERTIES SOVERSION ${GRAPHFIX_VERSION} INSTALL_RPATH "$ORIGIN")
  endif()
endfunction()

# With a CMake package and a pkg-config file, both named `package`. `config` starts the one, and `pc` ends the other.
function(graphfix_install target package config pc)
  set(made "${CMAKE_CURRENT_BINARY_DIR}/package/${package}")
  set(folder "${CMAKE_INSTALL_LIBDIR}/cmake/${package}")
  install(TARGETS ${target} EXPORT ${package})
  install(EXPORT ${package} FILE ${package}Targets.cmake DESTINATION "${folder}")
  file(WRITE "${made}Config.cmake.in"
       "@PACKAGE_INIT@\n${config}\ninclude(\"\${CMAKE_CURRENT_LIST_DIR}/${package}Targets.cmake\")\n")
  configure_package_config_file("${made}Config.cmake.in" "${made}Config.cmake"
    INSTALL_DESTINATION "${folder}" PATH_VARS CMAKE_INSTALL_DATADIR)
  write_basic_package_version_file("${made}ConfigVersion.cmake" VERSION ${GRAPHFIX_VERSION} COMPATIBILITY ExactVersion)
  install(FILES "${made}Config.cmake" "${made}ConfigVersion.cmake" DESTINATION "${folder}")

  set(text "prefix=@prefix@\n")
  foreach(name libdir includedir datadir)
    string(TOUPPER ${name} upper)
    string(REPLACE " " "\\ " path "${CMAKE_INSTALL_${upper}}")
    if(NOT IS_ABSOLUTE "${path}")
      set(path "\${prefix}/${path}")
    endif()
    string(APPEND text "${name}=${path}\n")
  endforeach()
  file(WRITE "${made}.pc.in"
       "${text}Name: ${package}\nDescription: Written by graphfix deploy\nVersion: ${GRAPHFIX_VERSION}\n${pc}\n")
  # Only then is the prefix known, since `cmake --install --prefix` can change it.
  install(CODE "get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
                string(REPLACE \" \" [[\\ ]] prefix \"\${prefix}\")
                configure_file([==[${made}.pc.in]==] [==[${made}.pc]==] @ONLY)")
  install(FILES "${made}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

# The installed module finds its library and its model file from where it lies, so the three can be moved together.
function(graphfix_install_python module)
  set(GRAPHFIX_PYTHON_DIR "${CMAKE_INSTALL_DATADIR}/graphfix" CACHE STRING "Where to install the Python module")
  install(CODE "set(own [==[${GRAPHFIX_PYTHON_DIR}]==])
                set(to_library [==[${CMAKE_INSTALL_LIBDIR}]==])
                set(to_model [==[${CMAKE_INSTALL_DATADIR}/graphfix]==])
                file(READ [==[${CMAKE_CURRENT_SOURCE_DIR}/python/${module}]==] text)
                set(made [==[${CMAKE_CURRENT_BINARY_DIR}/package/${module}]==])")
  install(CODE [[get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
                 get_filename_component(own "${own}" ABSOLUTE BASE_DIR "${prefix}")
                 foreach(name to_library to_model)
                   get_filename_component(path "${${name}}" ABSOLUTE BASE_DIR "${prefix}")
                   file(RELATIVE_PATH ${name} "${own}" "${path}")
                 endforeach()
                 string(REPLACE "_FOLDERS = \"\", \"\"" "_FOLDERS = \"${to_library}\", \"${to_model}\"" text "${text}")
                 file(WRITE "${made}" "${text}")]])
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/package/${module}" DESTINATION "${GRAPHFIX_PYTHON_DIR}")
endfunction()
