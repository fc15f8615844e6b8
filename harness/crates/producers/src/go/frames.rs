//! Makes a map for each of a function's calls, from the bitmaps of its arguments and locals.

use jitrig_model::bytes::set_bits;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameRule, Location, Saved, StackMap, StackObject};
use jitrig_targets::{Flow, Isa};

use super::functions::{Function, PcTable};
use super::module::Module;
use crate::opened::Allowance;

const MAX_FRAME_BYTES: i32 = 1 << 30;

/// The runtime's functions that never collect, at whose calls the index of bitmaps means nothing.
const LEAVES: [&str; 10] =
    ["gcWriteBarrier", "wbZero", "wbMove", "duffzero", "duffcopy", "udiv", "_div", "_divu", "_mod", "_modu"];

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
    pub allowance: &'a mut Allowance,
}

/// A function's listing, its maps and its stack objects.
type Read = (FunctionMaps, Vec<StackMap>, Vec<StackObject>);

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
        let objects = self.stack_objects(function).at("its stack objects")?;

        let mut maps = Vec::new();
        for call in self.image.instructions(symbol) {
            if matches!(call.flow, Flow::Call(target) if !target.is_some_and(|target| self.is_leaf(target.address())))
            {
                self.allowance.spend(objects.len())?;
                // Before the first index is set, the first bitmaps hold.
                let (depth, index) = (depths.at(call.end() - 1), indices.at(call.end() - 1).max(0) as u32);
                let map = self.stack_map(call.end(), depth, index, &arguments, &locals);
                maps.push(map.at(format_args!("the call at +{:#x}", call.address - address))?);
            }
        }
        let incoming = self.layout().below_arguments as u64 + u64::from(function.argument_bytes);
        Ok(Some((FunctionMaps { address, calls: maps.len(), incoming }, maps, objects)))
    }

    fn layout(&self) -> &'static Layout {
        &LAYOUTS.iter().find(|(isa, _)| *isa == self.image.isa).expect("every ISA has a layout").1
    }

    fn is_leaf(&self, target: u64) -> bool {
        let name =
            self.image.symbols.function_at(target).and_then(|callee| callee.name.strip_prefix("runtime."));
        // The linker names a trampoline `TARGET+OFFSET-trampN`, and barriers come in a numbered or lettered series.
        let name = name.and_then(|name| name.split(['+', '-']).next()).unwrap_or_default();
        LEAVES.contains(&name) || name.starts_with(LEAVES[0])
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

    fn stack_objects(&mut self, function: &Function) -> Result<Vec<StackObject>> {
        let Some(offset) = function.stack_objects else {
            return Ok(Vec::new());
        };
        let (layout, pushed) = (self.layout(), self.image.isa.abi().pushed_by_call() as i32);
        let mut reader = self.module.at(self.module.function_data, offset)?;
        let count = reader.uint(self.module.word, "their count")?;
        self.allowance.spend(count as usize)?;
        Ok(reader.repeat(count, |reader| {
            let [offset, size, _, _] = reader.array(|reader| reader.i32("a stack object"))?;
            let from = if offset < 0 { -pushed - layout.above_locals } else { layout.below_arguments };
            let start = i64::from(from) + i64::from(offset);
            Ok(StackObject { function: function.code.start, bytes: start..start + i64::from(size) })
        })?)
    }
}
