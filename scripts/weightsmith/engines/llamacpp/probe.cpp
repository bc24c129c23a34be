// A client of llama-server, for a bundle on a machine that has neither Python nor curl.
//
//   llama-probe wait HOST PORT PID       ends once the server answers, and fails if that process has gone
//   llama-probe ask SOCKET KNOWN OUTPUT  compares its probabilities with the known ones, and times it

#include <cpp-httplib/httplib.h>
#include <nlohmann/json.hpp>

#include <signal.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using nlohmann::json;

// More than are known, since rounding reorders the unlikely ones.
constexpr int LISTED_TOKENS = 200;
constexpr int TIMED_TOKENS = 64;
constexpr int MOST_SECONDS = 600;
constexpr double LEAST_PROBABILITY = 1e-9;

httplib::Client client_of(const std::string & host, int port) {
    httplib::Client client(host, port);
    if (host.size() > 5 && host.substr(host.size() - 5) == ".sock") {
        client.set_address_family(AF_UNIX);
    }
    client.set_read_timeout(MOST_SECONDS);
    return client;
}

void wait_for(httplib::Client client, pid_t server) {
    // Another program may hold the port, and never answer.
    client.set_read_timeout(5);
    while (kill(server, 0) == 0) {
        if (const auto answer = client.Get("/health"); answer && answer->status == 200) {
            return;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    throw std::runtime_error("the server ended before it answered");
}

json complete(httplib::Client & client, const json & request) {
    const auto answer = client.Post("/completion", request.dump(), "application/json");
    if (!answer || answer->status != 200) {
        throw std::runtime_error("the server failed: " + (answer ? answer->body : httplib::to_string(answer.error())));
    }
    return json::parse(answer->body);
}

std::map<int, double> next_token_probabilities(httplib::Client & client, const json & prompt) {
    // They are those before any bias. The bias picks a whole character, since the server reports on no other token.
    const json bias = json::array({json::array({"a", 1000})});
    const json answer = complete(
        client, {{"prompt", prompt}, {"n_predict", 1}, {"temperature", 0}, {"n_probs", LISTED_TOKENS}, {"logit_bias", bias}});
    std::map<int, double> found;
    for (const auto & token : answer.at("completion_probabilities").at(0).at("top_logprobs")) {
        if (!token.at("logprob").is_number()) {
            throw std::runtime_error("the model's output is not a number");
        }
        found[token.at("id").get<int>()] = std::exp(token.at("logprob").get<double>());
    }
    return found;
}

double kl_term(double known, double found) {
    known = std::max(known, LEAST_PROBABILITY);
    return known * std::log(known / std::max(found, LEAST_PROBABILITY));
}

// Over the known tokens, with all others as one.
double kl_divergence(const json & row, const std::map<int, double> & found) {
    double kl = 0, known_rest = 1, found_rest = 1, least_listed = 1;
    for (const auto & token : found) {
        least_listed = std::min(least_listed, token.second);
    }
    for (size_t place = 0; place < row.at("ids").size(); ++place) {
        const auto listed = found.find(row.at("ids").at(place).get<int>());
        const double known = row.at("probabilities").at(place).get<double>();
        const double here = listed == found.end() ? least_listed : listed->second;
        kl += kl_term(known, here);
        known_rest -= known;
        found_rest -= here;
    }
    return kl + kl_term(known_rest, found_rest);
}

bool ask(httplib::Client client, const json & known, const std::string & output) {
    const json & rows = known.at("rows");
    double mean_kl = 0;
    for (const auto & row : rows) {
        mean_kl += kl_divergence(row, next_token_probabilities(client, row.at("prompt"))) / rows.size();
    }
    mean_kl = std::max(mean_kl, 0.0);
    const double most_kl = known.at("most_kl").get<double>();
    std::printf("probabilities: a mean KL of %.2g from those on the PC, at %zu tokens; the limit is %.2g\n", mean_kl,
                rows.size(), most_kl);

    const json request = {{"prompt", rows.at(0).at("prompt")}, {"n_predict", TIMED_TOKENS}, {"temperature", 0}, {"ignore_eos", true}};
    const json timings = complete(client, request).at("timings");
    json figures = {{"mean_kl", mean_kl}, {"most_kl", most_kl}, {"tokens_per_second", timings.at("predicted_per_second")}};
    std::printf("speed: %.1f tokens a second", figures.at("tokens_per_second").get<double>());
    if (const double drafted = timings.value("draft_n", 0.0)) {
        figures["draft_acceptance"] = timings.value("draft_n_accepted", 0.0) / drafted;
        std::printf(", with %.0f%% of the drafted tokens accepted", 100 * figures.at("draft_acceptance").get<double>());
    }
    std::printf("\n");
    std::ofstream(output) << figures.dump();
    return mean_kl <= most_kl;
}

}  // namespace

int main(int argc, char ** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    try {
        if (words.size() == 4 && words[0] == "wait") {
            wait_for(client_of(words[1], std::stoi(words[2])), std::stoi(words[3]));
            return 0;
        }
        if (words.size() == 4 && words[0] == "ask") {
            return ask(client_of(words[1], 80), json::parse(std::ifstream(words[2])), words[3]) ? 0 : 1;
        }
        std::fprintf(stderr, "This program is for the scripts of a bundle. Run ./check there.\n");
    } catch (const std::exception & error) {
        std::fprintf(stderr, "error: %s\n", error.what());
    }
    return 2;
}
