# find_package(derivgen CONFIG) loads this file. `derivgen --cmake-dir` prints its folder.

if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "derivgen needs CMake 3.19 or later")
endif()

# derivgen_add_library(<target> [STATIC | SHARED | MODULE | OBJECT]
#                      [SPEC <file>] [OUTPUT_DIR <dir>] [ARGS <flag>...])
#
# Adds a library, SHARED by default, of the C++ nodes of SPEC. ARGS go to
# `derivgen generate`, which runs in the current source folder.
#
# The files are generated while CMake configures, because which files there are depends
# on the spec. CMake configures again when an input changes or an output is deleted.
function(derivgen_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SPEC;OUTPUT_DIR" "ARGS")
  set(type SHARED)
  if(arg_UNPARSED_ARGUMENTS MATCHES "^(STATIC|SHARED|MODULE|OBJECT)$")
    set(type ${arg_UNPARSED_ARGUMENTS})
  elseif(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "derivgen_add_library: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT DEFINED arg_SPEC)
    set(arg_SPEC derivatives.yaml)
  endif()
  if(NOT DEFINED arg_OUTPUT_DIR)
    set(arg_OUTPUT_DIR "derivgen/${target}")
  endif()
  get_filename_component(spec "${arg_SPEC}" ABSOLUTE)
  get_filename_component(output "${arg_OUTPUT_DIR}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  if(NOT TARGET torch_cpu)
    message(FATAL_ERROR "derivgen_add_library: call find_package(Torch REQUIRED) first")
  endif()

  # From PREFIX/lib/pythonX.Y/site-packages/derivgen/cmake to PREFIX/bin.
  find_program(DERIVGEN_EXECUTABLE derivgen
    HINTS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../../../bin" REQUIRED)
  set(depfile "${CMAKE_CURRENT_BINARY_DIR}/derivgen/${target}.d")
  execute_process(
    COMMAND "${DERIVGEN_EXECUTABLE}" generate "${spec}" --target cpp -o "${output}"
      --depfile "${depfile}" --depfile-format ninja ${arg_ARGS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    RESULT_VARIABLE status
    OUTPUT_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "derivgen could not generate ${spec}: ${status}")
  endif()
  _derivgen_read_depfile("${depfile}" outputs inputs)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs} ${outputs})

  list(FILTER outputs INCLUDE REGEX "\\.cpp$")
  add_library(${target} ${type} ${outputs})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${output}/cpp>")
  target_link_libraries(${target} PUBLIC torch PRIVATE ${CMAKE_DL_LIBS})
  # With no build type CMake does not optimise. A level in the user's own flags stands.
  if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )[-/]O")
    target_compile_options(${target} PRIVATE "$<$<AND:$<CONFIG:>,$<COMPILE_LANGUAGE:CXX>>:-O2>")
  endif()
  # In the user's kernels at::parallel_for is inlined, and runs on one thread without OpenMP.
  find_package(OpenMP QUIET COMPONENTS CXX)
  if(TARGET OpenMP::OpenMP_CXX)
    target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endfunction()

# The first rule has one path to a line: the outputs, then the inputs, which are indented.
function(_derivgen_read_depfile depfile outputs_name inputs_name)
  file(READ "${depfile}" text)
  string(REGEX REPLACE ":? \\\\\n" ";" text "${text}")
  string(REGEX REPLACE "\n.*" "" text "${text}")
  string(REGEX REPLACE "\\\\(.)" "\\1" text "${text}")
  string(REPLACE "$$" "$" text "${text}")
  set(outputs "")
  set(inputs "")
  foreach(line IN LISTS text)
    # CMake copies these names into scripts of its own, unescaped. A `;` is left in a line
    # by an unmatched bracket.
    if(line MATCHES "[\";]|\\$[A-Za-z]*[{<]")
      string(REGEX REPLACE "^  |;.*" "" line "${line}")
      message(FATAL_ERROR "CMake cannot track a file with this name: ${line}")
    endif()
    if(line MATCHES "^  (.*)")
      get_filename_component(path "${CMAKE_MATCH_1}" ABSOLUTE)
      list(APPEND inputs "${path}")
    else()
      list(APPEND outputs "${line}")
    endif()
  endforeach()
  set(${outputs_name} "${outputs}" PARENT_SCOPE)
  set(${inputs_name} "${inputs}" PARENT_SCOPE)
endfunction()
