#include "base/list.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <list>
#include <random>

namespace sennit {
namespace {

struct Other;
struct Item : ListNode<>, ListNode<Other> {
  int key = 0;
};

bool by_key(const Item& left, const Item& right) { return left.key < right.key; }

// Walks both ways, which must agree.
template <class Tag>
std::list<Item*> members(const List<Item, Tag>& list) {
  std::list<Item*> forwards;
  std::list<Item*> backwards;
  for (Item* item = list.first(); item != nullptr; item = list.after(*item)) forwards.push_back(item);
  for (Item* item = list.last(); item != nullptr; item = list.before(*item)) backwards.push_front(item);
  EXPECT_EQ(forwards, backwards);
  EXPECT_EQ(list.empty(), forwards.empty());
  return forwards;
}

TEST(List, BehavesLikeTheStandardList) {
  std::mt19937 random(1);
  std::array<Item, 8> items;
  List<Item> list;
  std::list<Item*> model;
  for (int step = 0; step < 2000; ++step) {
    Item& item = items.at(random() % items.size());
    List<Item>::remove(item);
    model.remove(&item);
    unsigned choice = random() % 4;
    if (choice == 0) {
      list.push_back(item);
      model.push_back(&item);
    } else if (choice == 1) {
      list.push_front(item);
      model.push_front(&item);
    } else if (choice == 2) {
      ASSERT_EQ(list.pop_front(), model.empty() ? nullptr : model.front());
      if (!model.empty()) model.pop_front();
    }
    ASSERT_EQ(members(list), model) << "step " << step;
  }
}

TEST(List, SortedInsertionKeepsEqualItemsInOrderOfArrival) {
  std::mt19937 random(2);
  std::array<Item, 50> items;
  List<Item> list;
  std::list<Item*> model;
  for (Item& item : items) {
    item.key = static_cast<int>(random() % 5);
    list.insert_sorted(item, by_key);
    model.push_back(&item);
  }
  model.sort([](const Item* left, const Item* right) { return by_key(*left, *right); });
  EXPECT_EQ(members(list), model);
}

TEST(List, AnItemLeavesAllItsListsWhenDestroyed) {
  List<Item> first;
  List<Item, Other> second;
  Item lasting;
  first.push_back(lasting);
  auto brief = std::make_unique<Item>();
  first.push_back(*brief);
  second.push_back(*brief);
  EXPECT_EQ(members(second), std::list{brief.get()});
  brief.reset();
  EXPECT_EQ(members(first), std::list{&lasting});
  EXPECT_TRUE(second.empty());
}

}  // namespace
}  // namespace sennit
