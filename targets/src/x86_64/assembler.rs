//! Encodes the x86-64 instructions that Keystone gets wrong, and hands it the rest.
//!
//! A value that is not yet known goes to Keystone as a marker, which is then found and replaced.

use capstone::arch::DetailsArchInsn;
use capstone::arch::x86::X86OperandType;

use super::operand::{Memory, Operand, after, general_size};
use crate::assemble::expr::{Expr, split_name};
use crate::assemble::keystone::{self, Engine};
use crate::assemble::layout::repeat;
use crate::assemble::operands::{hex, split};
use crate::assemble::piece::{Encoded, Form, Piece, integer, refuse, signed_field};
use crate::assemble::reader::Reader;
use crate::decode::with_detail;
use crate::{CodeAddress, Isa};

const DISPLACEMENT_MARKER: i64 = 0x5a6b_7c1d;
const IMMEDIATE_MARKER: i64 = 0x1e2d_3c4b_6978_4757;

const CONDITIONS: [&str; 16] = [
    "o", "no", "b c nae", "ae nb nc", "e z", "ne nz", "be na", "a nbe", "s", "ns", "p pe", "np po", "l nge",
    "ge nl", "le ng", "g nle",
];

const PREFIXES: &[(&str, u8)] = &[
    ("lock", 0xf0),
    ("rep", 0xf3),
    ("repe", 0xf3),
    ("repz", 0xf3),
    ("repne", 0xf2),
    ("repnz", 0xf2),
    ("notrack", 0x3e),
    ("data16", 0x66),
    ("rex64", 0x48),
    ("cs", 0x2e),
    ("ds", 0x3e),
    ("fs", 0x64),
    ("gs", 0x65),
];

/// The nop of `length` bytes, up to 15, that Intel recommends.
pub(crate) fn nop(length: usize) -> Vec<u8> {
    let (prefixes, body): (usize, &[u8]) = match length {
        0 => (0, &[]),
        1 | 2 => (length - 1, &[0x90]),
        3 => (0, &[0x0f, 0x1f, 0]),
        4 => (0, &[0x0f, 0x1f, 0x40, 0]),
        5 | 6 => (length - 5, &[0x0f, 0x1f, 0x44, 0, 0]),
        7 => (0, &[0x0f, 0x1f, 0x80, 0, 0, 0, 0]),
        8 | 9 => (length - 8, &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0]),
        _ => (length - 9, &[0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0]),
    };
    [&vec![0x66; prefixes], body].concat()
}

/// What stands before the mnemonic.
#[derive(Default)]
struct Prefixes {
    bytes: Vec<u8>,
    /// The size that `{disp8}` or `{disp32}` asks for.
    displacement: Option<usize>,
}

pub(super) fn fill_with_nops(out: &mut [u8], _is_thumb: bool, longest: usize) {
    let longest = if longest == 0 { 15 } else { longest.min(15) };
    let (whole, rest) = out.split_at_mut(out.len() / longest * longest);
    repeat(whole, &nop(longest));
    rest.copy_from_slice(&nop(rest.len()));
}

