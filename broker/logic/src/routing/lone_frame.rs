//! The terms of a frame that has some of its own. It is staged and flushed by itself, so that the
//! others need no room for any.

use fims_wire::extension::{Moment, Terms};
use fims_wire::{Dialect, Frame};

use crate::types::Group;

#[derive(Default)]
pub struct LoneFrame {
    pub deadline: Option<Moment>,
    /// By peer index, the groups that gave it to another member.
    pub groups: Vec<(usize, Group)>,
}

impl LoneFrame {
    #[inline]
    pub fn is_staged(&self) -> bool {
        self.deadline.is_some() || !self.groups.is_empty()
    }

    #[inline(never)]
    pub fn terms_for(&self, peer_index: usize) -> Option<Terms> {
        let groups = self.groups.iter().filter(|&&(index, _)| index == peer_index);
        let mut terms =
            Terms { commands_expire_at: self.deadline.unwrap_or(Moment::NEVER), ..Terms::NONE };
        terms.other_members_groups.extend(groups.map(|(_, name)| name.as_bytes().into()));
        terms.other_members_groups.dedup();
        (terms != Terms::NONE).then_some(terms)
    }
}

/// The moment in a `sub+deadline` frame, if that is meant for this frame.
pub fn deadline_for(frame: &Frame<'_>, announcement: &[u8], dialect: Dialect) -> Option<Moment> {
    let Frame { uri, replyto, body, .. } = Frame::parse(announcement, dialect).ok()?;
    let is_meant = (uri, replyto) == (frame.uri, frame.replyto);
    Moment::parse(body).filter(|_| is_meant && !frame.is_pub() && !frame.is_for_broker())
}
