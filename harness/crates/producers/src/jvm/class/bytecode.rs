//! Where JVM instructions start, and where control goes from them.

use std::sync::LazyLock;

use jitrig_model::bytes::{Decoded, Malformed, Reader};

pub(super) const NEW: u8 = 0xbb;
const IINC: u8 = 0x84;
const GOTO: u8 = 0xa7;
const JSR: u8 = 0xa8;
const RET: u8 = 0xa9;
const TABLESWITCH: u8 = 0xaa;
const LOOKUPSWITCH: u8 = 0xab;
const RETURN: u8 = 0xb1;
const ATHROW: u8 = 0xbf;
const WIDE: u8 = 0xc4;
const GOTO_W: u8 = 0xc8;
const JSR_W: u8 = 0xc9;

/// In order of opcode, each with its bytes of operands after a colon. `@` marks a branch offset.
const OPCODES: &str = "\
    nop aconst_null iconst_m1 iconst_0 iconst_1 iconst_2 iconst_3 iconst_4 iconst_5 lconst_0 \
    lconst_1 fconst_0 fconst_1 fconst_2 dconst_0 dconst_1 bipush:1 sipush:2 ldc:1 ldc_w:2 ldc2_w:2 \
    iload:1 lload:1 fload:1 dload:1 aload:1 iload_0 iload_1 iload_2 iload_3 lload_0 lload_1 \
    lload_2 lload_3 fload_0 fload_1 fload_2 fload_3 dload_0 dload_1 dload_2 dload_3 aload_0 \
    aload_1 aload_2 aload_3 iaload laload faload daload aaload baload caload saload \
    istore:1 lstore:1 fstore:1 dstore:1 astore:1 istore_0 istore_1 istore_2 istore_3 lstore_0 \
    lstore_1 lstore_2 lstore_3 fstore_0 fstore_1 fstore_2 fstore_3 dstore_0 dstore_1 dstore_2 \
    dstore_3 astore_0 astore_1 astore_2 astore_3 iastore lastore fastore dastore aastore bastore \
    castore sastore pop pop2 dup dup_x1 dup_x2 dup2 dup2_x1 dup2_x2 swap \
    iadd ladd fadd dadd isub lsub fsub dsub imul lmul fmul dmul idiv ldiv fdiv ddiv irem lrem frem \
    drem ineg lneg fneg dneg ishl lshl ishr lshr iushr lushr iand land ior lor ixor lxor iinc:2 \
    i2l i2f i2d l2i l2f l2d f2i f2l f2d d2i d2l d2f i2b i2c i2s lcmp fcmpl fcmpg dcmpl dcmpg \
    ifeq:@2 ifne:@2 iflt:@2 ifge:@2 ifgt:@2 ifle:@2 if_icmpeq:@2 if_icmpne:@2 if_icmplt:@2 \
    if_icmpge:@2 if_icmpgt:@2 if_icmple:@2 if_acmpeq:@2 if_acmpne:@2 goto:@2 jsr:@2 ret:1 \
    tableswitch lookupswitch ireturn lreturn freturn dreturn areturn return \
    getstatic:2 putstatic:2 getfield:2 putfield:2 invokevirtual:2 invokespecial:2 invokestatic:2 \
    invokeinterface:4 invokedynamic:4 new:2 newarray:1 anewarray:2 arraylength athrow checkcast:2 \
    instanceof:2 monitorenter monitorexit wide multianewarray:3 ifnull:@2 ifnonnull:@2 goto_w:@4 \
    jsr_w:@4";

struct Opcode {
    mnemonic: &'static str,
    operand_bytes: usize,
    branches: bool,
}

static TABLE: LazyLock<Vec<Opcode>> = LazyLock::new(|| {
    let opcode = |text: &'static str| {
        let (mnemonic, operands) = text.split_once(':').unwrap_or((text, "0"));
        Opcode {
            mnemonic,
            operand_bytes: operands.trim_start_matches('@').parse().expect("a size"),
            branches: operands.starts_with('@'),
        }
    };
    OPCODES.split(' ').map(opcode).collect()
});

pub(super) fn mnemonic(opcode: u8) -> Option<&'static str> {
    Some(TABLE.get(usize::from(opcode))?.mnemonic)
}

/// The control flow of a method's code.
#[derive(Default)]
pub(super) struct Flow {
    /// For each byte, whether an instruction starts there.
    starts: Vec<bool>,
    /// Each branch's offset, and its target.
    pub branches: Vec<(u16, i64)>,
    /// Instructions that the one before never falls into.
    pub after_transfers: Vec<u16>,
    /// Whether it uses `jsr`, which no frame can describe.
    pub has_subroutines: bool,
}

impl Flow {
    /// The offset in an error is that of the instruction.
    pub fn of(code: &[u8]) -> Decoded<Flow> {
        let mut flow = Flow { starts: vec![false; code.len()], ..Flow::default() };
        let table = &TABLE[..];
        let mut reader = Reader::big_endian(code);
        while !reader.is_empty() {
            let start = reader.offset();
            flow.starts[start] = true;
            (flow.step(&mut reader, table)).map_err(|error| Malformed::at(start, error.cause))?;
        }
        Ok(flow)
    }

    pub fn starts_instruction(&self, offset: u16) -> bool {
        self.starts.get(usize::from(offset)) == Some(&true)
    }

    fn step(&mut self, reader: &mut Reader, table: &[Opcode]) -> Decoded<()> {
        const WHAT: &str = "an instruction";
        let start = reader.offset() as u16;
        let mut branch = |by: i32| self.branches.push((start, i64::from(start) + i64::from(by)));
        let code = reader.u8(WHAT)?;
        let Some(opcode) = table.get(usize::from(code)) else {
            return Err(reader.error(format_args!("{code:#04x} is no opcode")));
        };
        match code {
            TABLESWITCH | LOOKUPSWITCH => {
                reader.align(4)?;
                branch(reader.i32(WHAT)?);
                let first = i64::from(reader.i32(WHAT)?);
                let (cases, key_bytes) = match code {
                    TABLESWITCH => (i64::from(reader.i32(WHAT)?) - first + 1, 0),
                    _ => (first, 4),
                };
                for _ in 0..cases {
                    reader.bytes(key_bytes, WHAT)?;
                    branch(reader.i32(WHAT)?);
                }
            }
            WIDE => {
                let size = if reader.u8(WHAT)? == IINC { 4 } else { 2 };
                reader.bytes(size, WHAT)?;
            }
            GOTO_W | JSR_W => branch(reader.i32(WHAT)?),
            _ if opcode.branches => branch((reader.u16(WHAT)? as i16).into()),
            _ if opcode.operand_bytes > 0 => _ = reader.bytes(opcode.operand_bytes, WHAT)?,
            _ => {}
        }
        self.has_subroutines |= matches!(code, JSR | JSR_W);
        if matches!(code, GOTO | GOTO_W | RET..=RETURN | ATHROW) && !reader.is_empty() {
            self.after_transfers.push(reader.offset() as u16);
        }
        Ok(())
    }
}
