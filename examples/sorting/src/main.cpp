// Checks the sort, and prints the result with its costs for each item.
#include <cstdio>
#include <utility>

#include "item.hpp"

namespace {
constexpr unsigned kSize = 2000, kRounds = 20;
double comparisons = 0, moves = 0;
}  // namespace

Item::Item(const Item& other) { *this = other; }
Item& Item::operator=(const Item& other) { return ++moves, key_ = other.key_, *this; }
bool Item::operator<(const Item& other) const { return ++comparisons, key_ < other.key_; }

int main() {
  unsigned random = 1;
  for (unsigned round = 0; round < kRounds; ++round) {
    std::vector<Item> items;
    items.reserve(kSize);
    for (unsigned i = 0; i < kSize; ++i) {
      items.emplace_back(i);
      random = random * 1664525 + 1013904223;
      std::swap(items[i].key_, items[(random >> 8) % (i + 1)].key_);
    }
    sort(items);
    for (unsigned i = 0; i < kSize; ++i) {
      if (items.at(i).key_ != i) return std::fputs("The items are not sorted.\n", stderr), 1;
    }
  }
  std::printf("{\"comparisons\": %f, \"moves\": %f}\n", comparisons / kSize / kRounds,
              moves / kSize / kRounds);
}
