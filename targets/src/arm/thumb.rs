//! Thumb's pc-relative encodings and `it` blocks, for the assembler.

use super::assembler::{ALWAYS, State};
use crate::assemble::operands::condition;
use crate::assemble::piece::{Encoded, Form, Piece, refuse, signed_field, within_reach, word};
use crate::assemble::reader::Reader;

pub(crate) fn narrow(bits: u32) -> Vec<u8> {
    (bits as u16).to_le_bytes().to_vec()
}

/// The high half comes first.
pub(crate) fn wide(bits: u32) -> Vec<u8> {
    word(bits.rotate_left(16))
}

/// The narrow and the wide form, or the one that `.n` or `.w` asks for.
pub(super) fn of_width(mut forms: Vec<Form>, mnemonic: &str) -> Vec<Form> {
    forms.retain(|form| !mnemonic.ends_with(if form.size == 2 { ".w" } else { ".n" }));
    forms
}

/// `it`, `ite` and so on. In ARM code they make no bytes.
pub(super) fn if_then(reader: &mut Reader, mnemonic: &str, operands: &[&str]) -> Encoded<Option<Piece>> {
    let is_pattern = |rest: &&str| rest.len() <= 3 && rest.chars().all(|c| c == 't' || c == 'e');
    let Some(pattern) = mnemonic.strip_prefix("it").filter(is_pattern) else {
        return Ok(None);
    };
    let Some(first @ 0..=ALWAYS) = condition(&operands.concat().to_ascii_lowercase()) else {
        refuse!("expected a condition");
    };
    if !reader.thumb {
        return Ok(Some(Vec::new().into()));
    }
    let later = pattern.chars().map(|c| first ^ u32::from(c == 'e'));
    let mask = later.clone().fold(0, |mask, code| mask << 1 | code & 1);
    reader.it_block = later.rev().chain([first]).collect();
    Ok(Some(narrow(0xbf00 | first << 4 | (mask << 1 | 1) << (3 - pattern.len())).into()))
}

fn to_thumb(at: i64, to: i64) -> Encoded<i64> {
    if to & 1 == 0 {
        refuse!("only a call can leave Thumb code directly");
    }
    Ok((to - 1).wrapping_sub(at + 4))
}

/// The 24-bit offset of `b.w`, `bl` and `blx`.
fn long_branch(bits: u32, distance: i64) -> Encoded {
    let field = signed_field(distance, 24, 2)?;
    let sign = field >> 23;
    let j = |bit: u32| (!(field >> bit) ^ sign) & 1;
    Ok(wide(bits | sign << 26 | (field >> 11 & 0x3ff) << 16 | j(22) << 13 | j(21) << 11 | field & 0x7ff))
}

pub(super) fn branch(state: State, stem: &str, code: u32, mnemonic: &str) -> Encoded<Vec<Form>> {
    if code != state.it.unwrap_or(if stem == "b" { code } else { ALWAYS }) {
        refuse!("the condition needs a matching `it`");
    }
    if stem != "b" {
        return Ok(vec![Form::new(4, |at, to| match to_thumb(at, to[0]) {
            Ok(distance) => long_branch(0xf000_d000, distance),
            Err(_) => long_branch(0xf000_c000, to[0].wrapping_sub((at + 4) & !3)),
        })]);
    }
    let forms = if code == ALWAYS || state.it.is_some() {
        vec![
            Form::new(2, |at, to| Ok(narrow(0xe000 | signed_field(to_thumb(at, to[0])?, 11, 2)?))),
            Form::new(4, |at, to| long_branch(0xf000_9000, to_thumb(at, to[0])?)),
        ]
    } else {
        vec![
            Form::new(2, move |at, to| {
                Ok(narrow(0xd000 | code << 8 | signed_field(to_thumb(at, to[0])?, 8, 2)?))
            }),
            Form::new(4, move |at, to| {
                let field = signed_field(to_thumb(at, to[0])?, 20, 2)?;
                let high = (field >> 19) << 10 | code << 6 | field >> 11 & 0x3f;
                let low = (field >> 17 & 1) << 13 | (field >> 18 & 1) << 11 | field & 0x7ff;
                Ok(wide(0xf000_8000 | high << 16 | low))
            }),
        ]
    };
    Ok(of_width(forms, mnemonic))
}

pub(super) fn compare_and_branch(tested: u32, nonzero: bool) -> Form {
    Form::new(2, move |at, to| {
        let field = within_reach(to_thumb(at, to[0])?, 0, 126, 2)? as u32;
        Ok(narrow(0xb100 | u32::from(nonzero) << 11 | (field >> 5) << 9 | (field & 31) << 3 | tested))
    })
}

/// A narrow instruction whose low byte counts words from the aligned pc.
pub(super) fn words_ahead(bits: u32) -> Form {
    Form::new(2, move |at, to| {
        Ok(narrow(bits | within_reach(to[0].wrapping_sub((at + 4) & !3), 0, 1020, 4)? as u32))
    })
}

pub(super) fn address(into: u32, mnemonic: &str) -> Vec<Form> {
    let long = Form::new(4, move |at, to| {
        let distance = within_reach(to[0].wrapping_sub((at + 4) & !3), -4095, 4095, 1)?;
        let operation = if distance < 0 { 0xf2af_0000 } else { 0xf20f_0000 };
        let field = distance.unsigned_abs() as u32;
        Ok(wide(operation | (field >> 11) << 26 | (field >> 8 & 7) << 12 | into << 8 | field & 0xff))
    });
    if into < 8 { of_width(vec![words_ahead(0xa000 | into << 8), long], mnemonic) } else { vec![long] }
}
