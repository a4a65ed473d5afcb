#pragma once

#include <vector>

// A key that can only be compared and moved, both of which are counted.
class Item {
 public:
  explicit Item(unsigned key) : key_(key) {}
  Item(const Item& other);
  Item& operator=(const Item& other);
  bool operator<(const Item& other) const;

 private:
  friend int main();
  unsigned key_;
};

void sort(std::vector<Item>& items);
