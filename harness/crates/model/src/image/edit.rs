//! Reads and changes an image's initial bytes.

use super::Image;
use crate::error::{Result, bail};

impl Image {
    /// Fails unless one segment holds all these bytes.
    pub fn check_inside(&self, address: u64, size: u64) -> Result<()> {
        let Some(segment) = self.segment_at(address) else {
            bail!("{address:#x} is outside the image");
        };
        match size.saturating_sub(segment.range().end - address) {
            0 => Ok(()),
            past => bail!("{size} bytes at {} end {past} outside the image", self.symbols.describe(address)),
        }
    }

    pub fn read(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.check_inside(address, size).ok()?;
        let stored = self.bytes_from(address).unwrap_or_default();
        let mut bytes = stored[..stored.len().min(size as usize)].to_vec();
        bytes.resize(size as usize, 0);
        Some(bytes)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.check_inside(address, bytes.len() as u64)?;
        let mut segments = self.segments.iter_mut();
        if let Some(segment) = segments.find(|segment| segment.range().contains(&address)) {
            let start = (address - segment.address) as usize;
            let end = start + bytes.len();
            segment.bytes.resize(segment.bytes.len().max(end), 0);
            segment.bytes[start..end].copy_from_slice(bytes);
        }
        Ok(())
    }
}
