//! Fuzz target for loading password files and editing them with `weirmq passwd`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::{PasswordFile, PasswordFileLock, PasswordHash, Passwords, find_name_violation};
use crate::testing::fuzz::{add_bom_and_whitespace, with_temp_file};

/// Hashes with a higher cost are not computed, because they would slow the fuzzer.
const MAX_COST: u64 = 32;
const NEW_HASH: &str = "$argon2id$v=19$m=64,t=1,p=1$AAAAAAAAAAA$AAAAAAAAAAAAAAAAAAAAAA";

/// The first line is a user to add and remove. The rest is the file.
pub fn passwords(input: &[u8]) {
    let Some((user, text)) = str::from_utf8(input)
        .ok()
        .and_then(|input| input.split_once('\n'))
    else {
        return;
    };
    let users = with_temp_file(text.as_bytes(), load_users);
    assert!(with_temp_file(&add_bom_and_whitespace(text), load_users) == users);
    let Some(mut users) = users else { return };
    for hash in users
        .values()
        .filter(|hash| hash.estimate_cost() <= MAX_COST)
    {
        // A hash must not match two different passwords.
        assert!(!hash.matches(user.as_bytes()) || !hash.matches(input));
    }
    if find_name_violation(user).is_some() {
        return;
    }
    with_temp_file(text.as_bytes(), |path| {
        for hash in [Some(NEW_HASH), None] {
            let mut file = PasswordFile::read(path).unwrap();
            file.set_hash(user, hash);
            PasswordFileLock::lock(path).unwrap().save(&file).unwrap();
            users.remove(user);
            users.extend(
                hash.map(|hash| (user.into(), Arc::new(PasswordHash::parse(hash).unwrap()))),
            );
            assert_eq!(file.users().count(), users.len());
            assert!(load_users(path).unwrap() == users);
        }
    });
}

fn load_users(path: &Path) -> Option<HashMap<Box<str>, Arc<PasswordHash>>> {
    let mut passwords = Passwords::default();
    passwords
        .read_file(path, &Default::default(), None)
        .ok()
        .map(|()| passwords.users)
}
