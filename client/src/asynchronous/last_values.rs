use super::client::Client;
use super::messages::Messages;
use crate::logic::{OwnedSubscription, Question, read_drop_answer};
use crate::{Error, Subscription};

impl Client {
    /// Reads last values once, as [`Sender::last_values`](crate::Sender::last_values) does.
    pub async fn last_values<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<Messages, Error> {
        let list: Vec<_> = list.into_iter().map(OwnedSubscription::new).collect();
        let queue = self.shared().with_core(|core| core.queues.open_for_call())?;
        let values = Messages::new(self, queue, None, if list.is_empty() { 0 } else { usize::MAX });
        if !list.is_empty() {
            self.ask(Question::LastValues(queue, list)).await?;
        }
        Ok(values)
    }

    /// Has the broker drop the last values at and below these URIs, and gives their number.
    pub async fn drop_last_values<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<u64, Error> {
        let list: Vec<_> = list.into_iter().map(OwnedSubscription::new).collect();
        let (mut total, mut next) = (0u64, (!list.is_empty()).then(Vec::new));
        while let Some(from) = next {
            let answer = self.ask(Question::Drop { list: list.clone(), from }).await?;
            let count;
            (count, next) = read_drop_answer(&answer)?;
            total = total.saturating_add(count);
        }
        Ok(total)
    }
}
