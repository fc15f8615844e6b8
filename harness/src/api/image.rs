//! Code under test, as users build it.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{self, Access, Segment, Symbol, SymbolKind};
use jitrig_model::{input, safepoints};
use jitrig_targets::relocation::{Origin, Relocation, Target};
use jitrig_targets::{CodeAddress, Isa};
use rustc_hash::FxHashSet;

use super::{Check, MapReader, MapRules, Safepoint, Verify};

/// The most code that can be added, and the most data. Data starts this far above the code.
const MAX_BYTES: u64 = 128 << 20;
const ALIGNMENT: usize = 16;

/// Code and data at their final addresses, with their stack maps.
#[derive(Clone)]
pub struct Image(pub(super) image::Image);

impl Image {
    /// Starts an image that is made of bytes.
    pub fn builder(isa: Isa) -> ImageBuilder {
        ImageBuilder::around(image::Image::new(isa))
    }

    /// Starts an image by linking ELF objects, archives, executables or shared objects, with the
    /// LLVM or OCaml maps that they hold. `entry` is taken from an archive if need be.
    ///
    /// # Errors
    ///
    /// If a file cannot be read or linked.
    pub fn link(paths: &[impl AsRef<Path>], entry: &str) -> Result<ImageBuilder> {
        let read = |path: &Path| {
            input::refuse_pipe(path).at(path.display())?;
            ObjectFile::read(path)
        };
        let files = paths.iter().map(|path| read(path.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut image = jitrig_producers::load(&files, &[entry], None)?;
        image.name_patch_sites();
        Ok(ImageBuilder::around(image))
    }

    /// Sets up a run that calls the function `entry`.
    pub fn check(&self, entry: &str) -> Check<'_> {
        Check::new(self, entry)
    }

    /// Sets up a check of every function's maps on every path, which runs nothing.
    pub fn verify(&self) -> Verify<'_> {
        Verify::new(self)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Image");
        fields.field("isa", &self.0.isa).finish_non_exhaustive()
    }
}

/// Lays out code and data, as a JIT's own linker would. Each piece starts at a 16-byte boundary.
#[derive(Clone, Debug)]
pub struct ImageBuilder {
    /// Its last two segments are the added code and the added data.
    image: Image,
    /// How many symbols came from objects.
    linked_symbols: usize,
    safepoints: Vec<Safepoint>,
    interruptible: Vec<(Safepoint, u64)>,
}

impl ImageBuilder {
    fn around(mut image: image::Image) -> Self {
        let start = image.free_address();
        image.segments.extend([
            Segment::new(start, Vec::new(), Access::WRITABLE_CODE),
            Segment::new(start + MAX_BYTES + PAGE, Vec::new(), Access::DATA),
        ]);
        ImageBuilder {
            linked_symbols: image.symbols.iter().count(),
            image: Image(image),
            safepoints: Vec::new(),
            interruptible: Vec::new(),
        }
    }

    /// Adds a function, and gives its address.
    ///
    /// # Errors
    ///
    /// If it is empty, its name is taken, or the code would pass 128 MiB.
    pub fn function(&mut self, name: &str, bytes: &[u8]) -> Result<u64> {
        self.refuse_taken(name)?;
        let start = self.code(bytes).at(name)?;
        self.name(name, start..start + bytes.len() as u64)?;
        Ok(start)
    }

    /// Adds code that holds several functions, and gives its address. [`name`](Self::name) each.
    ///
    /// # Errors
    ///
    /// If the code would pass 128 MiB.
    pub fn code(&mut self, bytes: &[u8]) -> Result<u64> {
        let [code, _] = self.added();
        append(code, bytes)
    }

    /// Where the next function or code will start.
    pub fn next_address(&self) -> u64 {
        let segments = &self.image.0.segments;
        let end = segments[segments.len() - 2].range().end;
        end.next_multiple_of(ALIGNMENT as u64)
    }

