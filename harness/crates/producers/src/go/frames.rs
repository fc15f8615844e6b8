//! Makes a map for each of a function's calls, from the bitmaps of its arguments and locals.

use std::ops::Range;

use jitrig_model::bytes::set_bits;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameLayout, FrameRule, Location, Saved, StackMap};
use jitrig_targets::{CodeAddress, Flow, Isa};

use super::facts;
use super::functions::{Function, PcTable};
use super::module::Module;
use crate::opened::Allowance;

const MAX_FRAME_BYTES: i32 = 1 << 30;
/// How much of a stack object's bitmap is read. It only adds evidence.
const MAX_OBJECT_BYTES: i32 = 1 << 12;

/// Where the parts of a frame are, in bytes.
struct Layout {
    /// From the end of the locals up to where sp was on entry: the caller's frame pointer, if it is kept.
    above_locals: i32,
    /// A frame no larger than this has no locals.
    smallest: i32,
    /// From the caller's sp up to the arguments, which is where that caller keeps its own return address.
    below_arguments: i32,
}

const LAYOUTS: [(Isa, Layout); 3] = [
    (Isa::Arm, Layout { above_locals: 0, smallest: 4, below_arguments: 4 }),
    (Isa::Arm64, Layout { above_locals: 8, smallest: 24, below_arguments: 8 }),
    (Isa::X86_64, Layout { above_locals: 8, smallest: 8, below_arguments: 0 }),
];

pub(super) struct FunctionMaps {
    pub address: u64,
    /// How many of the image's maps are its own.
    pub calls: usize,
    /// The bytes of its caller's frame that it may list.
    pub incoming: u64,
}

#[derive(Default)]
struct Bitmaps<'a> {
    count: u32,
    bits: u32,
    bytes: &'a [u8],
}

impl<'a> Bitmaps<'a> {
    fn read(module: &Module<'a>, offset: Option<u32>) -> Result<Self> {
        let Some(offset) = offset else {
            return Ok(Bitmaps::default());
        };
        let mut reader = module.at(module.function_data, offset)?;
        let [count, bits] = reader.array(|reader| reader.u32("their count and size"))?;
        if u64::from(bits) * module.word as u64 > MAX_FRAME_BYTES as u64 {
            bail!("they describe more than the limit of {} MiB", MAX_FRAME_BYTES >> 20);
        }
        Ok(Bitmaps {
            count,
            bits,
            bytes: reader.bytes(count as usize * bits.div_ceil(8) as usize, "their data")?,
        })
    }

    /// The words that this one of them lists.
    fn words(&self, index: u32, allowance: &mut Allowance) -> Result<Vec<i32>> {
        if self.bits > 0 && index >= self.count {
            bail!("it uses bitmap {index} of {}", self.count);
        }
        let size = self.bits.div_ceil(8) as usize;
        let words = set_bits(&self.bytes[index as usize * size..][..size])
            .take_while(|&bit| bit < self.bits as usize);
        allowance.spend(size / 8 + words.clone().count())?;
        Ok(words.map(|word| word as i32).collect())
    }
}

pub(super) struct Reading<'a> {
    /// With every function's symbol.
    pub image: &'a Image,
    pub module: &'a Module<'a>,
    pub functions: &'a [Function],
    pub allowance: &'a mut Allowance,
}

/// A function's listing, its maps and the layout of its frame.
type Read = (FunctionMaps, Vec<StackMap>, FrameLayout);