pub(crate) fn instruction(reader: &mut Reader, mut text: &str) -> Encoded<Piece> {
    let mut prefixes = Prefixes::default();
    let (mnemonic, rest) = loop {
        let (word, rest) = split_name(text.trim_start());
        let word = word.to_ascii_lowercase();
        if let Some(&(_, byte)) = PREFIXES.iter().find(|(name, _)| *name == word) {
            prefixes.bytes.push(byte);
            text = rest;
        } else if !word.is_empty() {
            break (word, rest.trim());
        } else if rest.is_empty() {
            return Ok(prefixes.bytes.into());
        } else {
            (prefixes.displacement, text) = match rest.split_once('}') {
                Some(("{disp8", rest)) => (Some(1), rest),
                Some(("{disp32", rest)) => (Some(4), rest),
                _ => refuse!("this is not an instruction"),
            };
        }
    };
    let opcodes = branch_opcodes(&mnemonic);
    let rest = after("short", rest).filter(|_| opcodes.is_some()).unwrap_or(rest);
    let operands = split(rest)?.into_iter().map(|text| Operand::read(reader, text));
    let operands = operands.collect::<Encoded<Vec<_>>>()?;
    let fixed = |bytes: &[u8]| Ok([&prefixes.bytes, bytes].concat().into());
    match (mnemonic.as_str(), &operands[..], opcodes) {
        (_, [Operand::Immediate(Expr::Number(_))], Some(_)) => {
            refuse!("a branch needs a label, or `.+N`, and not a number")
        }
        (
            _,
            [Operand::Immediate(target) | Operand::Memory(Memory { bare: true, displacement: target, .. })],
            Some(opcodes),
        ) => Ok(branch(&prefixes, opcodes, target.clone())),
        ("int", [Operand::Immediate(Expr::Number(3))], _) => fixed(&[0xcc]),
        ("pushf", [], _) => fixed(&[0x9c]),
        ("popf", [], _) => fixed(&[0x9d]),
        ("xchg", [Operand::Register(a), Operand::Register(b)], _)
            if !is_accumulator(a) && !is_accumulator(b) =>
        {
            general(&prefixes, "xchg", &[b, a].map(|name| Operand::Register(name.clone())))
        }
        ("endbr64", [], _) => fixed(&[0xf3, 0x0f, 0x1e, 0xfa]),
        ("push", [Operand::Immediate(Expr::Number(value))], _) => {
            match (i8::try_from(*value), i32::try_from(*value)) {
                (Ok(byte), _) => fixed(&[0x6a, byte as u8]),
                (_, Ok(long)) => fixed(&[&[0x68], &long.to_le_bytes()[..]].concat()),
                _ => refuse!("the immediate does not fit in 32 signed bits"),
            }
        }
        _ => general(&prefixes, &mnemonic, &operands),
    }
}

/// The opcodes with an 8-bit and with a 32-bit displacement; empty where there is none.
fn branch_opcodes(mnemonic: &str) -> Option<[Vec<u8>; 2]> {
    Some(match mnemonic {
        "call" => [vec![], vec![0xe8]],
        "jmp" => [vec![0xeb], vec![0xe9]],
        "loopne" | "loopnz" => [vec![0xe0], vec![]],
        "loope" | "loopz" => [vec![0xe1], vec![]],
        "loop" => [vec![0xe2], vec![]],
        "jrcxz" => [vec![0xe3], vec![]],
        "jecxz" => [vec![0x67, 0xe3], vec![]],
        _ => {
            let condition = mnemonic.strip_prefix('j')?;
            let code =
                CONDITIONS.iter().position(|names| names.split(' ').any(|name| name == condition))? as u8;
            [vec![0x70 + code], vec![0x0f, 0x80 + code]]
        }
    })
}

fn branch(prefixes: &Prefixes, [short, near]: [Vec<u8>; 2], target: Expr) -> Piece {
    let must_be_near = prefixes.displacement == Some(4) && !near.is_empty();
    let forms = [(short, 1), (near, 4)]
        .into_iter()
        .filter(|(opcode, width)| !opcode.is_empty() && (*width == 4 || !must_be_near))
        .map(|(opcode, width)| {
            let head = [&prefixes.bytes[..], &opcode].concat();
            let size = head.len() + width;
            Form::new(size, move |at, to| {
                let field = signed_field(to[0].wrapping_sub(at + size as i64), 8 * width as u32, 1)?;
                Ok([&head, &field.to_le_bytes()[..width]].concat())
            })
        });
    Piece::branch(target, forms.collect())
}

/// Bytes of an instruction that wait for a value.
struct Hole {
    marker: Vec<u8>,
    value: Expr,
    from_rip: bool,
    /// Whether the processor extends its sign.
    signed: bool,
}

impl Hole {
    fn new(marker: i64, size: usize, value: &Expr, signed: bool) -> Hole {
        Hole { marker: marker.to_le_bytes()[..size].to_vec(), value: value.clone(), from_rip: false, signed }
    }
}

/// The bytes that the instruction works on, as its first operand tells.
fn operand_size(operands: &[Operand]) -> usize {
    match operands.first() {
        Some(Operand::Register(name)) => general_size(name),
        Some(Operand::Memory(memory)) => ["byte ptr ", "word ptr ", "dword ptr "]
            .iter()
            .position(|size| *size == memory.size)
            .map(|log| 1 << log),
        _ => None,
    }
    .unwrap_or(8)
}

