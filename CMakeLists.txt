cmake_minimum_required(VERSION 3.26)
project(fastgd LANGUAGES C)

if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "fastgd needs GCC's vector extensions. Install Visual Studio's Clang tools, for clang-cl.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(native_isas baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(native_isas baseline neon)
else()
  set(native_isas baseline)
endif()
set(FASTGD_ISAS "${native_isas}" CACHE STRING "Instruction sets to build the kernels for; baseline among them")
option(FASTGD_WERROR "Treat compiler warnings as errors" OFF)
option(FASTGD_C_TESTS "Build the C core's tests instead of the Python extension" OFF)

set(avx2_flags -mavx2 -mfma)
set(avx512_flags -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl)
# Fused multiply-adds are written out, so that results do not depend on the compiler's choices.
set(core_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers)
if(FASTGD_WERROR)
  list(APPEND core_flags -Werror)
endif()
if(MSVC) # clang-cl, whose release builds stop short of -O3
  list(APPEND core_flags -O3)
  list(TRANSFORM core_flags PREPEND /clang:)
endif()
list(TRANSFORM FASTGD_ISAS PREPEND FG_HAS_ OUTPUT_VARIABLE built_isas)

# Adds sources to a target once for each instruction set and precision.
function(target_kernels target)
  foreach(isa IN LISTS FASTGD_ISAS)
    foreach(bits 32 64)
      set(suffix _${isa}_f${bits})
      set(variant ${target}${suffix})
      add_library(${variant} OBJECT ${ARGN})
      target_include_directories(${variant} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
      target_compile_definitions(${variant} PRIVATE ${built_isas} FG_ISA_${isa} FG_BITS=${bits} FG_SUFFIX=${suffix})
      target_compile_options(${variant} PRIVATE ${core_flags} ${${isa}_flags})
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:${variant}>)
    endforeach()
  endforeach()
endfunction()

# The C core.
find_package(Threads REQUIRED)
file(GLOB common_sources CONFIGURE_DEPENDS csrc/*/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/*/*.simd.c)
list(REMOVE_ITEM common_sources ${kernel_sources})
add_library(core STATIC ${common_sources})
target_kernels(core ${kernel_sources})
target_include_directories(core PUBLIC csrc)
target_compile_definitions(core PUBLIC ${built_isas})
target_compile_options(core PRIVATE ${core_flags})
target_link_libraries(core PUBLIC Threads::Threads $<$<BOOL:${UNIX}>:m>)

if(FASTGD_C_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  return()
endif()

# The extension.
find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.SABIModule)
set(bindings ${CMAKE_CURRENT_SOURCE_DIR}/src/fastgd/_native)
file(GLOB binding_sources CONFIGURE_DEPENDS ${bindings}/*.pyx ${bindings}/*.pxi)
add_custom_command(
  OUTPUT _fastgd.c
  COMMAND Python::Interpreter -m cython ${bindings}/_fastgd.pyx --output-file _fastgd.c
  DEPENDS ${binding_sources}
  VERBATIM)
python_add_library(_fastgd MODULE USE_SABI 3.15 WITH_SOABI _fastgd.c)
target_link_libraries(_fastgd PRIVATE core)
target_compile_options(_fastgd PRIVATE $<$<BOOL:${FASTGD_WERROR}>:-Werror>)
install(TARGETS _fastgd DESTINATION fastgd/_native)
