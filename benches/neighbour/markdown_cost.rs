//! The memory that the playground's Markdown route takes for its costliest texts, each on a fresh process.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::bystander::Bystander;
use crate::caller::{self, Caller};
use crate::support::gateway::{Binary, SQLITE, Settings};

const LARGEST: usize = 256 << 10;
const MOST_MIB: f64 = 50.0;

/// Each is as large as the route takes. Those that are padded stay just within what it renders.
pub fn requests() -> Vec<(&'static str, Vec<String>)> {
    let filled = |piece: &str| piece.repeat(LARGEST / piece.len());
    let padded = |markup: String| format!("{markup}\n\n{}", "\"".repeat(LARGEST - markup.len() - 2));
    let table = |rows| format!("{}\n{}\n{}\n", "|a".repeat(512), "|-".repeat(512), "x\n".repeat(rows));
    let reference = format!("[a]: https://example.com/{}\n\n{}", "&".repeat(50_000), "[a]".repeat(16_000));
    vec![
        ("wide tables of short rows", vec![filled(&table(500))]),
        ("the most cells that are parsed", vec![padded(table(95))]),
        ("the most cells that are rendered", vec![padded(table(45))]),
        ("100 tables", vec![table(1); 100]),
        ("nothing but markup", vec![filled("*_[")]),
        ("nothing but list items", vec![filled("-\n")]),
        ("nothing but quotes", vec![filled(">")]),
        ("code spans", vec![padded("`a`".repeat(24_000).replace("``", "` `"))]),
        ("headings", vec![padded("#\n".repeat(24_900))]),
        ("rules", vec![padded("***\n".repeat(49_900))]),
        ("links", vec![padded("[a](http://a)".repeat(16_000))]),
        ("bare addresses", vec![padded("http://a.bc ".repeat(12_400))]),
        ("uses of a long reference", vec![padded(reference)]),
    ]
}

pub async fn send(caller: &Caller, texts: &[String]) {
    caller.send(caller.request(Method::POST, "/playground/render/markdown").json(&json!({"texts": texts}))).await;
}

/// Prints a line for each text, and returns whether all are within bounds.
pub async fn measure(binary: &Binary) -> Result<bool> {
    let (bystander, mut most) = (Bystander::start()?, 0.0_f64);
    println!();
    for (name, texts) in requests() {
        let settings = Settings { store: SQLITE, toml: caller::AUTH, env: caller::KEYS };
        let gateway = binary.start(bystander.upstream, settings).await?;
        let caller = Caller::new(gateway.address)?;
        send(&caller, &["*warm*".to_owned()]).await;
        let before = gateway.process.peak_kib()?;
        send(&caller, &texts).await;
        let added = (gateway.process.peak_kib()? - before) / 1024.0;
        println!("Markdown, {name}: {added:.0} MiB more at the peak ({})", caller.tally());
        most = most.max(added);
    }
    Ok(most <= MOST_MIB)
}
