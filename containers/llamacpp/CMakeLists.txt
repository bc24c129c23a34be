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

# Only ggml's kernels are hot. libllama takes hardly longer to compile at -O1, and the rest would take twice as long.
set(CMAKE_C_FLAGS_RELEASE -DNDEBUG)
set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)
add_subdirectory(${SOURCE} llama.cpp EXCLUDE_FROM_ALL)
target_compile_options(ggml-base PRIVATE -O3)
target_compile_options(ggml-cpu PRIVATE -O3)
target_compile_options(llama PRIVATE -O1)
# Fused multiply-adds would give other quants than on x86-64, where ggml-base is compiled without those instructions.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    target_compile_options(ggml-base PRIVATE -ffp-contract=off)
endif()

# Most of the time goes to the same templates in every file, so the files of each folder are compiled together.
# These have a name that clashes with another file's. After a new pin, a "redefinition" calls for one more here.
set(apart "(kv-cache-dsv4|glm5-next|modern-bert|chat-tts-norm|^json)\\.cpp$")
foreach(target llama llama-common llama-server-impl server-context)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(files ${target} SOURCES)
    list(FILTER files EXCLUDE REGEX ${apart})
    foreach(file ${files})
        cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY ${folder})
        cmake_path(GET file PARENT_PATH parent)
        cmake_path(GET parent FILENAME group)
        set_source_files_properties(
            ${file} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group} SKIP_UNITY_BUILD_INCLUSION OFF
        )
    endforeach()
endforeach()

add_custom_target(wanted ALL)
add_dependencies(wanted llama-gguf-split llama-imatrix llama-mtmd-cli llama-quantize llama-server)
