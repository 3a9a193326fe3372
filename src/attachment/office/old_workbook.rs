//! A workbook of Excel 97 to 2003. calamine builds all of it at once, with a copy of a shared string for each cell
//! and the text of each formula, so its records are weighed first and its formulas are cut down to their results.

use std::collections::HashSet;
use std::io::{Cursor, Read, Write};
use std::ops::Range;

use calamine::{Reader, Xls, XlsError, XlsOptions};
use cfb::CompoundFile;

use super::workbook::{Table, shown, worksheets};
use super::{MAX_TEXT, Unreadable, damaged};

/// With the empty ones between the others.
const MAX_CELLS: usize = 600_000;

const MAX_SHEETS: usize = 1000;

const FORMULA: usize = 0x06;
const END: usize = 0x0A;
const PASSWORD: usize = 0x2F;
const CONTINUATION: usize = 0x3C;
const SHEET: usize = 0x85;
const NUMBERS: usize = 0xBD;
const SHARED_STRINGS: usize = 0xFC;
const SHARED_STRING_CELL: usize = 0xFD;
const BEGINNING: usize = 0x809;

/// A record's type, and where its data is.
type Record = (usize, Range<usize>);

pub fn read(mut file: CompoundFile<Cursor<Vec<u8>>>, stream: &str, file_size: usize) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    file.open_stream(stream).map_err(damaged)?.take(file_size as u64).read_to_end(&mut bytes).map_err(damaged)?;
    drop(file);
    weigh_and_cut(&mut bytes)?;
    let mut cut = CompoundFile::create(Cursor::new(Vec::new())).map_err(damaged)?;
    cut.create_stream(stream)
        .and_then(|mut stream| stream.write_all(&bytes).and_then(|()| stream.flush()))
        .map_err(damaged)?;
    drop(bytes);

    let mut options = XlsOptions::default();
    options.max_cells = MAX_CELLS;
    let mut workbook = Xls::new_with_options(cut.into_inner(), options).map_err(|error| match error {
        XlsError::CellLimitExceeded { .. } => Unreadable::TooLarge,
        _ => Unreadable::Damaged,
    })?;
    let mut table = Table::default();
    for sheet in worksheets(workbook.sheets_metadata()) {
        table.begin_sheet(&sheet)?;
        let range = workbook.worksheet_range(&sheet.name).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        for (row, column, value) in range.used_cells() {
            table.add((top + row as u32, left + column as u32), &shown(value))?;
        }
    }
    Ok(table.finish())
}

fn weigh_and_cut(bytes: &mut [u8]) -> Result<(), Unreadable> {
    let (mut lengths, mut sheets, mut beginnings) = (Vec::new(), Vec::new(), HashSet::new());
    let (mut at, mut depth, mut cells, mut text) = (0, 0_usize, 0, 0);
    while let Some((kind, data)) = record_at(bytes, at) {
        let field = |offset, width| number(&bytes[data.clone()], offset, width).ok_or(Unreadable::Damaged);
        match kind {
            PASSWORD => return Err(Unreadable::Encrypted),
            BEGINNING => {
                beginnings.extend((depth == 0).then_some(at));
                depth += 1;
            }
            END => depth = depth.saturating_sub(1),
            SHEET => sheets.push(field(0, 4)?),
            SHARED_STRINGS if !lengths.is_empty() => return Err(Unreadable::Damaged),
            SHARED_STRINGS => lengths = string_lengths(bytes, data.clone()).ok_or(Unreadable::Damaged)?,
            SHARED_STRING_CELL => text += lengths.get(field(6, 4)?).ok_or(Unreadable::Damaged)?,
            NUMBERS => cells += data.len() / 6,
            // The length of its tokens.
            FORMULA => bytes[data.clone()].get_mut(20..22).ok_or(Unreadable::Damaged)?.fill(0),
            _ => {}
        }
        cells += usize::from(kind != 0);
        if cells > MAX_CELLS || text > MAX_TEXT || sheets.len() > MAX_SHEETS {
            return Err(Unreadable::TooLarge);
        }
        at = data.end;
    }
    // Otherwise calamine would read records that have not been weighed, or the same ones many times.
    if sheets.iter().all(|start| beginnings.remove(start)) { Ok(()) } else { Err(Unreadable::Damaged) }
}

fn record_at(bytes: &[u8], at: usize) -> Option<Record> {
    let data = at + 4..at + 4 + number(bytes, at + 2, 2)?;
    (data.end <= bytes.len()).then_some((number(bytes, at, 2)?, data))
}

/// Little-endian.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// In characters, of each shared string. The table goes on in the records that follow it, even in mid-string.
fn string_lengths(bytes: &[u8], mut rest: Range<usize>) -> Option<Vec<usize>> {
    let after =
        |rest: &Range<usize>| record_at(bytes, rest.end).filter(|next| next.0 == CONTINUATION).map(|next| next.1);
    let take = |rest: &mut Range<usize>, width| {
        let found = number(&bytes[rest.clone()], 0, width)?;
        rest.start += width;
        Some(found)
    };
    take(&mut rest, 4).and(take(&mut rest, 4))?;
    let mut lengths = Vec::new();
    while lengths.len() <= MAX_CELLS {
        if rest.is_empty() {
            let Some(next) = after(&rest) else { return Some(lengths) };
            rest = next;
        }
        let (length, mut flags) = (take(&mut rest, 2)?, take(&mut rest, 1)?);
        let runs = if flags & 8 == 0 { 0 } else { take(&mut rest, 2)? };
        let mut trailer = runs * 4 + if flags & 4 == 0 { 0 } else { take(&mut rest, 4)? };
        let mut left = length;
        loop {
            let width = 1 + (flags & 1);
            let here = left.min(rest.len() / width);
            (rest.start, left) = (rest.start + here * width, left - here);
            if left == 0 {
                break;
            }
            rest = after(&rest)?;
            flags = take(&mut rest, 1)?;
        }
        while trailer > rest.len() {
            trailer -= rest.len();
            rest = after(&rest)?;
        }
        rest.start += trailer;
        lengths.push(length);
    }
    None
}
