//! The files: who may read them, and what happens when they are not right.

use std::fs;

use leveret::{Broker, Error, StorageError};

use crate::support::{Site, drain, durable, send_all};

const FIRST_SEGMENT: &str = "0000000001.segment";

fn filled() -> Site {
    let site = Site::new();
    send_all(&site.jobs(), (0..20).map(body));
    site
}

fn body(n: usize) -> String {
    format!("message {n:<300}")
}

/// Why the folder is refused, which must leave it as it was.
fn refusal(site: &Site) -> StorageError {
    let before = site.files();
    let Err(Error::Storage(error)) = site.try_start() else { panic!("it should be refused") };
    assert!(site.files() == before, "refused with \"{error}\", yet changed");
    error
}

#[test]
fn a_newer_format_is_refused() {
    let site = filled();
    fs::write(site.path().join("format"), "leveret storage format 3\n").unwrap();
    assert!(matches!(refusal(&site), StorageError::NewerFormat { found: 3, supported: 2, .. }));
}

#[test]
fn a_format_file_that_an_editor_has_saved_is_still_read() {
    let site = filled();
    fs::write(site.path().join("format"), "\u{feff}leveret storage format 2\r\n").unwrap();
    assert_eq!(site.jobs::<String>().stats().ready, 20);
}

#[test]
fn a_missing_emptied_cut_or_foreign_file_is_refused() {
    let site = filled();
    // The reserve holds nothing, and either copy of the manifest will do.
    let is_needed = |name: &std::ffi::OsStr| name == "format" || name.to_string_lossy().ends_with(".segment");
    for (name, bytes) in site.files().into_iter().filter(|(name, _)| is_needed(name)) {
        let half = &bytes[..bytes.len() / 2];
        for contents in [None, Some(&[][..]), Some(&bytes[..9]), Some(half), Some(&[b'x'; 50_000])] {
            let copy = site.copy();
            let file = copy.path().join(&name);
            contents.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            let error = refusal(&copy);
            assert!(matches!(error, StorageError::Damaged { .. }), "{error}");
        }
    }
}

/// Flips one bit at a time in copies of `site`, and returns the fewest messages that any opened with.
fn fewest_after_damage(site: &Site) -> Option<usize> {
    let whole = fs::read(site.path().join(FIRST_SEGMENT)).unwrap();
    let used: Vec<_> = (0..whole.len()).filter(|at| whole[*at] != 0).collect();
    let (mut luck, mut refused, mut fewest) = (fastrand::Rng::with_seed(1), 0, None);
    for _ in 0..50 {
        let (copy, mut bytes) = (site.copy(), whole.clone());
        let at = used[luck.usize(..used.len())];
        bytes[at] ^= 1 << luck.u8(..8);
        fs::write(copy.path().join(FIRST_SEGMENT), &bytes).unwrap();
        if let Ok(broker) = copy.copy().try_start() {
            let bodies = drain(&durable::<String>(&broker, "jobs"));
            assert!(bodies == Vec::from_iter((0..bodies.len()).map(body)), "byte {at}");
            fewest = Some(bodies.len().min(fewest.unwrap_or(usize::MAX)));
        } else {
            assert!(matches!(refusal(&copy), StorageError::Damaged { .. }), "byte {at}");
            refused += 1;
        }
    }
    assert!(refused > 0);
    fewest
}

#[test]
fn a_changed_bit_is_refused() {
    assert_eq!(fewest_after_damage(&filled()), None);
}

/// Damage to the last commit cannot be told from that commit being cut short by the crash.
#[test]
fn after_a_crash_a_changed_bit_is_refused_or_costs_the_last_commit_at_most() {
    let site = Site::new();
    let jobs = site.jobs();
    send_all(&jobs, (0..20).map(body));
    assert!(fewest_after_damage(&site.copy()).is_none_or(|fewest| fewest >= 19));
}

#[test]
fn a_path_that_cannot_be_a_folder_is_named_in_the_error() {
    let site = Site::new();
    let file = site.path().join("a file");
    fs::write(&file, "precious").unwrap();
    let error = Broker::builder().storage(&file).build().unwrap_err();
    assert!(matches!(&error, Error::Storage(StorageError::Io { folder, .. }) if *folder == file), "{error}");
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[cfg(unix)]
#[test]
fn the_folder_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new();
    let folder = site.path().join("made/by/leveret");
    Broker::builder().storage(&folder).build().unwrap();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&folder), 0o700);
    assert_eq!(
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| mode(&file.unwrap().path()))),
        [0o600; 3]
    );
}
