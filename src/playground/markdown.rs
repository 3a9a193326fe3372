//! An agent's Markdown as HTML that can run nothing and load nothing.

use std::collections::HashSet;
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};
use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Alignment, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream};

pub const MAX_TEXT: usize = 256 << 10;

/// Sanitising takes time by the square of the depth.
const MAX_DEPTH: usize = 32;

/// The sanitiser builds a tree, in which each takes some hundred bytes.
const MAX_EVENTS: usize = 50_000;

/// For each `&` or Latin-1 sign that it writes, the sanitiser reads on to the next tag.
const MAX_REREAD: usize = 1 << 30;

static SANITISER: LazyLock<Builder<'static>> = LazyLock::new(|| {
    let mut builder = Builder::default();
    builder.url_schemes(HashSet::from(["http", "https", "mailto", "data"])).url_relative(UrlRelative::Deny);
    builder.attribute_filter(|tag, attribute, value| {
        let is_inline_link =
            (tag, attribute) == ("a", "href") && url::Url::parse(value).is_ok_and(|url| url.scheme() == "data");
        (!is_inline_link).then_some(value.into())
    });
    builder.set_tag_attribute_value("a", "target", "_blank");
    for block in ["p", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "table"] {
        builder.set_tag_attribute_value(block, "dir", "auto");
    }
    builder
});

/// `None` for text that is too long, too deep or too full of markup, which the page shows as it is.
pub fn render(text: &str) -> Option<String> {
    // The parser fills up short rows, so a few bytes can stand for a great many cells.
    if text.len() > MAX_TEXT || most_cells(text) > (text.len() / 2).min(MAX_EVENTS) {
        return None;
    }
    let mut page = Page::default();
    for event in TextMergeStream::new(Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)) {
        page.add(event);
        if page.open.len() > MAX_DEPTH || page.events.len() > MAX_EVENTS {
            return None;
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, page.events.into_iter());
    let reread = |run: &str| run.bytes().filter(|byte| matches!(byte, b'&' | 0xC2)).count().saturating_mul(run.len());
    (html.split('<').map(reread).fold(0, usize::saturating_add) <= MAX_REREAD)
        .then(|| SANITISER.clean(&html).to_string())
}

/// No fewer than the cells of the text's tables. A table has a row of dashes, and ends at a blank line at the latest.
fn most_cells(text: &str) -> usize {
    let (mut cells, mut columns) = (0, 0);
    for line in text.lines() {
        if line.bytes().all(|byte| byte == b' ') {
            columns = 0;
        }
        for row in line.split('\r') {
            if row.chars().all(|c| "|-:>".contains(c) || c.is_whitespace()) && row.contains('|') {
                columns = columns.max(row.split('|').filter(|cell| cell.contains(['-', ':'])).count());
            }
            // The row of dashes counts for the heading.
            cells += columns;
        }
    }
    cells
}

#[derive(Default)]
struct Page<'a> {
    events: Vec<Event<'a>>,
    /// What closes each element that is open.
    open: Vec<TagEnd>,
    /// Of the table that is open, and the column that comes next.
    alignments: Vec<Alignment>,
    column: usize,
}

impl<'a> Page<'a> {
    fn add(&mut self, event: Event<'a>) {
        match event {
            Event::Start(tag) => self.start(harmless(tag)),
            Event::End(_) => self.end(),
            Event::Html(markup) | Event::InlineHtml(markup) => self.events.push(Event::Text(markup)),
            Event::Text(text) => self.text(text),
            other => self.events.push(other),
        }
    }

    fn start(&mut self, tag: Tag<'a>) {
        self.open.push(tag.to_end());
        match &tag {
            Tag::Table(alignments) => self.alignments.clone_from(alignments),
            Tag::TableHead | Tag::TableRow => self.column = 0,
            Tag::TableCell => return self.start_cell(),
            _ => {}
        }
        self.events.push(Event::Start(tag));
    }

    /// The writer would align with `style`, which the page's policy forbids.
    fn start_cell(&mut self) {
        let name = if self.open.contains(&TagEnd::TableHead) { "th" } else { "td" };
        let align = match self.alignments.get(self.column) {
            Some(Alignment::Center) => r#" align="center""#,
            Some(Alignment::Right) => r#" align="right""#,
            _ => "",
        };
        self.column += 1;
        self.events.push(Event::InlineHtml(format!("<{name}{align}>").into()));
    }

