#include "gaps.hpp"
#include "item.hpp"

void sort(std::vector<Item>& items) {
  const int size = static_cast<int>(items.size());
  for (int gap : kGaps) {
    // EVOLVE-BLOCK-START
    for (int i = gap; i < size; ++i) {
      Item item = items.at(i);
      int j = i;
      for (; j >= gap && item < items.at(j - gap); j -= gap) items.at(j) = items.at(j - gap);
      items.at(j) = item;
    }
    // EVOLVE-BLOCK-END
  }
}
