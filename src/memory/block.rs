//! A reference-counted buffer slice whose allocation is charged to a [`Budget`].

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::BytesMut;

use super::{Budget, Charge};

/// An immutable, cheaply cloned slice of a buffer of less than 4 GiB.
#[derive(Clone)]
pub struct Block {
    buffer: Arc<Buffer>,
    start: u32,
    end: u32,
}

struct Buffer {
    bytes: BytesMut,
    charge: Charge,
}

impl Block {
    /// The bytes that a block costs in addition to its buffer: the shared header and allocator
    /// rounding.
    pub const OVERHEAD: usize = 96;

    pub fn new(bytes: BytesMut, budget: &Budget) -> Self {
        let end = u32::try_from(bytes.len()).expect("packets are at most 256 MiB");
        let charge = budget.charge(bytes.capacity() + Self::OVERHEAD);
        Self {
            buffer: Arc::new(Buffer { bytes, charge }),
            start: 0,
            end,
        }
    }

    pub fn copy_of(bytes: &[u8], budget: &Budget) -> Self {
        Self::new(BytesMut::from(bytes), budget)
    }

    pub fn budget(&self) -> &Budget {
        self.buffer.charge.budget()
    }

    /// Returns `range` as a block that shares, and so retains, the whole buffer.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        Self {
            buffer: self.buffer.clone(),
            start: self.start + range.start as u32,
            end: self.start + range.end as u32,
        }
    }

    /// Discards the first `len` bytes.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.len());
        self.start += len as u32;
    }

    /// Removes the first `len` bytes and returns them.
    pub fn split_to(&mut self, len: usize) -> Self {
        let head = self.slice(0..len);
        self.start = head.end;
        head
    }

    /// Returns `range` for long-term storage. It shares the buffer if it covers at least half of
    /// the capacity, and is a copy otherwise.
    pub fn extract(&self, range: Range<usize>) -> Self {
        if range.len() * 2 >= self.buffer.bytes.capacity() {
            self.slice(range)
        } else {
            Self::copy_of(&self[range], self.budget())
        }
    }

    /// Returns the underlying buffer, unless another block shares it.
    pub fn reclaim(self) -> Result<BytesMut, Self> {
        match Arc::try_unwrap(self.buffer) {
            Ok(buffer) => Ok(buffer.bytes),
            Err(buffer) => Err(Self { buffer, ..self }),
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer.bytes[self.start as usize..self.end as usize]
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_extract_does_not_pin_the_buffer() {
        let budget = Budget::new(usize::MAX);
        let block = Block::copy_of(&[7; 4096], &budget);
        let small = block.extract(10..30);
        assert!(block.reclaim().is_ok());
        assert_eq!(*small, [7; 20]);
        assert_eq!(budget.used(), 20 + Block::OVERHEAD);
    }

    #[test]
    fn a_large_extract_shares_the_buffer_and_its_charge() {
        let budget = Budget::new(usize::MAX);
        let block = Block::copy_of(&[7; 4096], &budget);
        let large = block.extract(0..3000);
        assert!(block.reclaim().is_err());
        assert_eq!(budget.used(), 4096 + Block::OVERHEAD);
        drop(large);
        assert_eq!(budget.used(), 0);
    }
}