    fn end(&mut self) {
        // A link with no words, as an image with no description becomes, shows its address.
        if let Some(Event::Start(Tag::Link { dest_url, .. })) = self.events.last() {
            self.events.push(Event::Text(dest_url.clone()));
        }
        self.events.extend(self.open.pop().map(Event::End));
    }

    /// Makes links of bare web addresses.
    fn text(&mut self, text: CowStr<'a>) {
        let is_literal = self.open.iter().any(|end| matches!(end, TagEnd::Link | TagEnd::Image | TagEnd::CodeBlock));
        if is_literal || !text.contains("://") {
            return self.events.push(Event::Text(text));
        }
        for span in LinkFinder::new().kinds(&[LinkKind::Url]).spans(&text) {
            let piece = CowStr::from(span.as_str().to_owned());
            if span.kind().is_some() && piece.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http")) {
                self.start(Tag::Link { link_type: LinkType::Inline, dest_url: piece, title: "".into(), id: "".into() });
                self.end();
            } else {
                self.events.push(Event::Text(piece));
            }
        }
    }
}

/// Markup stays text. An image from elsewhere becomes a link, since loading it could tell a stranger what the agent knows.
fn harmless(tag: Tag<'_>) -> Tag<'_> {
    match tag {
        Tag::HtmlBlock => Tag::Paragraph,
        Tag::Image { dest_url, title, id, .. } if !dest_url.starts_with("data:image/") => {
            Tag::Link { link_type: LinkType::Inline, dest_url, title, id }
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_the_text_can_run_or_load() {
        for text in [
            "<script>alert(1)</script>",
            "a <img src=x onerror=alert(1)> b",
            "[a](javascript:alert(1)) [b](JaVaScRiPt:alert(1)) [c]( data:text/html,x) [d](DATA:text/html,x) [e](/v1/threads)",
            "![a](javascript:alert(1))",
        ] {
            let html = render(text).unwrap();
            assert!(!["<script", "<img", "href"].iter().any(|part| html.contains(part)), "{html}");
        }
        let html = render("![chart](https://example.com/?secret=1)").unwrap();
        assert!(html.contains(r#"<a href="https://example.com/?secret=1""#) && !html.contains("<img"), "{html}");
    }

    #[test]
    fn text_past_a_limit_is_not_rendered() {
        assert!(render(&format!("{}deep", "> ".repeat(20))).is_some());
        assert_eq!(render(&format!("{}deep", "> ".repeat(10_000))), None);
        assert_eq!(render(&"a".repeat(MAX_TEXT + 1)), None);
        assert_eq!(render(&"&°".repeat(MAX_TEXT / 4)), None);
        assert_eq!(render(&"*a* ".repeat(MAX_TEXT / 4)), None);
        assert!(render(&format!("|a|b|\n|-|-|\n{}", "|1|2|\n".repeat(3000))).is_some());
        assert_eq!(render(&format!("{}\n{}\n{}", "|a".repeat(512), "|-".repeat(512), "x\n".repeat(500))), None);
    }

    #[test]
    fn the_parser_makes_no_more_cells_than_were_counted() {
        const PIECES: [&str; 15] =
            ["a|b|c\n", "-|-|-\n", "|:-|-:|-|", "x", ":", "|", "-", "\n", "\r", "\r\n", "> ", " ", "\t", "- ", "|a|\n"];
        let (mut random, mut tables) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            let events = Parser::new_ext(&text, Options::ENABLE_TABLES);
            let cells = events.filter(|event| matches!(event, Event::Start(Tag::TableCell))).count();
            assert!(cells <= most_cells(&text), "{text:?}");
            tables += usize::from(cells > 0);
        }
        assert!(tables > 100);
    }

    #[test]
    fn alignment_bare_addresses_and_images_without_words_are_kept() {
        let html = render("| a | b |\n|:-:|--:|\n| 1 | 2 |").unwrap();
        assert!(
            html.contains(r#"<th align="center">a</th>"#) && html.contains(r#"<td align="right">2</td>"#),
            "{html}"
        );
        let html =
            render("See https://example.com/a_b_c. ![](https://example.com/x.png) `https://example.com`").unwrap();
        assert!(html.contains(">https://example.com/a_b_c</a>. <a"), "{html}");
        assert!(html.contains(">https://example.com/x.png</a> <code>https://example.com</code>"), "{html}");
    }
}
