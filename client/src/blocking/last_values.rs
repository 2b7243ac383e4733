use super::messages::Messages;
use super::sender::Sender;
use crate::logic::{OwnedSubscription, Question, read_drop_answer};
use crate::{Error, Subscription};

impl Sender {
    /// Reads once the last values that the broker keeps at and below these URIs, in the order of
    /// their URIs. To have them ahead of a subscription, see
    /// [`with_last_values`](crate::Subscription::with_last_values).
    ///
    /// ```no_run
    /// # let client = fims_client::Client::connect("example")?;
    /// for value in client.last_values(["/components/*/soc"])? {
    ///     let value = value?;
    ///     println!("{value:?} is {:?} old", value.last_value_age());
    /// }
    /// # Ok::<(), fims_client::Error>(())
    /// ```
    pub fn last_values<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<Messages, Error> {
        let list: Vec<_> = list.into_iter().map(OwnedSubscription::new).collect();
        let queue = self.0.lock()?.core.queues.open_for_call();
        let values = Messages::new(self, queue, None, if list.is_empty() { 0 } else { usize::MAX });
        if !list.is_empty() {
            self.ask(Question::LastValues(queue, list))?;
        }
        Ok(values)
    }

    /// Has the broker drop the last values at and below these URIs, and gives their number.
    pub fn drop_last_values<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<u64, Error> {
        let list: Vec<_> = list.into_iter().map(OwnedSubscription::new).collect();
        let (mut total, mut next) = (0u64, (!list.is_empty()).then(Vec::new));
        while let Some(from) = next {
            let count;
            (count, next) =
                read_drop_answer(&self.ask(Question::Drop { list: list.clone(), from })?)?;
            total = total.saturating_add(count);
        }
        Ok(total)
    }
}
