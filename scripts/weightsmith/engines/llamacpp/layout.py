"""Where things are in the source's input, in the compiled programs and in an engine's folder."""

ARCHIVE = "source.tar.gz"
PROJECT = "CMakeLists.txt"
SOURCE_ROLE = "llamacpp_source"
BINDINGS = "bindings"
SERVER = "bin/llama-server"
LIBRARIES = "lib"
NOTICE = "llama.cpp-LICENSE"
