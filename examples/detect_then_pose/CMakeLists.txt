# Two models in one program. docs/board.md has the commands.
cmake_minimum_required(VERSION 3.16)
project(detect_then_pose C)

set(DETECTOR "" CACHE PATH "A folder from `graphfix deploy --name detector`")
set(POSE "" CACHE PATH "A folder from `graphfix deploy --name pose`")
if(NOT DETECTOR OR NOT POSE)
  message(FATAL_ERROR "Set DETECTOR and POSE to the folders that `graphfix deploy` wrote")
endif()

add_subdirectory("${DETECTOR}" detector)
add_subdirectory("${POSE}" pose)

add_executable(detect_then_pose main.c "${DETECTOR}/examples/support.c")
target_include_directories(detect_then_pose PRIVATE "${DETECTOR}/examples")
target_compile_definitions(detect_then_pose PRIVATE MODEL_HEADER="gf_detector.h")
target_link_libraries(detect_then_pose PRIVATE graphfix::detector graphfix::pose)
