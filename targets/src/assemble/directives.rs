//! Directives that make data, padding, symbols and sections.

use super::MAX_BYTES;
use super::expr::{Expr, split_name, unquote};
use super::operands::split;
use super::piece::{Encoded, Piece, integer, refuse};
use super::reader::{Content, Extent, Filler, Reader};
use crate::Isa;

/// These speak to linkers, debuggers and unwinders, or ask for what is on already.
const IGNORED: &str = ".addrsig .addrsig_sym .arch .arch_extension .cantunwind .code64 .cpu .eabi_attribute \
    .end .extern .file .fnend .fnstart .fpu .hidden .ident .intel_syntax .loc .local .pad .protected .save \
    .setfp .size .syntax .vsave";

fn integer_size(isa: Isa, directive: &str) -> Option<usize> {
    match directive {
        ".byte" => Some(1),
        ".word" => Some(isa.target().syntax.word_directive),
        ".short" | ".hword" | ".2byte" | ".value" => Some(2),
        ".long" | ".int" | ".4byte" => Some(4),
        ".quad" | ".xword" | ".dword" | ".8byte" => Some(8),
        _ => None,
    }
}

pub(super) fn read(reader: &mut Reader, directive: &str, text: &str) -> Encoded<()> {
    let isa = reader.isa;
    if let Some(size) = integer_size(isa, directive) {
        for operand in split(text)? {
            let piece = Piece::integer(reader.expression(operand)?, size)?;
            reader.push(Content::Data(piece));
        }
        return Ok(());
    }
    match directive {
        ".ascii" | ".asciz" | ".string" | ".float" | ".single" | ".double" => {
            for operand in split(text)? {
                reader.push(Content::Data(string_or_float(directive, operand)?.into()));
            }
        }
        ".inst" | ".inst.n" | ".inst.w" if let Some(encode) = isa.target().syntax.raw_instruction => {
            for operand in split(text)? {
                let bits = reader.constant(operand)?;
                integer(bits, if directive == ".inst.n" { 2 } else { 4 })?;
                let bytes = encode(bits as u32, reader.thumb, directive == ".inst.w");
                reader.push(Content::Code(bytes.into()));
            }
        }
        ".align" | ".balign" | ".p2align" => align(reader, directive, text)?,
        ".space" | ".skip" | ".zero" | ".fill" | ".nops" | ".org" => gap(reader, directive, text)?,
        ".equ" | ".set" | ".equiv" => match split(text)?[..] {
            [name, value] => reader.equate(name, value)?,
            _ => refuse!("expected a name and a value"),
        },
        ".globl" | ".global" | ".weak" => {
            for name in split(text)? {
                reader.symbol(name).global = true;
            }
        }
        ".type" => {
            let (name, kind) = text.split_once([',', ' ', '\t']).unwrap_or((text, ""));
            reader.symbol(name).function = kind.to_ascii_lowercase().contains("func");
        }
        ".text" | ".data" | ".bss" | ".rodata" => reader.enter_section(directive, directive == ".text"),
        ".section" => {
            let (name, flags) = text.split_once(',').unwrap_or((text, ""));
            let name = name.trim().trim_matches('"');
            let executable = flags.split(',').next().is_some_and(|flags| flags.contains('x'));
            reader.enter_section(name, executable || name.starts_with(".text"));
        }
        ".ltorg" | ".pool" => reader.place_literals()?,
        ".unreq" => drop(reader.register_aliases.remove(&text.to_ascii_lowercase())),
        ".arm" | ".thumb" | ".thumb_func" | ".code" if isa.abi().mode_bit != 0 => {
            reader.thumb = directive.starts_with(".thumb") || text == "16";
            match (directive, split_name(text).0) {
                (".thumb_func", "") => reader.next_label_is_function = true,
                (".thumb_func", name) => reader.symbol(name).function = true,
                _ => {}
            }
            let boundary = if reader.thumb { 2 } else { 4 };
            let align = Extent::Align { boundary, most: u64::MAX };
            reader.push(Content::Gap(align, Filler::Bytes(vec![0])));
        }
        ".att_syntax" => refuse!("only Intel syntax is read; for AT&T syntax, assemble an object"),
        _ if directive.starts_with(".cfi_") || IGNORED.split(' ').any(|name| name == directive) => {}
        _ => refuse!("unknown or misplaced directive"),
    }
    Ok(())
}

