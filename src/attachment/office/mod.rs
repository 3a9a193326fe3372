//! Word and Excel files as text. The libraries trust a file, so each is weighed before they see it.

mod old_workbook;
mod package;
mod word;
mod workbook;

use std::io::Cursor;

use cfb::CompoundFile;

use self::package::Package;
use super::{MAX_TEXT, Unreadable};

/// About the most memory that reading one file takes.
pub const ROOM: usize = 96 << 20;

pub fn read_zip(bytes: &[u8]) -> Result<String, Unreadable> {
    let mut package = Package::open(bytes)?;
    if package.has(word::is_main_part) {
        Some(word::read(&mut package)?).filter(|text| !text.trim().is_empty()).ok_or(Unreadable::NoText)
    } else if package.has(|name| name.ends_with("workbook.xml")) {
        workbook::read(&mut package)
    } else {
        Err(Unreadable::Format)
    }
}

pub fn read_compound(bytes: Vec<u8>) -> Result<String, Unreadable> {
    let size = bytes.len();
    let file = CompoundFile::open(Cursor::new(bytes)).map_err(damaged)?;
    if file.is_stream("EncryptedPackage") {
        return Err(Unreadable::Encrypted);
    }
    let stream = ["Workbook", "Book"].into_iter().find(|name| file.is_stream(name)).ok_or(Unreadable::Format)?;
    old_workbook::read(file, stream, size)
}

fn damaged<E>(_: E) -> Unreadable {
    Unreadable::Damaged
}

/// A file's text, within its limit.
#[derive(Default)]
struct Text(String);

impl Text {
    fn push(&mut self, more: &str) -> Result<(), Unreadable> {
        if self.0.len() + more.len() > MAX_TEXT {
            return Err(Unreadable::TooLarge);
        }
        self.0.push_str(more);
        Ok(())
    }
}
