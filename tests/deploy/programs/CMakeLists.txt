# Links the test program PROGRAM with the deployed project in LIBRARY, as a user's project would.
cmake_minimum_required(VERSION 3.16)
project(tests C CXX)
add_subdirectory("${LIBRARY}" library)
add_executable(program ${PROGRAM}.cpp)
target_compile_features(program PRIVATE cxx_std_17)
target_link_libraries(program PRIVATE graphfix::demo)
target_include_directories(program SYSTEM PRIVATE "$<TARGET_PROPERTY:graphfix_runtime,INCLUDE_DIRECTORIES>")