    /// Makes a function of part of the code. On ARM, an odd start means Thumb.
    ///
    /// # Errors
    ///
    /// If the name is taken, or the range is empty or not in the code.
    pub fn name(&mut self, name: &str, code: Range<u64>) -> Result<()> {
        self.refuse_taken(name)?;
        let image = &mut self.image.0;
        let entry = CodeAddress::new(image.isa, code.start);
        let address = entry.address();
        if code.is_empty() {
            bail!("the function `{name}` is empty");
        }
        let size = code.end - address;
        image.check_inside(address, size).at(name)?;
        if !image.segment_at(address).is_some_and(|s| s.access.execute) {
            bail!("{name}: {address:#x} is data");
        }
        self.define(name, address, size, SymbolKind::Function { thumb: entry.is_thumb() });
        Ok(())
    }

    /// Adds writable data that never moves, and gives its address.
    ///
    /// # Errors
    ///
    /// If the name is taken, or the data would pass 128 MiB.
    pub fn data(&mut self, name: &str, bytes: &[u8]) -> Result<u64> {
        self.refuse_taken(name)?;
        let [_, data] = self.added();
        let address = append(data, bytes).at(name)?;
        self.define(name, address, bytes.len() as u64, SymbolKind::Data);
        Ok(address)
    }

    /// The address at which the runtime's function `name` is called. It lies just below the code.
    ///
    /// # Errors
    ///
    /// If the image defines that name, or has 16,000 imports already.
    pub fn import(&mut self, name: &str) -> Result<u64> {
        let known = self.image.0.symbols.named(name);
        if known.is_some_and(|symbol| symbol.kind != SymbolKind::Import) {
            self.refuse_taken(name)?;
        }
        self.image.0.import(name)
    }

    /// The address of a function, import or data. A Thumb function's is odd.
    ///
    /// # Errors
    ///
    /// If there is no such name.
    pub fn address(&self, name: &str) -> Result<u64> {
        Ok(self.image.0.symbols.require(name)?.entry().bits())
    }

