//! A Word document as text: a line for each paragraph or row, with tracked changes accepted.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;

use super::{Package, Text, Unreadable, damaged};

const MAX_DEPTH: usize = 256;

/// The parts that follow the body, by the start of their names, each with its heading.
const OTHER_PARTS: [(&str, &str); 5] = [
    ("word/header", "Header"),
    ("word/footer", "Footer"),
    ("word/footnotes", "Footnotes"),
    ("word/endnotes", "Endnotes"),
    ("word/comments", "Comments"),
];

pub fn is_main_part(name: &str) -> bool {
    name.starts_with("word/document") && name.ends_with(".xml")
}

pub fn read(package: &mut Package<'_>) -> Result<String, Unreadable> {
    let mut text = Text::default();
    for (number, _) in package.parts(is_main_part) {
        text.push(&text_of(&package.unpack(number)?)?)?;
    }
    for (start, heading) in OTHER_PARTS {
        for (number, _) in package.parts(|name| name.starts_with(start) && name.ends_with(".xml")) {
            let more = text_of(&package.unpack(number)?)?;
            if !more.trim().is_empty() {
                text.push(&format!("\n{heading}:\n{}\n", more.trim()))?;
            }
        }
    }
    Ok(text.0)
}

fn text_of(xml: &[u8]) -> Result<String, Unreadable> {
    let (xml, ..) = encoding_rs::UTF_8.decode(xml);
    let mut reader = Reader::from_str(&xml);
    reader.config_mut().expand_empty_elements = true;
    let mut walk = Walk::default();
    loop {
        match reader.read_event().map_err(damaged)? {
            Event::Start(_) if walk.depth == MAX_DEPTH => return Err(Unreadable::TooLarge),
            Event::Start(element) => walk.open(element.local_name().as_ref())?,
            Event::End(element) => walk.close(element.local_name().as_ref())?,
            Event::Text(words) if walk.is_in_text => walk.text.push(&words)?,
            Event::CData(words) if walk.is_in_text => walk.text.push(&words)?,
            Event::GeneralRef(name) if walk.is_in_text => match name.resolve_char_ref().map_err(damaged)? {
                Some(character) => walk.text.push(character.encode_utf8(&mut [0; 4]))?,
                None => walk.text.push(resolve_xml_entity(&name).ok_or(Unreadable::Damaged)?)?,
            },
            Event::Eof if walk.depth > 0 => return Err(Unreadable::Damaged),
            Event::Eof => return Ok(walk.text.0),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Walk {
    text: Text,
    depth: usize,
    /// The depth of the element whose content is being passed over.
    skipping: Option<usize>,
    open_cells: usize,
    is_in_text: bool,
}

impl Walk {
    fn open(&mut self, element: &str) -> Result<(), Unreadable> {
        self.depth += 1;
        match element {
            _ if self.skipping.is_some() => {}
            // What was deleted or moved away, a second copy of a text box, and a paragraph's tab stops.
            "del" | "moveFrom" | "pPrChange" | "Fallback" | "tabs" => self.skipping = Some(self.depth),
            "t" => self.is_in_text = true,
            "tab" => self.text.push("\t")?,
            "br" | "cr" => self.end_line()?,
            "noBreakHyphen" => self.text.push("-")?,
            "numPr" => self.text.push("- ")?,
            "tr" => self.text.push("| ")?,
            "tc" => self.open_cells += 1,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, element: &str) -> Result<(), Unreadable> {
        match element {
            _ if self.skipping.is_some() => self.skipping = self.skipping.filter(|depth| *depth < self.depth),
            "t" => self.is_in_text = false,
            "p" => self.end_line()?,
            "tc" => {
                self.open_cells = self.open_cells.saturating_sub(1);
                self.text.push("| ")?;
            }
            "tr" => {
                self.text.0.pop();
                self.end_line()?;
            }
            _ => {}
        }
        self.depth = self.depth.saturating_sub(1);
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), Unreadable> {
        self.text.push(if self.open_cells > 0 { " " } else { "\n" })
    }
}
