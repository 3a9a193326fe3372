//! An Excel workbook as text: each sheet under its name, as CSV.

use std::borrow::Cow;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use calamine::{Data, DataRef, ExcelDateTime, Reader, Sheet, SheetType, SheetVisible, Xlsx};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Package, Text, Unreadable, damaged};

/// The most tags in the parts that calamine keeps in memory, by the ends of their names.
const MAX_TAGS: [(&str, usize); 4] =
    [("sharedstrings.xml", 1_000_000), ("styles.xml", 100_000), ("workbook.xml", 100_000), (".rels", 100_000)];

/// Excel allows 32,767 characters. calamine makes several copies of what stands between two tags.
const MAX_CELL: usize = 1 << 20;

pub fn read(package: &mut Package<'_>) -> Result<String, Unreadable> {
    let unpacked = unpacked(package)?;
    // Many sheets may name one large part.
    let allowance = unpacked.len() * 2 + (1 << 20);
    let mut workbook = Xlsx::new(Rationed { bytes: Cursor::new(unpacked), allowance }).map_err(damaged)?;
    let mut table = Table::default();
    for sheet in worksheets(workbook.sheets_metadata()) {
        table.begin_sheet(&sheet)?;
        // Cell by cell, since a range takes room for all the empty cells between two far corners.
        let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(damaged)?;
        while let Some(cell) = cells.next_cell().map_err(damaged)? {
            match cell.get_value() {
                DataRef::String(text) => table.add(cell.get_position(), text)?,
                DataRef::SharedString(text) => table.add(cell.get_position(), text)?,
                other => table.add(cell.get_position(), &shown(&other.clone().into()))?,
            }
        }
    }
    Ok(table.finish())
}

pub fn worksheets(sheets: &[Sheet]) -> Vec<Sheet> {
    sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect()
}

/// An archive of the parts that hold cells, not compressed, so that nothing in it can expand any further.
fn unpacked(package: &mut Package<'_>) -> Result<Vec<u8>, Unreadable> {
    let is_aside = |name: &str| {
        ["pivot", "drawings/", "charts/", "calcchain", "externallinks/"].iter().any(|word| name.contains(word))
    };
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (number, name) in package.parts(|name| (name.ends_with(".xml") || name.ends_with(".rels")) && !is_aside(name)) {
        let xml = package.unpack(number)?;
        if MAX_TAGS.iter().any(|(end, most)| name.ends_with(end) && memchr::memchr_iter(b'<', &xml).count() > *most) {
            return Err(Unreadable::TooLarge);
        }
        if xml.chunks_exact(MAX_CELL).any(|stretch| !stretch.contains(&b'<')) {
            return Err(Unreadable::TooLarge);
        }
        archive.start_file(name, stored).map_err(damaged)?;
        archive.write_all(&xml).map_err(damaged)?;
    }
    Ok(archive.finish().map_err(damaged)?.into_inner())
}

/// Fails once so many bytes have been read from it.
struct Rationed {
    bytes: Cursor<Vec<u8>>,
    allowance: usize,
}

impl Read for Rationed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.allowance = self.allowance.checked_sub(count).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(count)
    }
}

impl Seek for Rationed {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}

/// Takes cells in reading order. Empty rows are left out, and empty cells keep the others in their columns.
#[derive(Default)]
pub struct Table {
    text: Text,
    /// The row and column of the sheet's last cell.
    last: Option<(u32, u32)>,
}

impl Table {
    pub fn begin_sheet(&mut self, sheet: &Sheet) -> Result<(), Unreadable> {
        self.last = None;
        let gap = if self.text.0.is_empty() { "" } else { "\n\n" };
        let hidden = if sheet.visible == SheetVisible::Visible { "" } else { " (hidden)" };
        self.text.push(&format!("{gap}Sheet: {}{hidden}", sheet.name))
    }

    pub fn add(&mut self, (row, column): (u32, u32), shown: &str) -> Result<(), Unreadable> {
        if shown.len() > MAX_CELL {
            return Err(Unreadable::TooLarge);
        }
        if shown.is_empty() {
            return Ok(());
        }
        let from = match self.last.replace((row, column)) {
            Some(last) if last.0 == row && last.1 < column => last.1,
            _ => self.text.push("\n").map(|()| 0)?,
        };
        (from..column).try_for_each(|_| self.text.push(","))?;
        if shown.contains([',', '"', '\n', '\r']) {
            return self.text.push(&format!("\"{}\"", shown.replace('"', "\"\"")));
        }
        self.text.push(shown)
    }

    pub fn finish(self) -> String {
        self.text.0
    }
}

pub fn shown(value: &Data) -> Cow<'_, str> {
    match value {
        Data::String(text) => text.into(),
        // Excel shows fifteen digits, which hides the error of a binary fraction.
        Data::Float(number) if number.fract() != 0.0 => {
            format!("{number:.14e}").parse().unwrap_or(*number).to_string().into()
        }
        Data::Bool(is_true) => if *is_true { "TRUE" } else { "FALSE" }.into(),
        Data::DateTime(moment) => moment_as_text(moment).into(),
        other => other.to_string().into(),
    }
}

fn moment_as_text(moment: &ExcelDateTime) -> String {
    /// The first day of the year 10000.
    const END_OF_DAYS: f64 = 2_958_466.0;
    let days = moment.as_f64();
    if !(0.0..END_OF_DAYS).contains(&days) {
        return days.to_string();
    }
    if moment.is_duration() || days < 1.0 {
        let seconds = (days * 86_400.0).round() as u64;
        return format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}