    /// The relocated bytes of a symbol, such as a map table in a linked object. One that has no
    /// size runs to the end of its segment.
    ///
    /// # Errors
    ///
    /// If the image does not define it.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let image = &self.image.0;
        let symbol = image.symbols.require(name)?;
        let bytes = match symbol.size {
            0 => image.bytes_from(symbol.address).map(<[u8]>::to_vec),
            size => image.read(symbol.address, size),
        };
        bytes.ok_or("it has no bytes in the image").at(name)
    }

    /// Overwrites code or data.
    ///
    /// # Errors
    ///
    /// If the bytes are not all in the image.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.image.0.write(address, bytes)
    }

    /// Makes the field at `address` refer to `target + addend`, as the ELF relocation with this type
    /// number would. For a call, that is 4 with an addend of -4 on x86-64, 283 on ARM64, and 28 with
    /// -8 on ARM.
    ///
    /// # Errors
    ///
    /// If the target is out of reach, or the type needs a GOT or thread-local data.
    pub fn relocate(&mut self, address: u64, elf_type: u32, target: u64, addend: i64) -> Result<()> {
        let image = &mut self.image.0;
        let place = format!("relocation {elf_type} at {}", image.symbols.describe(address));
        let direct = Relocation::of(image.isa, elf_type)
            .filter(|r| matches!(r.target, Target::Symbol | Target::Address));
        let target = target.wrapping_add_signed(addend);
        let (relocation, value) = match direct.map(|relocation| (relocation, relocation.origin)) {
            Some((relocation, Origin::Zero)) => (relocation, target),
            Some((relocation, Origin::Place)) => (relocation, target.wrapping_sub(address)),
            Some((relocation, Origin::Page)) => {
                let pages = (target / PAGE).wrapping_sub(address / PAGE);
                (relocation, pages.wrapping_mul(PAGE))
            }
            _ => bail!("{place}: it is no absolute or pc-relative type of {}", image.isa),
        };
        let field = image.read(address, relocation.size() as u64);
        let mut field = field.ok_or("it is outside the image").at(&place)?;
        (relocation.store(&mut field, address, value as i64)).at(&place)?;
        image.write(address, &field)
    }

    /// Adds a map. It replaces one that a linked object has for the same address.
    pub fn safepoint(&mut self, safepoint: Safepoint) -> &mut Self {
        self.safepoints.push(safepoint);
        self
    }

    /// Lets the collector stop the thread before any instruction from `map`'s address up to `end`.
    /// `map` describes the frame as it is at each, and any register may be a root.
    pub fn interruptible(&mut self, map: Safepoint, end: u64) -> &mut Self {
        self.interruptible.push((map, end));
        self
    }

    /// Adds the maps that `reader` finds in `bytes`, and holds the whole image to its rules.
    ///
    /// # Errors
    ///
    /// The reader's.
    pub fn maps(&mut self, reader: &dyn MapReader, bytes: &[u8], base: u64) -> Result<()> {
        self.safepoints.extend(reader.read(bytes, base)?);
        self.rules(reader.rules());
        Ok(())
    }

    /// Says what the maps' format demands.
    pub fn rules(&mut self, rules: MapRules) -> &mut Self {
        self.image.0.rules = rules;
        self
    }

    /// Gives a register its value on entry, such as the address of a thread's state.
    ///
    /// # Errors
    ///
    /// If there is no such register, or it is sp.
    pub fn register(&mut self, name: &str, value: u64) -> Result<()> {
        let image = &mut self.image.0;
        let register = safepoints::register(image.isa, name)?;
        (image.registers).push((register, image.word_for(value as i64)?));
        Ok(())
    }

    /// Names the registers that the code preserves, if they are not the C convention's.
    ///
    /// # Errors
    ///
    /// If there is no such register, or it is sp.
    pub fn callee_saved(&mut self, names: &[&str]) -> Result<()> {
        let image = &mut self.image.0;
        let registers = names.iter().map(|name| safepoints::register(image.isa, name));
        image.convention.callee_saved = registers.collect::<Result<_>>()?;
        Ok(())
    }

    /// Finishes the image.
    ///
    /// # Errors
    ///
    /// If a safepoint is not in the code, shares its address, names a bad location, or has a frame
    /// that is neither stated nor evident from the code; or if interruptible ranges overlap.
    pub fn build(self) -> Result<Image> {
        let Image(mut image) = self.image;
        image.segments.retain(|segment| segment.size > 0);
        jitrig_link::complete_unwinding(&mut image, self.linked_symbols);
        let mut stated = FxHashSet::default();
        let mut resolved = Vec::new();
        for Safepoint { address, record } in &self.safepoints {
            let address = CodeAddress::new(image.isa, *address).address();
            let place = format!("the safepoint at {}", image.symbols.describe(address));
            if !stated.insert(address) {
                bail!("{place}: there is another at the same address");
            }
            resolved.push(record.resolve_at(&image, address).at(place)?);
        }
        (image.safepoints).retain(|linked| !stated.contains(&linked.address));
        image.safepoints.append(&mut resolved);
        for (Safepoint { address, record }, end) in &self.interruptible {
            let [start, end] = [*address, *end].map(|bits| CodeAddress::new(image.isa, bits).address());
            let place = format!("the interruptible code from {}", image.symbols.describe(start));
            record.add_for(&mut image, start..end).at(place)?;
        }
        Ok(Image(image))
    }

    fn added(&mut self) -> &mut [Segment; 2] {
        let segments = self.image.0.segments.last_chunk_mut();
        segments.expect("a builder starts with two segments")
    }

    fn refuse_taken(&self, name: &str) -> Result<()> {
        match self.image.0.symbols.named(name) {
            Some(_) => bail!("the name `{name}` is taken"),
            None => Ok(()),
        }
    }

    fn define(&mut self, name: &str, address: u64, size: u64, kind: SymbolKind) {
        self.image.0.symbols.add(Symbol { name: name.to_owned(), address, size, kind });
    }
}

fn append(segment: &mut Segment, bytes: &[u8]) -> Result<u64> {
    let start = segment.bytes.len().next_multiple_of(ALIGNMENT);
    if (start + bytes.len()) as u64 > MAX_BYTES {
        bail!("it takes the image past its limit of {} MiB", MAX_BYTES >> 20);
    }
    segment.bytes.resize(start, 0);
    segment.bytes.extend(bytes);
    segment.size = segment.bytes.len() as u64;
    Ok(segment.address + start as u64)
}
