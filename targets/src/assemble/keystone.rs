//! Keystone, for one label-free instruction at a time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use hexpatch_keystone::{Arch, Error, Keystone, Mode, OptionType, OptionValue};

use super::MAX_REMEMBERED;
use super::piece::{Encoded, refuse};

const MAX_INSTRUCTION_TEXT: usize = 300;

/// Keystone's V8 modes add `sdiv` and its like, and drop some older instructions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Engine {
    Arm,
    ArmV8,
    Thumb,
    ThumbV8,
    Arm64,
    X86_64,
}

struct Open {
    keystone: Keystone,
    remembered: HashMap<String, Encoded>,
}

fn open(engine: Engine) -> Open {
    // Opening registers the back ends in global tables.
    static OPENING: Mutex<()> = Mutex::new(());
    let _alone = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
    let (arch, mode) = match engine {
        Engine::Arm => (Arch::ARM, Mode::ARM),
        Engine::ArmV8 => (Arch::ARM, Mode::ARM | Mode::V8),
        Engine::Thumb => (Arch::ARM, Mode::THUMB),
        Engine::ThumbV8 => (Arch::ARM, Mode::THUMB | Mode::V8),
        Engine::Arm64 => (Arch::ARM64, Mode::LITTLE_ENDIAN),
        Engine::X86_64 => (Arch::X86, Mode::MODE_64),
    };
    let keystone = Keystone::new(arch, mode).expect("Keystone is built with these ISAs");
    // Even where it is refused, this sets the uninitialised radix, to 16.
    let _ = keystone.option(OptionType::SYNTAX, OptionValue::SYNTAX_INTEL);
    Open { keystone, remembered: HashMap::new() }
}

/// The bytes of `text`, whose numbers are all hexadecimal.
pub(crate) fn encode(engine: Engine, text: &str) -> Encoded {
    thread_local! {
        static ENGINES: RefCell<HashMap<Engine, Open>> = RefCell::default();
    }
    ENGINES.with_borrow_mut(|engines| {
        let open = engines.entry(engine).or_insert_with(|| open(engine));
        if let Some(known) = open.remembered.get(text) {
            return known.clone();
        }
        if open.remembered.len() == MAX_REMEMBERED {
            open.remembered.clear();
        }
        let encoded = ask(&open.keystone, text);
        open.remembered.insert(text.to_owned(), encoded.clone());
        encoded
    })
}

fn ask(keystone: &Keystone, text: &str) -> Encoded {
    let plain = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    // Keystone loops for ever on a statement that starts with punctuation.
    let has_mnemonic = |line: &str| line.starts_with(|c: char| c.is_ascii_alphabetic());
    if !text.lines().all(has_mnemonic) || text.len() > MAX_INSTRUCTION_TEXT || !text.bytes().all(plain) {
        refuse!("this is not an instruction");
    }
    match keystone.asm(text.to_owned(), 0) {
        Ok(done) if !done.bytes.is_empty() => Ok(done.bytes),
        Err(Error::ASM_MNEMONICFAIL) => {
            refuse!("unknown instruction; write it as data if it is a recent one")
        }
        Err(Error::ASM_MISSINGFEATURE) => {
            refuse!("the assembler lacks this extension; write the instruction as data")
        }
        _ => refuse!("the instruction does not take these operands"),
    }
}
