// Stands in for Catch2's BENCHMARK and BENCHMARK_ADVANCED, to give each benchmark a long, warm run.
// It comes before Catch2's headers, so only the macros name their types.
#pragma once
#pragma GCC system_header

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <type_traits>

namespace oneknob {

struct Length {
    long long nanoseconds = 0;
    long long least_calls = 0;
};

// Each line of the file has a length and a name. A benchmark that it lacks gets no length.
inline Length length_of(const std::string& name) {
    const char* path = std::getenv("ONEKNOB_CATCH2_WANTED");
    std::ifstream file(path ? path : "");
    Length length;
    std::string listed;
    while (file >> length.nanoseconds >> length.least_calls && std::getline(file.ignore(), listed)) {
        if (listed == name) return length;
    }
    return Length();
}

inline std::string on_one_line(std::string text) {
    for (char& c : text) {
        if (c == '\t' || c == '\n' || c == '\r') c = ' ';
    }
    return text;
}

// Sections and generators come to one benchmark several times. Each time gets its own id.
inline std::string numbered(const std::string& name) {
    static std::map<std::string, int> met;
    const int number = ++met[name];
    return number == 1 ? name : name + " ##" + std::to_string(number);
}

template <class Chronometer, class Stopwatch, bool is_advanced>
class Benchmark {
  public:
    // `site` tells where it is written. In the list of all benchmarks, Catch2's report tells its sections.
    template <class Reporter>
    Benchmark(Reporter& reporter, const char* site, const std::string& name)
        : id_(numbered(on_one_line(reporter.getCurrentTestName() + "/" + name))) {
        if (!std::getenv("ONEKNOB_CATCH2_WANTED")) {
            reporter.benchmarkPreparing(std::string(site) + id_);
            reporter.benchmarkFailed("");
        }
    }

    explicit operator bool() const { return true; }

    template <class Function>
    Benchmark& operator=(Function function) {
        const Length length = length_of(id_);
        // Even one that is not wanted is called, since its test may go on to check what it did.
        const long long first = batch(function, 1);
        long long total = 0, calls = 0;
        if (length.nanoseconds > 0) {
            const Clock::time_point start = Clock::now();
            // An advanced benchmark's own setup is not measured, and may take most of the time.
            const auto has_time = [&] { return nanoseconds(Clock::now() - start) < 6 * length.nanoseconds; };
            const long long shortest = length.nanoseconds / 50;
            int size = 1;
            // One slow batch may be a busy host, so it takes two.
            while (first < second && size < 1 << 28 && has_time() &&
                   (batch(function, size) < shortest || batch(function, size) < shortest)) {
                size *= 2;
            }
            do {
                total += batch(function, size);
                calls += size;
            } while ((calls < length.least_calls && total <= calls * second) ||
                     (total < length.nanoseconds && has_time()));
        }
        if (const char* path = std::getenv("ONEKNOB_CATCH2_RESULTS")) {
            std::ofstream(path, std::ios::app)
                << id_ + "\t" + std::to_string(total) + "\t" + std::to_string(calls) + "\n";
        }
        return *this;
    }

  private:
    using Clock = std::chrono::steady_clock;
    static constexpr long long second = 1000000000;

    static long long nanoseconds(Clock::duration time) {
        return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
    }

    // Never inlined, so that the warm-up and the run share one loop, as they do in Catch2.
    template <class Function>
    __attribute__((noinline)) static long long batch(Function& function, int calls) {
        Stopwatch stopwatch;
        call(function, Chronometer(stopwatch, calls), std::integral_constant<bool, is_advanced>());
        return nanoseconds(stopwatch.elapsed());
    }

    template <class Function>
    static void call(Function& function, Chronometer meter, std::true_type) { function(meter); }

    template <class Function>
    static void call(Function& function, Chronometer meter, std::false_type) { meter.measure(function); }

    std::string id_;
};

}  // namespace oneknob

#define ONEKNOB_TEXT(line) #line
#define ONEKNOB_SITE(line) "oneknob site " __FILE__ ":" ONEKNOB_TEXT(line) " has "
#define ONEKNOB_START_BENCHMARK(is_advanced, name)                                                   \
    if (::oneknob::Benchmark<::Catch::Benchmark::Chronometer,                                        \
                             ::Catch::Benchmark::Detail::ChronometerModel<std::chrono::steady_clock>, \
                             is_advanced>                                                            \
            oneknob_benchmark{::Catch::getResultCapture(), ONEKNOB_SITE(__LINE__), name})            \
    oneknob_benchmark = [&]
#define ONEKNOB_PLAIN_BENCHMARK(name, index, ...) ONEKNOB_START_BENCHMARK(false, name)(int index)
#define ONEKNOB_BENCHMARK(...) ONEKNOB_PLAIN_BENCHMARK(__VA_ARGS__, , )
#define ONEKNOB_BENCHMARK_ADVANCED(name) ONEKNOB_START_BENCHMARK(true, name)
