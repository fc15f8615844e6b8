//! Writes commands for a user to paste into a shell.

use std::ffi::{OsStr, OsString};

/// `jitrig` and `words`, on one line of printable text.
fn command(words: &[OsString]) -> String {
    let quoted = words.iter().map(|word| quote(word));
    format!("jitrig {}", Vec::from_iter(quoted).join(" "))
}

/// Likewise, with `files` after the subcommand, or last where one could pass for a flag.
pub(crate) fn command_on(files: &[OsString], mut words: Vec<OsString>) -> String {
    if files.iter().any(|file| file.as_encoded_bytes().starts_with(b"-")) {
        words.push("--".into());
        words.extend_from_slice(files);
    } else {
        words.splice(1..1, files.iter().cloned());
    }
    command(&words)
}

/// `--name value`, joined by `=` where the value could pass for a flag.
pub(crate) fn option(name: &str, value: &OsStr) -> Vec<OsString> {
    let mut flag = OsString::from(format!("--{name}"));
    if !value.as_encoded_bytes().starts_with(b"-") {
        return vec![flag, value.to_owned()];
    }
    flag.extend(["=".as_ref(), value]);
    vec![flag]
}

fn quote(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
    match word.to_str() {
        Some(text) if text.chars().all(is_plain) && !text.is_empty() => text.to_owned(),
        Some(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        // Plain quotes would keep the control characters, for a terminal to obey.
        _ => {
            let spell = |&byte: &u8| match char::from(byte) {
                c if is_plain(c) => c.to_string(),
                _ => format!("\\{byte:03o}"),
            };
            let bytes = word.as_encoded_bytes().iter();
            format!("$'{}'", String::from_iter(bytes.map(spell)))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[rstest::rstest]
    fn a_shell_reads_a_quoted_word_back(
        #[values(b"a.toml".as_slice(), b"", b"it's $HOME `x` *", b"a\n\x1b[1m\\1", b"\xff7")] word: &[u8],
    ) {
        let quoted = quote(OsStr::from_bytes(word));
        assert!(!quoted.contains(char::is_control));
        let mut bash = std::process::Command::new("bash");
        let echoed = bash.arg("-c").arg(format!("printf %s {quoted}")).output();
        assert_eq!(echoed.unwrap().stdout, word);
    }
}
