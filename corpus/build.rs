//! Embeds the cases again when one is added or changed.

fn main() {
    println!("cargo::rerun-if-changed=cases");
}
