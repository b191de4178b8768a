#pragma once

namespace sennit {

// The analyzer cannot follow a node that unlinks itself through its neighbours.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDelete,clang-analyzer-core.NullDereference)

// A base class that makes an object a member of at most one List<T, Tag>. It leaves the list when destroyed.
template <class Tag = void>
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { unlink(); }

  bool linked() const { return next_ != this; }
  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <class, class>
  friend class List;
  ListNode* previous_ = this;
  ListNode* next_ = this;
};

// A doubly linked list that neither owns nor allocates, for the data path.
template <class T, class Tag = void>
class List {
  using Node = ListNode<Tag>;

 public:
  bool empty() const { return !head_.linked(); }

  // These four give null past either end.
  T* first() const { return item(head_.next_); }
  T* last() const { return item(head_.previous_); }
  T* after(const T& member) const { return item(static_cast<const Node&>(member).next_); }
  T* before(const T& member) const { return item(static_cast<const Node&>(member).previous_); }

  void push_back(T& added) { insert(*head_.previous_, added); }
  void push_front(T& added) { insert(head_, added); }
  static void remove(T& member) { static_cast<Node&>(member).unlink(); }

  T* pop_front() {
    T* front = first();
    if (front != nullptr) remove(*front);
    return front;
  }

  // Keeps the list sorted, and equal items in order of arrival. Searches from the back.
  template <class Less>
  void insert_sorted(T& added, Less less) {
    Node* place = head_.previous_;
    while (place != &head_ && less(added, *item(place))) place = place->previous_;
    insert(*place, added);
  }

 private:
  T* item(Node* node) const { return node == &head_ ? nullptr : static_cast<T*>(node); }

  static void insert(Node& previous, Node& added) {
    added.previous_ = &previous;
    added.next_ = previous.next_;
    previous.next_->previous_ = &added;
    previous.next_ = &added;
  }

  Node head_;
};

// NOLINTEND(clang-analyzer-cplusplus.NewDelete,clang-analyzer-core.NullDereference)

}  // namespace sennit
