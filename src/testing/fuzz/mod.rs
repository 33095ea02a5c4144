//! The fuzz targets: one function for each group of parsers.
//!
//! Each accepts arbitrary bytes, and panics only if a property fails. The unit tests also run them
//! on the seed corpus.

mod acl;
mod files;
mod packets;
mod topics;
mod websocket;

pub use crate::auth::passwords::fuzz::passwords;
pub use crate::storage::offline::fuzz::store;
pub use acl::acl;
pub(crate) use files::{add_bom_and_whitespace, with_temp_file};
pub use packets::packets;
pub use topics::topics;

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_sample_satisfies_the_properties() {
        let targets = [
            ("acl", acl as fn(&[u8])),
            ("packets", packets),
            ("passwords", passwords),
            ("store", store),
            ("topics", topics),
        ];
        for (name, target) in targets {
            for sample in fs::read_dir(Path::new("tests/fuzz/samples").join(name)).unwrap() {
                target(&fs::read(sample.unwrap().path()).unwrap());
            }
        }
    }
}
