//! The zip archive that a Word or Excel file is, unpacked within a limit.

use std::io::{Cursor, Read};

use zip::ZipArchive;

use super::{Unreadable, damaged};

/// Of the parts that are read. Pictures do not count.
const MAX_UNPACKED: u64 = 24 << 20;

const MAX_PARTS: usize = 10_000;

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    /// By the part's number, in lower case.
    names: Vec<String>,
    room: u64,
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        // Each entry of the directory begins so, and the library keeps them all. It tries each ending that it finds.
        let has_over = |most, signature| memchr::memmem::find_iter(bytes, signature).nth(most).is_some();
        if has_over(MAX_PARTS, b"PK\x01\x02") || has_over(100, b"PK\x05\x06") {
            return Err(Unreadable::TooLarge);
        }
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let mut names = Vec::new();
        for number in 0..archive.len() {
            let part = archive.by_index_raw(number).map_err(damaged)?;
            if part.encrypted() {
                return Err(Unreadable::Encrypted);
            }
            names.push(String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase().replace('\\', "/"));
        }
        Ok(Self { archive, names, room: MAX_UNPACKED })
    }

    pub fn has(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.names.iter().any(|name| is_wanted(name))
    }

    /// Their numbers and names.
    pub fn parts(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<(usize, String)> {
        self.names.iter().cloned().enumerate().filter(|(_, name)| is_wanted(name)).collect()
    }

    pub fn unpack(&mut self, number: usize) -> Result<Vec<u8>, Unreadable> {
        let part = self.archive.by_index(number).map_err(damaged)?;
        let size = part.size();
        self.room = self.room.checked_sub(size).ok_or(Unreadable::TooLarge)?;
        let mut bytes = Vec::with_capacity(size as usize + 1);
        // A part may be larger than it says.
        part.take(size + 1).read_to_end(&mut bytes).map_err(damaged)?;
        if bytes.len() as u64 == size { Ok(bytes) } else { Err(Unreadable::Damaged) }
    }
}