fn string_or_float(directive: &str, operand: &str) -> Encoded {
    let not_a_number = |_| format!("`{operand}` is not a decimal number");
    Ok(match directive {
        ".float" | ".single" => operand.parse::<f32>().map_err(not_a_number)?.to_le_bytes().into(),
        ".double" => operand.parse::<f64>().map_err(not_a_number)?.to_le_bytes().into(),
        _ => {
            let inside = operand.strip_prefix('"').ok_or("expected a string")?;
            let (mut bytes, "") = unquote(inside, '"')? else {
                refuse!("expected a comma after the string");
            };
            bytes.extend((directive != ".ascii").then_some(0));
            bytes
        }
    })
}

/// The first operand, and two constants that may each be left out.
fn gap_operands(reader: &mut Reader, text: &str) -> Encoded<(Expr, [Option<i64>; 2])> {
    let mut operands = text.splitn(3, ',').map(str::trim);
    let first = reader.expression(operands.next().unwrap_or_default())?;
    let mut optional =
        || (operands.next().filter(|text| !text.is_empty()).map(|text| reader.constant(text))).transpose();
    Ok((first, [optional()?, optional()?]))
}

fn align(reader: &mut Reader, directive: &str, text: &str) -> Encoded<()> {
    let (amount, [value, most]) = gap_operands(reader, if text.is_empty() { "2" } else { text })?;
    let amount = amount.constant().ok_or("the alignment must be a constant")? as u64;
    let in_bytes = reader.isa.target().syntax.aligns_in_bytes;
    let boundary = if directive == ".balign" || directive == ".align" && in_bytes {
        amount.max(1)
    } else {
        1 << amount.min(63)
    };
    if !boundary.is_power_of_two() || boundary > MAX_BYTES {
        refuse!("the alignment must be a power of two, of at most 256 MiB");
    }
    // llvm-mc takes the ISA's default filler as a request for nops.
    let default = reader.isa.target().syntax.nop_byte;
    let filler = if reader.in_code_section() && value.is_none_or(|value| value == default) {
        Filler::Nops { thumb: reader.thumb, longest: 0 }
    } else {
        Filler::Bytes(integer(value.unwrap_or(0), 1)?)
    };
    let most = most.filter(|&most| most > 0).map_or(u64::MAX, |most| most as u64);
    reader.push(Content::Gap(Extent::Align { boundary, most }, filler));
    Ok(())
}

fn gap(reader: &mut Reader, directive: &str, text: &str) -> Encoded<()> {
    let (amount, [second, third]) = gap_operands(reader, text)?;
    let filler = match (directive, second, third) {
        (".fill", None | Some(1..=8), _) => {
            // Only the low four bytes of the value count.
            let value = u64::from(third.unwrap_or(0) as u32);
            Filler::Bytes(value.to_le_bytes()[..second.unwrap_or(1) as usize].to_vec())
        }
        (".fill", ..) => refuse!("the size must be from 1 to 8"),
        (_, _, Some(_)) => refuse!("too many operands"),
        (".nops", ..) => Filler::Nops { thumb: reader.thumb, longest: second.unwrap_or(0) as usize },
        _ => Filler::Bytes(integer(second.unwrap_or(0), 1)?),
    };
    let extent = if directive == ".org" { Extent::Until(amount) } else { Extent::Count(amount) };
    reader.push(Content::Gap(extent, filler));
    Ok(())
}