fn general(prefixes: &Prefixes, mnemonic: &str, operands: &[Operand]) -> Encoded<Piece> {
    refuse_high_byte_with_rex(operands)?;
    let size = operand_size(operands);
    let (mut texts, mut holes, mut immediate, mut absolute) = (Vec::new(), Vec::new(), None, false);
    for operand in operands {
        texts.push(match operand {
            Operand::Register(name) => name.clone(),
            Operand::Immediate(Expr::Number(value)) => {
                immediate = Some(*value);
                integer(*value, size)?;
                hex(*value)
            }
            Operand::Immediate(value) => {
                let width = if mnemonic == "movabs" { 8 } else { size.min(4) };
                holes.push(Hole::new(IMMEDIATE_MARKER, width, value, width < size));
                hex(IMMEDIATE_MARKER & (i64::MAX >> (64 - 8 * width)))
            }
            Operand::Memory(memory) if mnemonic == "movabs" => {
                return move_absolute(operands, memory);
            }
            Operand::Memory(memory) => {
                absolute = memory.registers.is_empty();
                let displacement = match memory.displacement.constant() {
                    Some(known) if !absolute && prefixes.displacement != Some(4) => i32::try_from(known)
                        .map_err(|_| "the displacement does not fit in 32 signed bits")?
                        .into(),
                    known => {
                        let from_rip = known.is_none()
                            && memory.registers == ["rip"]
                            && memory.displacement.addresses() != 0;
                        holes.push(Hole {
                            from_rip,
                            ..Hole::new(DISPLACEMENT_MARKER, 4, &memory.displacement, true)
                        });
                        DISPLACEMENT_MARKER
                    }
                };
                if displacement == 0 && prefixes.displacement == Some(1) {
                    holes.push(Hole::new(0x7b, 1, &memory.displacement, true));
                }
                let displacement =
                    if displacement == 0 && prefixes.displacement == Some(1) { 0x7b } else { displacement };
                // Keystone would make an absolute address rip-relative; this index is taken out below.
                let registers = if absolute { "rax*4".to_owned() } else { memory.registers.join(" + ") };
                let sign = if displacement < 0 { '-' } else { '+' };
                let size = match (memory.size.as_str(), mnemonic) {
                    ("", "nop") => "dword ptr ",
                    ("", "call" | "jmp" | "push" | "pop") => "qword ptr ",
                    (size, _) => size,
                };
                format!("{size}{}[{registers} {sign} {:#x}]", memory.segment, displacement.abs())
            }
        });
    }
    let mut bytes = encode(mnemonic, &texts.join(", "), immediate.map(|value| (value, size)))?;
    if matches!(operands, [Operand::Register(_), Operand::Immediate(_)]) && immediate.is_none() {
        bytes = without_accumulator_form(bytes);
    }
    // Keystone drops this override; llvm-mc does so only for string instructions.
    let on_strings =
        mnemonic.len() == 5 && ["movs", "cmps", "lods", "outs"].iter().any(|stem| mnemonic.starts_with(stem));
    if texts.iter().any(|text| text.contains("ds:[")) && bytes[0] != 0x3e && !on_strings {
        bytes.insert(0, 0x3e);
    }
    // llvm-mc puts `lock` and `notrack` after the prefixes that operands bring.
    let late_prefix = matches!(prefixes.bytes[..], [0xf0 | 0x3e]);
    let at = if late_prefix { legacy_prefix_count(&bytes) } else { 0 };
    bytes.splice(at..at, prefixes.bytes.iter().copied());
    fill_holes(bytes, holes, absolute)
}

fn is_accumulator(name: &str) -> bool {
    matches!(name, "ax" | "eax" | "rax")
}

/// llvm-mc does not use the accumulator's short form for an immediate that it does not yet know.
fn without_accumulator_form(mut bytes: Vec<u8>) -> Vec<u8> {
    let at = usize::from(matches!(bytes[0], 0x48 | 0x66));
    if bytes[at] & 0xc7 == 0x05 {
        let operation = bytes[at] & 0x38;
        bytes.splice(at..=at, [0x81, 0xc0 | operation]);
    }
    bytes
}

fn legacy_prefix_count(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67)).count()
}

/// Keystone ends the process on these.
fn refuse_high_byte_with_rex(operands: &[Operand]) -> Encoded<()> {
    let is_extended =
        |name: &str| name.starts_with('r') && name[1..].starts_with(|c: char| c.is_ascii_digit());
    let high = |operand: &Operand| matches!(operand, Operand::Register(name) if name.len() == 2 && name.ends_with('h'));
    let needs_rex = |operand: &Operand| match operand {
        Operand::Register(name) => name.starts_with('r') || name.len() == 3 && name.ends_with('l'),
        Operand::Memory(memory) => memory.registers.iter().any(|name| is_extended(name)),
        Operand::Immediate(_) => false,
    };
    if operands.iter().any(high) && operands.iter().any(needs_rex) {
        refuse!("ah, bh, ch and dh cannot be used in an instruction that needs a REX prefix");
    }
    Ok(())
}

