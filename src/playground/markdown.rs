//! An agent's Markdown as HTML that can run nothing and load nothing.

use std::collections::HashSet;
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};

pub const MAX_TEXT: usize = 256 << 10;

/// Sanitising takes time by the square of the depth.
const MAX_DEPTH: usize = 32;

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

/// `None` for text that is too long or too deep, which the page shows as it is.
pub fn render(text: &str) -> Option<String> {
    if text.len() > MAX_TEXT {
        return None;
    }
    let mut events = Vec::new();
    // What closes each element that is open.
    let mut open: Vec<TagEnd> = Vec::new();
    for event in Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        events.push(match event {
            Event::Start(_) if open.len() == MAX_DEPTH => return None,
            Event::Start(tag) => {
                let tag = harmless(tag);
                open.push(tag.to_end());
                Event::Start(tag)
            }
            Event::End(_) => Event::End(open.pop()?),
            Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
            other => other,
        });
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    Some(SANITISER.clean(&html).to_string())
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
    }
}
