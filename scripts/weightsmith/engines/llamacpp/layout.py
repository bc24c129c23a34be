"""Where things are in the source's input, in the compiled programs and in an engine's folder."""

ARCHIVE = "source.tar.gz"
LLAMA_CPP = "vendor/llama.cpp"
SOURCE_ROLE = "llamacpp_source"
BINDINGS = "bindings"
SERVER = "bin/llama-server"
PROBE = "bin/llama-probe"
LIBRARIES = "lib"
PROCESSOR = "processor.json"
NOTICE = "llama.cpp-LICENSE"
# In a cross-compiler's image. nvcc looks there when its g++ is one for aarch64.
BOARD_TOOLKIT = "targets/sbsa-linux"
