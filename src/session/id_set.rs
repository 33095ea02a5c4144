//! A set of packet identifiers that is small when they are few or close together.

use crate::mqtt::codec::PacketId;

/// The non-zero words of a bitmap, sorted by their index.
#[derive(Debug, Default, Clone)]
pub struct IdSet(Vec<(u16, u64)>);

impl IdSet {
    pub fn contains(&self, id: PacketId) -> bool {
        let (word, bit) = self.locate(id);
        word.is_ok_and(|position| self.0[position].1 & bit != 0)
    }

    pub fn insert(&mut self, id: PacketId) {
        match self.locate(id) {
            (Ok(position), bit) => self.0[position].1 |= bit,
            (Err(position), bit) => self.0.insert(position, (id.get() / 64, bit)),
        }
    }

    /// Returns whether `id` was in the set.
    pub fn remove(&mut self, id: PacketId) -> bool {
        let (Ok(position), bit) = self.locate(id) else {
            return false;
        };
        let word = &mut self.0[position].1;
        let was_present = *word & bit != 0;
        *word &= !bit;
        if *word == 0 {
            self.0.remove(position);
        }
        was_present
    }

    pub fn len(&self) -> usize {
        self.0
            .iter()
            .map(|(_, word)| word.count_ones() as usize)
            .sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = PacketId> {
        self.0.iter().flat_map(|&(index, word)| {
            let bits = (word.trailing_zeros() as u16..64).filter(move |bit| word >> bit & 1 == 1);
            bits.filter_map(move |bit| PacketId::new(index * 64 + bit))
        })
    }

    pub fn memory(&self) -> usize {
        self.0.capacity() * size_of::<(u16, u64)>()
    }

    fn locate(&self, id: PacketId) -> (Result<usize, usize>, u64) {
        let word = self
            .0
            .binary_search_by_key(&(id.get() / 64), |&(index, _)| index);
        (word, 1 << (id.get() % 64))
    }
}

impl FromIterator<PacketId> for IdSet {
    fn from_iter<I: IntoIterator<Item = PacketId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::topic::testing::seeded_config;

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn it_behaves_as_a_set(steps in prop::collection::vec((1..200u16, any::<bool>()), 0..400)) {
            let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
            for (id, insert) in steps {
                let id = PacketId::new(id).unwrap();
                prop_assert_eq!(set.contains(id), model.contains(&id));
                if insert {
                    set.insert(id);
                    model.insert(id);
                } else {
                    prop_assert_eq!(set.remove(id), model.remove(&id));
                }
            }
            prop_assert!(set.iter().eq(model));
        }
    }
}
