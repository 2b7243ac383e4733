//! Packets for the broker itself.

use fims_wire::extension::{self, Features};
use fims_wire::subscription::extended;
use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame};

use super::negotiated::Negotiated;
use super::questions::Question;
use super::queues::QueueId;
use super::subscription::OwnedSubscription;
use super::subscription_list::{Edit, SubscriptionList};
use crate::Error;
use crate::cipher::Scheme;

#[derive(Clone)]
pub struct Encoder {
    pub process_name: Vec<u8>,
    pub scheme: Scheme,
}

/// What gives a new connection the old one's subscriptions.
pub struct Restoration {
    pub(super) encoder: Encoder,
    pub(super) subscriptions: SubscriptionList,
}

impl Encoder {
    pub fn question(
        &self,
        question: &Question,
        subscriptions: &SubscriptionList,
        negotiated: Negotiated,
    ) -> Result<Vec<u8>, Error> {
        let with_list = |method, tag: &[u8], list: &[OwnedSubscription]| {
            let mut list: Vec<_> = list.iter().map(OwnedSubscription::to_wire).collect();
            negotiated.fit(&mut list)?;
            self.with_list(method, tag, &extended::encode(&list)?)
        };
        negotiated.require(question.features())?;
        let packet = match question {
            Question::Edit(edit) => {
                let edited = subscriptions.edited(edit);
                self.subscriptions(edited.to_wire(Some(edit)), edit.queue(), negotiated)
            }
            Question::LastValues(queue, list) => {
                with_list(extension::LAST, queue.to_string().as_bytes(), list)
            }
            Question::Drop { list, from } => with_list(extension::DROP, from, list),
            Question::Responder(uri) => {
                self.packet(Frame { method: extension::RESPONDER, uri, ..Frame::default() })
            }
            _ => self.packet(Frame { method: question.answer_method(), ..Frame::default() }),
        }?;
        match (packet.len(), negotiated.message_bytes_max) {
            (bytes, bytes_max) if bytes > bytes_max => {
                Err(Error::MessageTooLarge { bytes, bytes_max })
            }
            _ => Ok(packet),
        }
    }

    /// A plain `sub` where that will do. The broker names the queue again with any last values.
    fn subscriptions(
        &self,
        mut list: Vec<Subscription<'_>>,
        queue: Option<QueueId>,
        negotiated: Negotiated,
    ) -> Result<Vec<u8>, Error> {
        if negotiated.fit(&mut list)? != Features::empty() {
            let tag = queue.map(|queue| queue.to_string()).unwrap_or_default();
            return self.with_list(extension::LIST, tag.as_bytes(), &extended::encode(&list)?);
        }
        self.with_list(subscription::METHOD, b"", &subscription::encode(&list)?)
    }

    fn with_list(&self, method: &[u8], uri: &[u8], list: &[u8]) -> Result<Vec<u8>, Error> {
        self.packet(Frame {
            method,
            uri,
            body: &self.scheme.list_for_broker(list),
            ..Frame::default()
        })
    }

    pub fn packet(&self, frame: Frame<'_>) -> Result<Vec<u8>, Error> {
        let mut packet = Vec::new();
        Frame { process_name: &self.process_name, ..frame }
            .append_to(&mut packet, Dialect::Long)?;
        Ok(packet)
    }
}

impl Restoration {
    /// Says whether the list was refused for one subscription, and now does without that.
    pub fn withhold(&mut self, refusal: &Error) -> bool {
        self.subscriptions.withhold(refusal, &Edit::none()).is_some()
    }

    /// Gives `None` if there is nothing to restore.
    pub fn packet(&self, negotiated: Negotiated) -> Option<Result<Vec<u8>, Error>> {
        let Self { encoder, subscriptions } = self;
        (!subscriptions.is_empty())
            .then(|| encoder.subscriptions(subscriptions.to_wire(None), None, negotiated))
    }
}