/// Asks Keystone, and has Capstone confirm the length and the `immediate` (value, operand size).
fn encode(mnemonic: &str, operands: &str, immediate: Option<(i64, usize)>) -> Encoded {
    if mnemonic == "nop" && !operands.is_empty() {
        // `inc` has the same ModRM byte.
        let mut bytes = encode("inc", operands, None)?;
        let opcode = bytes
            .iter()
            .position(|&byte| byte >= 0xfe)
            .filter(|&at| bytes[at] == 0xff)
            .ok_or("a nop has no byte form")?;
        bytes.splice(opcode..=opcode, [0x0f, 0x1f]);
        return Ok(bytes);
    }
    let bytes = keystone::encode(Engine::X86_64, &format!("{mnemonic} {operands}"))?;
    let confirmed = with_detail(Isa::X86_64, &bytes, CodeAddress::plain(0), |insn, detail| {
        let arch = detail.arch_detail();
        let decoded = arch
            .x86()
            .and_then(|x86| x86.operands().last())
            .map(|last| (last.op_type, usize::from(last.size)));
        let same_immediate = match (immediate, decoded) {
            (Some((wanted, size)), Some((X86OperandType::Imm(found), width))) => {
                let width = width.clamp(1, size);
                (wanted ^ found) << (64 - 8 * width) == 0 && integer(wanted, width).is_ok()
            }
            _ => true,
        };
        insn.len() == bytes.len() && same_immediate
    });
    if confirmed != Some(true) {
        refuse!("the instruction does not take these operands");
    }
    Ok(bytes)
}

/// `movabs` between the accumulator and a 64-bit address.
fn move_absolute(operands: &[Operand], memory: &Memory) -> Encoded<Piece> {
    let (name, direction) = match operands {
        [Operand::Register(name), _] => (name.as_str(), 0),
        [_, Operand::Register(name)] => (name.as_str(), 2),
        _ => ("", 0),
    };
    let plain = memory.registers.is_empty() && memory.segment.is_empty();
    let head = match name {
        "al" if plain => vec![0xa0 + direction],
        "ax" if plain => vec![0x66, 0xa1 + direction],
        "eax" if plain => vec![0xa1 + direction],
        "rax" if plain => vec![0x48, 0xa1 + direction],
        _ => refuse!(
            "only the accumulator can use a 64-bit address; for a label's address, write `offset label`"
        ),
    };
    let form = Form::new(head.len() + 8, move |_, to| Ok([&head[..], &to[0].to_le_bytes()].concat()));
    Ok(Piece::late(vec![memory.displacement.clone()], vec![form]))
}

fn fill_holes(mut bytes: Vec<u8>, holes: Vec<Hole>, absolute: bool) -> Encoded<Piece> {
    if holes.is_empty() {
        return Ok(bytes.into());
    }
    let mut offsets = Vec::new();
    for hole in &holes {
        let mut windows = bytes.windows(hole.marker.len());
        let is_marker = |window: &[u8]| window == hole.marker;
        // An immediate ends the instruction, and a displacement comes before it.
        let is_immediate = hole.marker[0] == IMMEDIATE_MARKER as u8;
        let offset = if is_immediate { windows.rposition(is_marker) } else { windows.position(is_marker) };
        let offset = offset.ok_or("this operand must be a constant that is known at this point")?;
        if absolute && !is_immediate {
            bytes[offset - 1] = 0x25;
        }
        offsets.push(offset);
    }
    let values = holes.iter().map(|hole| hole.value.clone()).collect();
    let form = Form::new(bytes.len(), move |at, values| {
        let mut bytes = bytes.clone();
        for ((hole, &offset), &value) in holes.iter().zip(&offsets).zip(values) {
            let size = hole.marker.len();
            let value = if hole.from_rip { value.wrapping_sub(at + bytes.len() as i64) } else { value };
            if hole.signed {
                signed_field(value, 8 * size as u32, 1)?;
            }
            bytes[offset..][..size].copy_from_slice(&integer(value, size)?);
        }
        Ok(bytes)
    });
    Ok(Piece::late(values, vec![form]))
}
