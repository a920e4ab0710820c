cmake_minimum_required(VERSION 3.16)
project(results C CXX)

add_executable(results results.cpp)
foreach(name segmenter semantic enlarger reader)
  string(TOUPPER ${name} setting)
  add_subdirectory("${${setting}}" ${name})
  target_link_libraries(results PRIVATE graphfix::${name})
endforeach()
