// Memory that notes which of its 64-byte lines the CPU loads from, and how often. On x86-64 only.
// A watched page cannot be read, so each load faults. It is then let through, and the processor traps again after it.
#pragma once

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

namespace watched {

constexpr size_t kLine = 64, kPage = 4096;

struct Region {
    uint8_t* start;
    size_t bytes;
    std::vector<uint32_t> loads; // For each line.
};

inline std::vector<Region> regions;
inline void* open_page = nullptr;

#ifdef __x86_64__
constexpr greg_t kTrapFlag = 0x100;

inline void on_fault(int, siginfo_t* info, void* context) {
    auto* address = static_cast<uint8_t*>(info->si_addr);
    for (Region& region : regions)
        if (const auto offset = size_t(address - region.start); offset < region.bytes && !open_page) {
            ++region.loads[offset / kLine];
            mprotect(open_page = address - offset % kPage, kPage, PROT_READ | PROT_WRITE);
            static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL] |= kTrapFlag;
            return;
        }
    std::abort();
}

inline void on_trap(int, siginfo_t*, void* context) {
    mprotect(open_page, kPage, PROT_NONE);
    open_page = nullptr;
    static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
}

inline struct sigaction before_fault, before_trap;

inline void watch(uint8_t* start, size_t bytes) {
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    if (regions.empty()) {
        action.sa_sigaction = on_fault;
        sigaction(SIGSEGV, &action, &before_fault);
        action.sa_sigaction = on_trap;
        sigaction(SIGTRAP, &action, &before_trap);
    }
    regions.push_back({start, bytes, std::vector<uint32_t>((bytes + kLine - 1) / kLine)});
    mprotect(start, bytes, PROT_NONE);
}

// Ends the watch. Gives the lines that were read, and the loads from them.
inline void finish(uint64_t counts[2]) {
    counts[0] = counts[1] = 0;
    for (const Region& region : regions) {
        mprotect(region.start, region.bytes, PROT_READ | PROT_WRITE);
        for (uint32_t loads : region.loads)
            counts[0] += loads > 0, counts[1] += loads;
    }
    if (!regions.empty()) {
        sigaction(SIGSEGV, &before_fault, nullptr);
        sigaction(SIGTRAP, &before_trap, nullptr);
    }
    regions.clear();
}
#else
inline void watch(uint8_t*, size_t) { std::abort(); }
inline void finish(uint64_t*) { std::abort(); }
#endif

} // namespace watched
