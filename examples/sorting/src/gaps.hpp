#pragma once

// The gaps of the Shell sort's passes, largest first. The last must be 1.
constexpr int kGaps[] = {
    // EVOLVE-BLOCK-START
    512, 128, 32, 8, 2, 1,
    // EVOLVE-BLOCK-END
};
