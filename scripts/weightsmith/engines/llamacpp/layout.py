"""Where things are in the source's input, in the compiled programs and in an engine's folder."""

ARCHIVE = "source.tar.gz"
LLAMA_CPP = "vendor/llama.cpp"
SOURCE_ROLE = "llamacpp_source"
BINDINGS = "bindings"
SERVER = "bin/llama-server"
LIBRARIES = "lib"
NOTICE = "llama.cpp-LICENSE"
