# Builds the parts of llama.cpp that Weightsmith runs. host/images/llamacpp/compiling.py sets SOURCE and the compiler.
cmake_minimum_required(VERSION 3.28)
# Neither the machine's own BLAS nor its git, which would put the commit of some folder above into the programs.
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
project(weightsmith-llamacpp C CXX)

foreach(switch BUILD_SHARED_LIBS GGML_BLAS LLAMA_BUILD_COMMON LLAMA_BUILD_TOOLS LLAMA_BUILD_SERVER)
    set(${switch} ON CACHE BOOL "")
endforeach()
# The last three would download something, or start other programs.
foreach(switch GGML_NATIVE GGML_CCACHE LLAMA_ALL_WARNINGS LLAMA_USE_PREBUILT_UI LLAMA_OPENSSL LLAMA_SUBPROCESS)
    set(${switch} OFF CACHE BOOL "")
endforeach()
set(GGML_BLAS_VENDOR OpenBLAS CACHE STRING "")

# The programs go to bin/ and the libraries to lib/, wherever the image is.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)
add_compile_options(-w -pipe)
add_link_options(-s)

# Nothing is optimised unless it is named below.
set(CMAKE_C_FLAGS_RELEASE -DNDEBUG)
set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)
add_subdirectory(${SOURCE} llama.cpp EXCLUDE_FROM_ALL)

# Takes the C++ files whose paths match out of a target, and returns their full paths.
function(take_files result target pattern)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(files ${target} SOURCES)
    set(taken ${files})
    list(FILTER taken INCLUDE REGEX "${pattern}")
    list(FILTER taken INCLUDE REGEX "\\.cpp$")
    if(NOT taken)
        message(FATAL_ERROR "No file of ${target} matches ${pattern}")
    endif()
    list(REMOVE_ITEM files ${taken})
    set_target_properties(${target} PROPERTIES SOURCES "${files}" UNITY_BUILD OFF)
    list(TRANSFORM taken PREPEND ${folder}/ REGEX "^[^/]")
    set(${result} ${taken} PARENT_SCOPE)
endfunction()

