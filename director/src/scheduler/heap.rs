//! A binary heap whose memory follows its length.
//!
//! A job passes through three heaps of its queue. If each doubled and kept its room, 100,000 queues of ten jobs would
//! take several times what their jobs do.

use std::collections::BinaryHeap;

#[derive(Debug)]
pub struct Heap<T>(BinaryHeap<T>);

impl<T: Ord> Default for Heap<T> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

impl<T: Ord + Copy> Heap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn peek(&self) -> Option<&T> {
        self.0.peek()
    }

    pub fn push(&mut self, item: T) {
        if self.len() == self.0.capacity() {
            self.0.reserve_exact(self.len() / 4 + 1);
        }
        self.0.push(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = self.0.pop();
        self.shrink();
        item
    }

    /// The `count` greatest, in order. They stay in the heap.
    pub fn greatest(&mut self, count: usize) -> Vec<T> {
        let items: Vec<T> = std::iter::from_fn(|| self.0.pop()).take(count).collect();
        self.0.extend(&items);
        items
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
        self.shrink();
    }

    /// Removes items from the tail, which holds the least urgent ones, for as long as `take` wants them.
    pub fn cut_tail(&mut self, mut take: impl FnMut(&T) -> bool) {
        let mut items = std::mem::take(&mut self.0).into_vec();
        while items.pop_if(|item| take(item)).is_some() {}
        self.0 = items.into();
        self.shrink();
    }

    fn shrink(&mut self) {
        if 2 * self.len() < self.0.capacity() {
            self.0.shrink_to(self.len() + self.len() / 4);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_room_follows_its_length_both_ways() {
        let mut heap = Heap::default();
        for number in 0..1000 {
            heap.push(number);
            assert!(heap.0.capacity() <= heap.len() + heap.len() / 4);
        }
        assert_eq!(heap.greatest(3), [999, 998, 997]);
        heap.retain(|number| *number < 100);
        for number in (0..100).rev() {
            assert!(heap.0.capacity() <= 2 * heap.len());
            assert_eq!(heap.pop(), Some(number));
        }
        assert_eq!(heap.0.capacity(), 0);
    }
}
