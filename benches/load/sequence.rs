//! Message sequence numbers, and the check that each message arrives once and in order.
//!
//! Each publisher numbers its messages from zero and has a [`SequenceTracker`] with one slot per
//! subscriber.

use crate::error::LoadError;

/// A message's publisher index and sequence number, stored at the start of its payload.
#[derive(Clone, Copy)]
pub struct SequenceTag {
    pub publisher: usize,
    pub number: u64,
}

impl SequenceTag {
    pub const LEN: usize = 8;

    /// Leaves room for 16 million publishers, and for hours of messages from each.
    const NUMBER_BITS: u32 = 40;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        ((self.publisher as u64) << Self::NUMBER_BITS | self.number).to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let bits = u64::from_le_bytes(bytes);
        Self {
            publisher: (bits >> Self::NUMBER_BITS) as usize,
            number: bits & ((1 << Self::NUMBER_BITS) - 1),
        }
    }
}

/// Which of one publisher's messages have arrived.
pub struct SequenceTracker {
    /// The next expected sequence number for each slot.
    next_numbers: Vec<u64>,
    sent: u64,
    /// The cached minimum of `next_numbers`, and the first index that may still have that value.
    min_next_number: u64,
    min_index: usize,
    /// Present for a shared subscription, where each message goes to only one slot.
    shared: Option<ReceivedSet>,
}

impl SequenceTracker {
    /// For subscribers that each get every message.
    pub fn new(slot_count: usize) -> Self {
        Self {
            next_numbers: vec![0; slot_count],
            sent: 0,
            min_next_number: 0,
            min_index: 0,
            shared: None,
        }
    }

    /// For the members of a shared subscription.
    pub fn new_shared(slot_count: usize) -> Self {
        Self {
            shared: Some(ReceivedSet::default()),
            ..Self::new(slot_count)
        }
    }

    /// Sets the number of messages that have been sent.
    pub fn set_sent_count(&mut self, sent: u64) {
        self.sent = sent;
        if let Some(received_set) = &mut self.shared {
            received_set.set_sent_count(sent);
        }
    }

    /// Records a message whose payload is too short for a [`SequenceTag`].
    #[inline]
    pub fn record_untagged(&mut self, slot: usize) -> Result<(), LoadError> {
        match self
            .shared
            .as_ref()
            .map_or(self.next_numbers[slot], ReceivedSet::count)
        {
            next if next < self.sent => self.record(slot, next),
            _ => Err(LoadError::TooManyMessages),
        }
    }

    #[inline]
    pub fn record(&mut self, slot: usize, number: u64) -> Result<(), LoadError> {
        let expected = std::mem::replace(&mut self.next_numbers[slot], number + 1);
        match &mut self.shared {
            None if number == expected => Ok(()),
            None if number < expected => Err(LoadError::Duplicate(number)),
            None => Err(LoadError::Skipped {
                expected,
                actual: number,
            }),
            Some(received_set) => {
                received_set.insert(number)?;
                if number < expected {
                    return Err(LoadError::Reordered(number));
                }
                Ok(())
            }
        }
    }

    /// The number of messages that have reached all of their recipients.
    pub fn count_completed(&mut self) -> u64 {
        if let Some(received_set) = &self.shared {
            return received_set.count;
        }
        // This is called after each subscriber's read, so it must not scan every slot each time.
        let unchecked = &self.next_numbers[self.min_index..];
        match unchecked
            .iter()
            .position(|&next| next == self.min_next_number)
        {
            Some(offset) => self.min_index += offset,
            None => {
                (self.min_next_number, self.min_index) =
                    (self.next_numbers.iter().copied().min().unwrap_or(0), 0)
            }
        }
        self.min_next_number
    }

    /// The total deliveries over all slots.
    pub fn count_deliveries(&self) -> u64 {
        match &self.shared {
            None => self.next_numbers.iter().sum(),
            Some(received_set) => received_set.count,
        }
    }
}

/// A bit set of received sequence numbers, for messages that may arrive in any order.
#[derive(Default)]
pub struct ReceivedSet {
    bits: Vec<u64>,
    count: u64,
}

impl ReceivedSet {
    /// Grows the set to hold the first `sent` messages.
    pub fn set_sent_count(&mut self, sent: u64) {
        self.bits.resize(sent.div_ceil(64) as usize, 0);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn insert(&mut self, number: u64) -> Result<(), LoadError> {
        let Some(word) = self.bits.get_mut((number / 64) as usize) else {
            return Err(LoadError::Corrupted);
        };
        let bit = 1 << (number % 64);
        if *word & bit != 0 {
            return Err(LoadError::Duplicate(number));
        }
        *word |= bit;
        self.count += 1;
        Ok(())
    }
}
