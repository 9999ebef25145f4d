//! The simulation means something only while the inner layers have no way to reach the system.

use std::path::Path;

const FORBIDDEN: [&str; 12] = [
    "mio::",
    "libc::",
    "getrandom",
    "Instant::now",
    "SystemTime",
    ".elapsed()",
    "std::io",
    "std::fs",
    "std::thread",
    "std::process",
    "crate::sys",
    "crate::driver",
];

fn check(folder: &Path) -> usize {
    let count = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        FORBIDDEN.iter().for_each(|name| assert!(!text.contains(name), "{} names {name}", path.display()));
        1
    };
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { check(&path) } else { count(&path) }).sum()
}

#[test]
fn the_inner_layers_name_no_io_clock_or_randomness() {
    for layer in ["base", "wire", "engine"] {
        assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)) > 0);
    }
}
