//! Files that are one compiler's from end to end: each is read alone, and none is run.

use jitrig_link::{Object, ObjectFile};
use jitrig_model::error::{Context, Error, Result, bail};

use crate::load::Unit;
use crate::{ALL, Producer};

fn claimant(file: &ObjectFile) -> Option<&'static dyn Producer> {
    maker(file, file.object().ok().flatten().as_ref())
}

pub(crate) fn maker(file: &ObjectFile, object: Option<&Object>) -> Option<&'static dyn Producer> {
    ALL.iter().copied().find(|producer| producer.claims(&file.bytes, object))
}

/// `None` if no producer claims the file, which is then for the linker.
pub(crate) fn open(file: &ObjectFile) -> Option<Result<Unit>> {
    Some(open_as(claimant(file)?, file))
}

pub(crate) fn open_as(producer: &dyn Producer, file: &ObjectFile) -> Result<Unit> {
    let opened = producer.open(file).at(format_args!("{}: it is from {}", file.name, producer.name()));
    opened.map(|(mut image, maps)| {
        image.producer = Some(producer.name());
        Unit { name: file.name.clone(), image, maps: vec![maps] }
    })
}

pub(crate) fn refuse_to_run(files: &[ObjectFile]) -> Result<()> {
    let claimed = files.iter().find_map(|file| Some((file, claimant(file)?)));
    claimed
        .map_or(Ok(()), |(file, producer)| Err(cannot_run(&file.name, &format!("from {}", producer.name()))))
}

pub(crate) fn refuse_to_link(files: &[ObjectFile]) -> Result<()> {
    match files.iter().find_map(|file| Some((file, claimant(file)?))) {
        Some((file, producer)) => {
            bail!("{}: it is from {}, and cannot be linked with other files", file.name, producer.name())
        }
        None => Ok(()),
    }
}

pub(crate) fn cannot_run(file: &str, what: &str) -> Error {
    Error::new(format_args!(
        "{file}: it is {what}, whose code jitrig cannot run; `jitrig verify` checks maps without running"
    ))
}

/// The file's code, for a producer that claims it. The error does not name the file.
pub(crate) fn object_in(file: &ObjectFile) -> Result<Object<'_>> {
    match file.object() {
        Ok(Some(object)) => Ok(object),
        Ok(None) => bail!("it is in no known container"),
        Err(error) => {
            bail!("{}", error.to_string().strip_prefix(&format!("{}: ", file.name)).unwrap_or_default())
        }
    }
}

/// Bounds the work on tables that may be shared, so that it stays in proportion to their file.
pub(crate) struct Allowance(u64);

impl Allowance {
    pub fn for_file(file: &ObjectFile) -> Self {
        Allowance(2 * file.bytes.len() as u64 + (1 << 20))
    }

    pub fn spend(&mut self, work: usize) -> Result<()> {
        let Some(left) = self.0.checked_sub(work as u64) else {
            bail!("its tables unpack to far more than any compiler's do");
        };
        self.0 = left;
        Ok(())
    }
}
