//! Chooses the objects to link: every plain file, and the archive members that they need.

use goblin::archive::{Archive, MAGIC};
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::image::{Image, SymbolKind};
use jitrig_model::text;
use jitrig_targets::Isa;
use rustc_hash::{FxHashMap, FxHashSet};

use super::object::{Container, Object, slice};
use super::{ObjectFile, coff, elf, foreign, mach_o};

const THIN_MAGIC: &[u8] = b"!<thin>\n";

pub struct Inputs<'a> {
    files: &'a [ObjectFile],
    objects: Vec<Object<'a>>,
    members: Vec<Object<'a>>,
}

impl<'a> Inputs<'a> {
    pub fn parse(files: &'a [ObjectFile]) -> Result<Self> {
        let (inputs, unreadable) = Self::parse_what_is_readable(files)?;
        unreadable.into_iter().next().map_or(Ok(inputs), Err)
    }

    /// Also gives the errors of the archives' members that are left out.
    pub fn parse_what_is_readable(files: &'a [ObjectFile]) -> Result<(Self, Vec<Error>)> {
        let (mut objects, mut members, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        for ObjectFile { name, bytes } in files {
            if bytes.starts_with(MAGIC) {
                for member in parse_members(name, bytes)? {
                    members.extend(member.map_err(|error| unreadable.push(error)));
                }
            } else if bytes.starts_with(THIN_MAGIC) {
                bail!("{name}: it is a thin archive, which only names its members; pass those");
            } else if let Some(object) = parse_object(name.clone(), bytes)? {
                objects.push(object);
            } else if bytes.is_empty() {
                bail!("{name}: it is empty");
            } else {
                bail!("{name}: it is not an ELF file, a Mach-O or COFF object, or a static archive");
            }
        }
        Ok((Inputs { files, objects, members }, unreadable))
    }

    /// How many objects are in no archive. They come first, also among those selected.
    pub fn plain_files(&self) -> usize {
        self.objects.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Object<'a>> {
        self.objects.iter().chain(&self.members)
    }

    pub fn into_all(self) -> impl Iterator<Item = Object<'a>> {
        self.objects.into_iter().chain(self.members)
    }

    pub fn isa(&self) -> Result<Isa> {
        match self.objects.first().or(self.members.first()) {
            Some(first) => Ok(first.isa),
            None => bail!("{}: there is no ELF object to load", self.names()),
        }
    }

    /// The order of files does not matter, except that the first member to define a name wins.
    pub fn select(self, image: &Image, wanted: &[&str]) -> Result<Vec<Object<'a>>> {
        let mut definers = FxHashMap::default();
        for (index, member) in self.members.iter().enumerate() {
            for name in definitions(member) {
                definers.entry(name).or_insert(index);
            }
        }
        let mut defined: FxHashSet<_> = self.objects.iter().flat_map(definitions).collect();
        let mut needed: Vec<_> = self.objects.iter().flat_map(Object::needs).collect();
        needed.extend(wanted);
        let in_image = |name| (image.symbols.named(name)).is_some_and(|s| s.kind != SymbolKind::Import);
        let mut taken = vec![false; self.members.len()];
        while let Some(name) = needed.pop() {
            if let Some(&index) = definers.get(name)
                && !defined.contains(name)
                && !in_image(name)
            {
                taken[index] = true;
                defined.extend(definitions(&self.members[index]));
                needed.extend(self.members[index].needs());
            }
        }
        if let Some(name) = wanted.first()
            && self.objects.is_empty()
            && !taken.contains(&true)
            && !in_image(name)
        {
            let nearest = text::suggestion(name, self.members.iter().flat_map(definitions));
            bail!("{}: no member defines `{name}`{nearest}", self.names());
        }
        let members = self.members.into_iter().zip(taken);
        let members = members.filter_map(|(member, taken)| taken.then_some(member));
        Ok(self.objects.into_iter().chain(members).collect())
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.files.iter().map(|file| file.name.as_str()).collect();
        names.join(", ")
    }
}

/// Whether a file that starts so is an archive, or native code in any container.
pub fn holds_machine_code(start: &[u8]) -> bool {
    start.starts_with(MAGIC) || start.starts_with(THIN_MAGIC) || foreign::is_native(start)
}

fn definitions<'a>(object: &'a Object) -> impl Iterator<Item = &'a str> {
    object.definitions().map(|(name, _)| name)
}

/// `None` if the bytes are in no known format for code.
pub(super) fn parse_object(name: String, bytes: &[u8]) -> Result<Option<Object<'_>>> {
    let Some((container, isa)) = foreign::identify(bytes).at(&name)? else {
        return Ok(None);
    };
    let parse = match container {
        Container::Elf => elf::parse,
        Container::MachO => mach_o::parse,
        Container::Coff => coff::parse,
    };
    parse(name.clone(), isa, bytes).at(name).map(Some)
}

/// Members that are no code at all, such as a compiler's metadata, are passed over.
fn parse_members<'a>(name: &str, bytes: &'a [u8]) -> Result<Vec<Result<Object<'a>>>> {
    let archive = Archive::parse(bytes).at(format_args!("{name}: the archive is truncated or malformed"))?;
    let mut members = Vec::new();
    for member in (0..).map_while(|index| archive.get_at(index)) {
        let name = format!("{name}({})", member.extended_name());
        let bytes = slice(bytes, member.offset, member.size() as u64).at(&name);
        members.extend(bytes.and_then(|bytes| parse_object(name, bytes)).transpose());
    }
    Ok(members)
}
