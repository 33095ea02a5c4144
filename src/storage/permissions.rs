//! Suggests shell commands that fix a permission error on the data directory.
//!
//! The commands change the owner of the data directory only, never that of an ancestor.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{getegid, geteuid};

use super::format::FILE_NAME;

/// Describes the owner of `path` (the store file or the data directory) and how to get access.
pub fn suggest_fix(path: &Path) -> Option<String> {
    let directory = path.parent().filter(|_| path.ends_with(FILE_NAME));
    let (nearest, metadata) = path
        .ancestors()
        .find_map(|path| Some((path, path.metadata().ok()?)))?;
    let user = (geteuid().as_raw(), getegid().as_raw());
    let owner = (metadata.uid(), metadata.gid());
    let is_searchable = metadata.mode() & 0o001 != 0;
    Some(format_advice(
        directory.unwrap_or(path),
        (nearest, is_searchable),
        owner,
        user,
    ))
}

/// `nearest` is the file, the directory, or its first existing ancestor, and `owner` is its uid and
/// gid. `is_searchable` says whether it has the execute permission for other users.
fn format_advice(
    directory: &Path,
    (nearest, is_searchable): (&Path, bool),
    owner: (u32, u32),
    user: (u32, u32),
) -> String {
    const ON_HOST: &str = "(for a Docker bind mount, with the host's path)";
    let (is_owned_by_user, is_owned_by_root) = (owner.0 == user.0, owner.0 == 0);
    let [owner, user] = [owner, user].map(|(uid, gid)| format!("{uid}:{gid}"));
    let argument = quote_path(directory);
    let mut fix = if !nearest.starts_with(directory) {
        let chmod_command = (!is_searchable && !is_owned_by_user)
            .then(|| format!(" && chmod o+x {}", quote_path(nearest)));
        let chmod_command = chmod_command.unwrap_or_default();
        format!(
            "as root, run `mkdir -p {argument} && chown {user} {argument}{chmod_command}` {ON_HOST}"
        )
    } else if is_owned_by_user {
        format!("run `chown -R {user} {argument} && chmod -R u+rwX {argument}`")
    } else {
        format!("as root, run `chown -R {user} {argument}` {ON_HOST}")
    };
    if !is_owned_by_user && !is_owned_by_root {
        fix += &format!(", or run weirmq as the owner (in Docker, `--user {owner}`)");
    }
    let nearest = nearest.display();
    format!("weirmq runs as uid:gid {user}, and {nearest} belongs to {owner}; {fix}")
}

/// Quotes `path` as one shell argument.
fn quote_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    match text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_advice(directory: &str, nearest: &str, owner: u32) -> String {
        format_advice(
            directory.as_ref(),
            (nearest.as_ref(), true),
            (owner, 7),
            (65532, 100),
        )
    }

    #[test]
    fn a_directory_of_another_user_suggests_chown_or_running_as_the_owner() {
        for nearest in ["/data", "/data/store.redb"] {
            let advice = build_advice("/data", nearest, 1000);
            assert!(advice.contains("`chown -R 65532:100 /data`"), "{advice}");
            assert!(advice.contains("`--user 1000:7`"), "{advice}");
        }
    }

    #[test]
    fn chown_is_never_suggested_for_an_ancestor() {
        let advice = build_advice("/var/lib/Al's mq", "/var/lib", 0);
        let argument = r"'/var/lib/Al'\''s mq'";
        let command = format!("`mkdir -p {argument} && chown 65532:100 {argument}`");
        assert!(advice.contains(&command), "{advice}");
        assert!(
            !advice.contains("--user"),
            "suggests running as root: {advice}"
        );
    }

    #[test]
    fn an_unsearchable_ancestor_suggests_chmod() {
        let advice = format_advice(
            "/mnt/data".as_ref(),
            ("/mnt".as_ref(), false),
            (0, 0),
            (9, 9),
        );
        assert!(advice.contains("/mnt/data && chmod o+x /mnt`"), "{advice}");
    }

    #[test]
    fn a_directory_of_this_user_suggests_chmod() {
        assert!(build_advice("/data", "/data", 65532).contains("chmod -R u+rwX /data"));
    }
}