# Adds files to a target as one, with any further options. Most of a file's time goes to the same headers and templates.
function(add_as_one target name files)
    list(TRANSFORM files REPLACE "(.+)" "#include \"\\1\"\n")
    list(JOIN files "" text)
    # Unlike WRITE, this leaves an unchanged file alone, so a build that was cut off does not compile it again.
    file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/${name}.cc CONTENT "${text}" @ONLY)
    target_sources(${target} PRIVATE ${CMAKE_BINARY_DIR}/${name}.cc)
    set_source_files_properties(${CMAKE_BINARY_DIR}/${name}.cc TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

# Compiles some of a target's files as one. After a new pin, a "redefinition" calls for one more group.
function(group target name pattern)
    take_files(files ${target} ${pattern})
    add_as_one(${target} ${name} "${files}" ${ARGN})
endfunction()

# Only ggml's rounding and kernels are hot. Fused multiply-adds would give other quants on aarch64 than on x86-64.
target_compile_options(ggml-base PRIVATE -O3 -ffp-contract=off)
target_compile_options(ggml-cpu PRIVATE -O3)
group(ggml-base ggml-unused "-(meta|opt)\\." -O0)
group(ggml-base ggml-bookkeeping . -O1)
group(ggml-cpu ggml-cpu-backend "(ggml-cpu|hbm|traits|amx|mmq)\\.cpp" -O2)
# This file is mostly plain versions of kernels, and on x86-64 no type is repacked for one of those.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    group(ggml-cpu ggml-cpu-repack "^ggml-cpu/repack" -O2)
endif()

# Loading is cold. So is an architecture's file: it only describes a graph, which is then used for many tokens.
take_files(loading llama "^llama(-(adapter|arch|chat|kv-cache-dsv4|mmap|model.*))?\\.|glm5-next|modern-bert")
# Only an engine, which is compiled once and serves for long, has the rest of the core optimised too.
if(NOT PROBE)
    take_files(cold llama "^(llama-(io|kv-cache-.*|memory.*|moe-cache|quant)|unicode-data)\\.")
    list(APPEND loading ${cold})
    take_files(graph llama "^llama-graph\\.")
endif()
group(llama llama-core "^[^/]+$" -O1)
add_as_one(llama llama-loading "${loading}")
take_files(models llama .)
list(APPEND models ${graph})
add_as_one(llama llama-models "${models}")

# The templates, and what llama-quantize needs, become a library of their own. The rest of llama-common is the command
# line and the downloads of the other programs. This library refers to that, in functions that only those programs call.
add_library(llama-chat SHARED)
set_target_properties(llama-chat PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_link_libraries(llama-chat PUBLIC llama llama-common-base pthread vendor::nlohmann vendor::sheredom)
target_link_libraries(llama-common PUBLIC llama-chat)
take_files(json llama-common "^json\\.")
take_files(jinja llama-common "^(jinja/|json-schema\\.)")
take_files(filters llama-common "^chat-tts-norm")
add_as_one(llama-chat jinja "${json};${jinja};${filters}")
take_files(chat llama-common "parsers/|^(chat|common|imatrix-|json-|log|peg-|sampling|trie|unicode)")
add_as_one(llama-chat chat "${chat}")
group(llama-common common .)
group(server-context server-context .)
group(llama-server-impl server .)

set_target_properties(llama-quantize-impl PROPERTIES LINK_LIBRARIES llama-chat INTERFACE_LINK_LIBRARIES llama-chat)
target_link_options(llama-quantize PRIVATE -Wl,--allow-shlib-undefined)

# Of the server's file, the linker keeps only what makes a prompt.
add_executable(llama-chat-prompts)
add_as_one(llama-chat-prompts chat-prompts "${SOURCE}/tools/server/server-common.cpp;${CMAKE_SOURCE_DIR}/chat-prompts.cpp")
set_target_properties(llama-chat-prompts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_include_directories(llama-chat-prompts PRIVATE ${SOURCE}/tools/server ${SOURCE}/tools/mtmd ${SOURCE}/vendor)
target_compile_options(llama-chat-prompts PRIVATE -ffunction-sections -fdata-sections)
target_link_options(llama-chat-prompts PRIVATE -Wl,--gc-sections,--allow-shlib-undefined)
target_link_libraries(llama-chat-prompts PRIVATE llama-chat)

# The gate measures quality with these kernels, which are faster than ggml's. Without AVX2 it uses ggml's.
add_custom_target(gate)
if(GGML_AVX2 AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    find_package(OpenMP REQUIRED)
    add_library(gate-kernels SHARED products.c attention.c)
    set_target_properties(gate-kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
    target_compile_options(gate-kernels PRIVATE -O3 -mavx2 -mfma -mf16c)
    target_include_directories(gate-kernels PRIVATE ${SOURCE}/ggml/src)
    target_link_libraries(gate-kernels PRIVATE ggml-cpu ggml-base OpenMP::OpenMP_C)
    add_dependencies(gate gate-kernels)
endif()

# An engine has a client of its server, with which a bundle checks itself.
if(PROBE)
    add_executable(llama-probe ${PROBE})
    set_target_properties(llama-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin CXX_STANDARD 17)
    target_include_directories(llama-probe PRIVATE ${SOURCE}/vendor)
    target_link_libraries(llama-probe PRIVATE cpp-httplib)
endif()

# The libraries of earlier parts lie in bin/ already, so their commands are replaced by one that does nothing.
foreach(launcher C_COMPILER_LAUNCHER CXX_COMPILER_LAUNCHER C_LINKER_LAUNCHER CXX_LINKER_LAUNCHER)
    set_property(TARGET ${ALREADY_BUILT} PROPERTY ${launcher} ${CMAKE_COMMAND} -E true)
endforeach()
