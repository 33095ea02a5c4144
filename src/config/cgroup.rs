//! The memory limits of a process's cgroup v2 hierarchy.
//!
//! Above `memory.max` the kernel kills the process, and above `memory.high` it throttles it. Both
//! also apply to every descendant cgroup, so the effective limit is the lowest of all ancestors.

use std::fs;
use std::path::{Component, Path, PathBuf};

const LIMIT_FILES: [&str; 2] = ["memory.high", "memory.max"];

/// Returns the lowest limit in bytes of a process's cgroup and its visible ancestors, or `None` if
/// none has a limit. `process_directory` is the process's directory in `/proc`.
pub(super) fn read_memory_limit(process_directory: &Path) -> Option<u64> {
    // An unrelated mount point may not be UTF-8.
    let read_text = |name| {
        let bytes = fs::read(process_directory.join(name)).ok()?;
        Some(String::from_utf8_lossy_owned(bytes))
    };
    let (cgroups, mounts) = (read_text("cgroup")?, read_text("mountinfo")?);
    let cgroup = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::"))?);
    (mounts.lines().filter_map(Mount::parse))
        .filter_map(|mount| mount.read_lowest_limit(cgroup))
        .min()
}

/// A mount of the cgroup v2 file system.
struct Mount {
    /// The cgroup that is visible at `mount_point`.
    root: PathBuf,
    mount_point: PathBuf,
}

impl Mount {
    /// Parses a line of `mountinfo`. Returns `None` for another type of file system.
    fn parse(line: &str) -> Option<Self> {
        let (fields, _) = line.split_once(" - cgroup2 ")?;
        let mut paths = fields.split(' ').skip(3).map(unescape_path);
        Some(Self {
            root: paths.next()?,
            mount_point: paths.next()?,
        })
    }

    fn read_lowest_limit(&self, cgroup: &Path) -> Option<u64> {
        let relative_path = cgroup.strip_prefix(&self.root).ok()?;
        // The path of a cgroup outside the process's cgroup namespace starts with `..`.
        if relative_path.starts_with(Component::ParentDir) {
            return None;
        }
        (relative_path.ancestors())
            .flat_map(|ancestor| LIMIT_FILES.map(|name| self.mount_point.join(ancestor).join(name)))
            // A file without a limit contains `max`.
            .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok())
            .min()
    }
}

/// Decodes the four octal escape sequences of `mountinfo`.
fn unescape_path(field: &str) -> PathBuf {
    (field.replace(r"\040", " ").replace(r"\011", "\t"))
        .replace(r"\012", "\n")
        .replace(r"\134", "\\")
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the limit of a process in `cgroup`, with `mount_root` mounted on a directory that
    /// contains `files`.
    fn read_limit(cgroup: &str, mount_root: &str, files: &[(&str, &str)]) -> Option<u64> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        for (name, value) in files {
            let file = path.join("mount point").join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{value}\n")).unwrap();
        }
        let mounts = format!(
            "20 1 8:1 / {0} rw - ext4 /dev/sda1 rw\n\
             30 20 0:26 {mount_root} {0}/mount\\040point rw shared:4 - cgroup2 cgroup2 rw\n",
            path.display()
        );
        fs::write(path.join("mountinfo"), mounts).unwrap();
        fs::write(path.join("cgroup"), format!("1:cpu:/other\n0::{cgroup}\n")).unwrap();
        read_memory_limit(path)
    }

    #[test]
    fn the_lowest_memory_high_or_memory_max_of_any_ancestor_applies() {
        let names = ["", "a/", "a/b/"]
            .map(|cgroup| ["high", "max"].map(|kind| format!("{cgroup}memory.{kind}")));
        let names = names.as_flattened();
        for lowest in names {
            for other_value in ["max", "8192"] {
                let files: Vec<_> = (names.iter())
                    .map(|name| (&**name, if name == lowest { "4096" } else { other_value }))
                    .collect();
                assert_eq!(read_limit("/a/b", "/", &files), Some(4096), "{lowest}");
            }
        }
    }

    #[test]
    fn a_cgroup_path_is_relative_to_the_root_of_the_mount() {
        let files = [("b/memory.high", "8192"), ("a/b/memory.high", "4096")];
        assert_eq!(read_limit("/a/b", "/a", &files), Some(8192));
    }

    #[test]
    fn the_limits_of_other_cgroups_do_not_apply() {
        let files = [
            ("../memory.high", "4096"),
            ("a/memory.high", "max"),
            ("a/child/memory.high", "4096"),
            ("sibling/memory.high", "4096"),
        ];
        assert_eq!(read_limit("/a", "/", &files), None);
        let files = [("memory.high", "4096")];
        assert_eq!(read_limit("/../a", "/", &files), None);
        assert_eq!(read_limit("/a", "/b", &files), None);
    }

    #[test]
    fn missing_or_malformed_files_set_no_limit() {
        assert_eq!(read_limit("/a", "/", &[("a/memory.high", "-1")]), None);
        assert_eq!(read_memory_limit(tempfile::tempdir().unwrap().path()), None);
    }
}