impl Reading<'_> {
    /// `None` for a function that the compiler did not write.
    pub fn function(&mut self, function: &Function) -> Result<Option<Read>> {
        let (module, address) = (self.module, function.code.start);
        let symbol = self.image.symbols.function_at(address);
        let Some(symbol) = symbol.filter(|_| function.local_bitmaps.is_some() && !function.is_assembly)
        else {
            return Ok(None);
        };
        let arguments =
            Bitmaps::read(module, function.argument_bitmaps).at("the bitmaps of its arguments")?;
        let locals = Bitmaps::read(module, function.local_bitmaps).at("the bitmaps of its locals")?;
        let depths = PcTable::read(module, function.sp_table, &function.code).at("its table of sp")?;
        let indices =
            PcTable::read(module, function.index_table, &function.code).at("its table of bitmaps")?;
        let (objects, mut known_references) = self.stack_objects(function).at("its stack objects")?;

        let (layout, pushed) = (self.layout(), self.image.isa.abi().pushed_by_call() as i32);
        let references_start = -pushed - layout.above_locals - locals.bits as i32 * module.word as i32;
        let (mut maps, mut outgoing_end) = (Vec::new(), i32::MIN);
        for call in self.image.instructions(symbol) {
            if let Flow::Call(target) = call.flow
                && !target.is_some_and(|target| self.is_leaf(target.address()))
            {
                self.allowance.spend(objects.len())?;
                // Before the first index is set, the first bitmaps hold.
                let (depth, index) = (depths.at(call.end() - 1), indices.at(call.end() - 1).max(0) as u32);
                let map = self.stack_map(call.end(), depth, index, &arguments, &locals);
                maps.push(map.at(format_args!("the call at +{:#x}", call.address - address))?);
                let end = self.passed_to(target).map(|bytes| layout.below_arguments + bytes - depth - pushed);
                outgoing_end = outgoing_end.max(if depth == 0 { i32::MIN } else { end.unwrap_or(0) });
            }
        }
        let incoming = layout.below_arguments as u64 + u64::from(function.argument_bytes);
        let outgoing_end = outgoing_end.min(references_start);
        let (word, first) = (module.word as i32, layout.below_arguments);
        let references = references_start..first + arguments.bits as i32 * word;
        let receiver = self.first_argument(function).filter(|_| has_pointer_receiver(&function.name));
        // The bitmaps end with the last pointer.
        let known = receiver.map(|offset| first + offset).into_iter().chain([references.end - word]);
        known_references.extend(known.filter(|slot| (first..references.end).contains(slot)));
        known_references.sort_unstable();
        let frame = FrameLayout { function: address, outgoing_end, references, known_references, objects };
        Ok(Some((FunctionMaps { address, calls: maps.len(), incoming }, maps, frame)))
    }

    fn layout(&self) -> &'static Layout {
        &LAYOUTS.iter().find(|(isa, _)| *isa == self.image.isa).expect("every ISA has a layout").1
    }

    /// The bytes that a call passes and gets back on the stack, if that is known.
    fn passed_to(&self, target: Option<CodeAddress>) -> Option<i32> {
        let address = target?.address();
        let callee =
            &self.functions[self.functions.binary_search_by_key(&address, |one| one.code.start).ok()?];
        // A trampoline has no record of its own.
        let bytes = i32::try_from(callee.argument_bytes).ok().filter(|_| !callee.name.contains("-tramp"));
        bytes.filter(|&bytes| bytes < MAX_FRAME_BYTES)
    }

    /// Where the first argument is kept, if it is one word. For tracebacks, each has an offset and a size.
    fn first_argument(&self, function: &Function) -> Option<i32> {
        const FIRST_MARK: u8 = 0xf0;
        match *self.module.at(self.module.function_data, function.argument_shapes?).ok()?.rest() {
            [offset @ ..FIRST_MARK, size, ..] if usize::from(size) == self.module.word => Some(offset.into()),
            _ => None,
        }
    }

    fn is_leaf(&self, target: u64) -> bool {
        self.image.symbols.function_at(target).is_some_and(|callee| facts::is_leaf(&callee.name))
    }

    /// `depth` is how far sp is below where it was on entry.
    fn stack_map(
        &mut self,
        address: u64,
        depth: i32,
        index: u32,
        arguments: &Bitmaps,
        locals: &Bitmaps,
    ) -> Result<StackMap> {
        if !(0..MAX_FRAME_BYTES / 2).contains(&depth) {
            bail!("its frame has {depth} bytes");
        }
        let (abi, layout, word) = (self.image.isa.abi(), self.layout(), self.module.word as i32);
        let size = depth + abi.pushed_by_call() as i32;
        let first_local = depth - layout.above_locals - locals.bits as i32 * word;
        let locals = if depth > layout.smallest { locals.words(index, self.allowance)? } else { Vec::new() };
        let locals = locals.into_iter().map(|k| first_local + k * word);
        let arguments = arguments
            .words(index, self.allowance)?
            .into_iter()
            .map(|k| size + layout.below_arguments + k * word);
        let roots = locals.chain(arguments).map(|offset| Location::Memory { base: abi.sp, offset }).collect();

        let mut frame = FrameRule::fixed(self.image.isa, size.into());
        match abi.link {
            Some(link) if depth == 0 => frame.return_address = Saved::At(Location::Register(link)),
            Some(_) => frame.return_address = Saved::FromCallerSp(-size),
            None => frame.saved.extend((depth > 0).then_some((abi.fp, Saved::FromCallerSp(-2 * word)))),
        }
        Ok(StackMap { address, frame: Some(frame), roots, ..StackMap::default() })
    }

    /// Their extents, and the slots in them that are for pointers.
    fn stack_objects(&mut self, function: &Function) -> Result<(Vec<Range<i32>>, Vec<i32>)> {
        let (mut objects, mut pointers) = (Vec::new(), Vec::new());
        let Some(offset) = function.stack_objects else {
            return Ok((objects, pointers));
        };
        let (module, layout, pushed) =
            (self.module, self.layout(), self.image.isa.abi().pushed_by_call() as i32);
        let mut reader = module.at(module.function_data, offset)?;
        let count = reader.uint(module.word, "their count")?;
        self.allowance.spend(count as usize)?;
        for _ in 0..count {
            let [offset, size, scanned, bitmap] = reader.array(|reader| reader.i32("a stack object"))?;
            let from = if offset < 0 { -pushed - layout.above_locals } else { layout.below_arguments };
            let start = from.saturating_add(offset);
            objects.push(start..start.saturating_add(size));
            // A negative size marks a program in place of the bitmap.
            let bits = scanned.clamp(0, MAX_OBJECT_BYTES) as u32 / module.word as u32;
            let bytes =
                module.at(module.constants, bitmap as u32)?.bytes(bits.div_ceil(8) as usize, "its bitmap")?;
            let words = Bitmaps { count: 1, bits, bytes }.words(0, self.allowance)?;
            pointers.extend(words.into_iter().map(|k| start.saturating_add(k * module.word as i32)));
        }
        objects.sort_by_key(|object| object.start);
        Ok((objects, pointers))
    }
}

/// A comparison that the compiler writes has one too. Before 1.20, a dictionary that no map lists comes first.
fn has_pointer_receiver(name: &str) -> bool {
    let is_method = |(owner, method): (&str, &str)| owner.contains("(*") && !method.contains(['.', '-', ']']);
    let is_comparison = name.starts_with("type:.eq.") || name.starts_with("type..eq.");
    !name.contains("[...]") && (is_comparison || name.rsplit_once(").").is_some_and(is_method))
}
