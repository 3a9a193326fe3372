//! Reaching an upstream's run without the connection that started it.

use tokio::time::Instant;

use super::attempt::before;
use super::halt::Cut;
use super::run_loop::Run;
use super::upstream_input::UpstreamInput;
use crate::agui::Reason;
use crate::thread::Receipt;
use crate::upstream::{Exchange, Link, UpstreamError};

impl Run {
    /// For a turn that another process began. `None` if the turn is to be sent.
    ///
    /// A stop does not cut this short, since only the answer tells what there is to cancel.
    pub(super) async fn rejoin(&mut self, link: &mut Link, by: Instant) -> Result<Option<Exchange>, Cut> {
        let Some(inherited) = self.turn.inherited.clone() else { return Ok(None) };
        // Nothing is delivered by asking, so it may be tried again.
        let found = self.find_answer(link, by).await.map_err(UpstreamError::not_sent)?;
        let cannot_be_repeated = inherited.is_accepted && self.request.agent.upstream.abilities.side_effects;
        if found.is_some() {
            self.turn.receipt = Receipt::Accepted;
        } else if inherited.has_answers || cannot_be_repeated {
            return Err(UpstreamError::new(Reason::Lost, "the turn can be neither rejoined nor sent again").into());
        }
        Ok(found)
    }

    pub(super) async fn find_answer(
        &mut self,
        link: &mut Link,
        by: Instant,
    ) -> Result<Option<Exchange>, UpstreamError> {
        let upstream = &self.request.agent.upstream;
        if !upstream.abilities.rejoins {
            return Ok(None);
        }
        self.memory.before_sending(&self.out).await?;
        let input = UpstreamInput::build(self).await?;
        link.make_room(input.room_to_restate());
        let call = input.call(&self.request, None, &self.warnings);
        before(by, upstream.adapter.rejoin(link, &call, self.turn.handle.as_ref())).await
    }
}
