//! When messages expire, and whose jobs they are not.

/// Microseconds on the broker's `CLOCK_MONOTONIC`. It travels as eight little-endian bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// The deadline of what has none.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads exactly eight bytes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(u64::from_le_bytes).map(Self)
    }

    /// As it travels.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }
}

/// The body of a [`TERMS`](super::TERMS) frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// From then on a message that is not a `pub` must not be handed to the program.
    pub commands_expire_at: Moment,
    /// From then on the same holds for a `pub`, if a newer one with its URI waits too.
    pub pubs_expire_at: Moment,
    /// The groups of this client's that gave the messages to another member.
    pub other_members_groups: Vec<Box<[u8]>>,
}

impl Terms {
    /// Those that hold until the broker has named any.
    pub const NONE: Self = Self {
        commands_expire_at: Moment::NEVER,
        pubs_expire_at: Moment::NEVER,
        other_members_groups: Vec::new(),
    };

    /// Gives `None` if the body is cut short.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut rest = body;
        let mut terms = Self {
            commands_expire_at: Moment::parse(rest.split_off(..8)?)?,
            pubs_expire_at: Moment::parse(rest.split_off(..8)?)?,
            ..Self::NONE
        };
        while let Some(&bytes) = rest.split_off_first() {
            terms.other_members_groups.push(rest.split_off(..bytes.into())?.into());
        }
        Some(terms)
    }

    /// Encodes them at the end of `body`. No group's name is over 255 bytes.
    pub fn append_to(&self, body: &mut Vec<u8>) {
        body.extend(self.commands_expire_at.to_bytes());
        body.extend(self.pubs_expire_at.to_bytes());
        for group in &self.other_members_groups {
            body.push(group.len() as u8);
            body.extend_from_slice(group);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_read_back_and_refused_where_they_are_cut() {
        let other_members_groups = vec![b"ab"[..].into(), b"c"[..].into()];
        let terms = Terms { commands_expire_at: Moment(258), other_members_groups, ..Terms::NONE };
        let mut body = Vec::new();
        terms.append_to(&mut body);
        assert_eq!(body, [&[2, 1, 0, 0, 0, 0, 0, 0], &[255; 8][..], b"\x02ab\x01c"].concat());
        assert_eq!(Terms::parse(&body), Some(terms));
        let whole: Vec<_> =
            (0..body.len()).filter(|&end| Terms::parse(&body[..end]).is_some()).collect();
        assert_eq!(whole, [16, 19]);
    }
}
