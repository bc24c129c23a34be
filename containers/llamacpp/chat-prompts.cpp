// Makes prompts of chats with llama-server's own code and default settings, but without the rest of the server.
//
// Takes a GGUF's path, and on standard input a JSON list of requests. Prints a list with the `text` and `ids` of each,
// or its `error`.

#include <iostream>
#include <iterator>

#include <cpp-httplib/httplib.h>

#include "download.h"
#include "server-common.h"

// The server's code would call these for a picture behind a URL. With them, it needs none of its HTTP client.
void httplib::hosted_at(const std::string &, std::vector<std::string> &) {}

std::pair<long, std::vector<char>> common_remote_get_content(const std::string &, const common_remote_params &) {
    throw std::runtime_error("This program downloads nothing.");
}

// What the server does with a template as it starts, in server-context.cpp.
static server_chat_params settings_for(const llama_model * model) {
    const common_params defaults{};
    server_chat_params settings{};
    settings.use_jinja = true;
    settings.prefill_assistant = defaults.prefill_assistant;
    settings.reasoning_format = defaults.reasoning_format;
    // The default that its command line's parser adds, in arg.cpp.
    settings.chat_template_kwargs = {{"preserve_reasoning", "true"}};
    settings.tmpls = common_chat_templates_init(model, "");
    settings.enable_thinking = common_chat_templates_support_enable_thinking(settings.tmpls.get());
    return settings;
}

static json prompt_of(const llama_vocab * vocab, const server_chat_params & settings, json request) {
    std::vector<raw_buffer> files;
    common_chat_session session;
    try {
        const auto text = oaicompat_chat_params_parse(vocab, request, settings, files, session).at("prompt").get<std::string>();
        // With the flags of a chat completion.
        return json{{"text", text}, {"ids", common_tokenize(vocab, text, true, true)}};
    } catch (const std::exception & error) {
        return json{{"error", error.what()}};
    }
}

int main(int, char ** arguments) {
    const json requests = json::parse(std::string(std::istreambuf_iterator<char>(std::cin), {}));
    llama_model_params loading = llama_model_default_params();
    loading.vocab_only = true;
    const llama_model * model = llama_model_load_from_file(arguments[1], loading);
    if (!model) {
        return 1;
    }
    server_chat_params settings;
    try {
        settings = settings_for(model);
    } catch (const std::exception & error) {
        std::cerr << error.what() << std::endl;
        return 1;
    }
    json prompts = json::array();
    for (const json & request : requests) {
        prompts.push_back(prompt_of(llama_model_get_vocab(model), settings, request));
    }
    std::cout << prompts.dump_safe() << std::endl;
}
