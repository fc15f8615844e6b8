//! Links the command so that it starts quickly, and needs only the C library.
//!
//! Most of a small case's time would otherwise go to relocating the tables of Unicorn, Keystone and
//! Capstone, and to loading the C++ library.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

/// Shared libraries, each with the archive that can stand in for it.
const STAND_INS: [(&str, &str); 2] = [("libstdc++.so", "libstdc++.a"), ("libgcc_s.so", "libgcc_eh.a")];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    let is_glibc = setting("CARGO_CFG_TARGET_OS") == "linux" && setting("CARGO_CFG_TARGET_ENV") == "gnu";
    if !is_glibc || setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return Ok(());
    }
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // See src/own_pages.rs.
    println!("cargo::rustc-link-arg-bins=-Wl,-z,max-page-size=0x200000");
    if setting("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        // See src/near_code.rs.
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=mmap64");
    }
    // `-static-libstdc++` does nothing once a crate names the library, so a linker script takes its name.
    if let [Some(cxx), Some(unwinder)] = STAND_INS.map(|(_, archive)| find(archive)) {
        let folder = PathBuf::from(setting("OUT_DIR"));
        for ((shared, _), archive) in STAND_INS.into_iter().zip([cxx, unwinder]) {
            fs::write(folder.join(shared), format!("GROUP({archive:?} -lgcc)"))?;
        }
        println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    }
    Ok(())
}

/// Some systems package the archives apart.
fn find(archive: &str) -> Option<PathBuf> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let output = Command::new(linker).arg(format!("-print-file-name={archive}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}
