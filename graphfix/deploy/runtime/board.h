// Compares the board's NPU with the one that the model was compiled for. Arm's firmware checks only the release.
#pragma once

#include "definition.h"
#include "failure.h"

#include <cstring>
#include <utility>
#include <vector>

namespace graphfix {

// The start of what Arm's GetFirmwareAndHardwareCapabilities returns, from stack 23.02 to 25.03.
struct Capabilities {
    int32_t version, bytes;
    int32_t first_major, first_minor, last_major, last_minor;
    int32_t sram_bytes, engines, output_groups, input_groups;
    int32_t others[16];
    int32_t ple_lanes;
};
constexpr int kFirstCapabilities = 5, kLastCapabilities = 7;

inline void check_board(const gf_definition& definition, const std::vector<char>& capabilities) {
    const Board& built = definition.board;
    Capabilities board{};
    if (capabilities.size() >= sizeof board)
        std::memcpy(&board, capabilities.data(), sizeof board);
    if (!built.tops || board.version < kFirstCapabilities || board.version > kLastCapabilities)
        return;
    const std::pair stream(built.stream_major, built.stream_minor);
    if (stream.first && (stream < std::pair(board.first_major, board.first_minor) ||
                         stream > std::pair(board.last_major, board.last_minor)))
        fail(GF_ERROR_UNSUPPORTED,
             "the release differs: the model was compiled by driver stack %s, to command stream %d.%d, and this "
             "board's firmware takes %d.%d to %d.%d; compile it with the board's release",
             definition.driver, stream.first, stream.second, board.first_major, board.first_minor, board.last_major,
             board.last_minor);
    // Each TOPS is 64 pairs of an input group and an output group.
    const int tops = board.engines * board.input_groups * board.engines * board.output_groups / 64;
    const int ple_ratio = tops ? board.engines * board.ple_lanes / tops : 0;
    if (tops != built.tops || ple_ratio != built.ple_ratio || board.sram_bytes < built.sram_bytes)
        fail(GF_ERROR_UNSUPPORTED,
             "the variant differs: the model is for %d TOPS, PLE ratio %d and %d KiB of SRAM; build it for this board, "
             "with --tops %d --ple-ratio %d --sram %d",
             built.tops, built.ple_ratio, built.sram_bytes / 1024, tops, ple_ratio, board.sram_bytes / 1024);
}

} // namespace graphfix
