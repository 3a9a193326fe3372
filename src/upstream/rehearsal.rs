//! One turn with every step shown, for `agui-gateway try`. Nothing is stored, retried or guarded.

use futures_util::TryStreamExt;
use serde_json::Value;

use super::framing::Framer;
use super::{Call, Exchange, Flow, Frame, Link, Service, Sink, UpstreamError};
use crate::agui::{Ending, Sequencer};

/// Returns how the turn ended, and the thread's new memo. `show` gets each frame once it has been decoded, with what
/// the decoder says of it.
pub async fn rehearse(
    upstream: &Service,
    link: &Link,
    call: &Call<'_>,
    out: &mut Sequencer,
    mut show: impl FnMut(Frame<'_>, Option<&str>, &mut Sequencer),
) -> Result<(Ending, Option<Value>), UpstreamError> {
    let request = upstream.adapter.prepare(link, call).await?;
    let Exchange { mut body, framing, mut decoder } = request.send(link.for_input(false)).await?;
    let mut framer = Framer::new(framing, link.frame_limit());
    let (mut tags, mut held_bytes) = (upstream.think_tags.clone(), 0);
    let flow = loop {
        let mut take = |frame: Frame<'_>| {
            let step = decoder.frame(frame, &mut Sink::new(out, &mut tags, &mut held_bytes));
            show(frame, decoder.explain_frame(), out);
            step
        };
        let Some(chunk) = body.try_next().await? else { break framer.finish(&mut take)? };
        if let end @ Flow::End(_) = framer.feed(&chunk, &mut take)? {
            break end;
        }
    };
    let mut sink = Sink::new(out, &mut tags, &mut held_bytes);
    let ending = match flow {
        Flow::End(ending) => ending,
        Flow::More => decoder.eof(&mut sink)?,
    };
    let ending = decoder.confirm(link, ending, &mut sink).await?;
    sink.flush()?;
    Ok((ending, decoder.memo()))
}
