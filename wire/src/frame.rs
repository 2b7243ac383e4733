use std::fmt;
use std::ops::Deref;

/// Which of layout 1's two headers a connection uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "stats", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "stats", serde(rename_all = "snake_case"))]
pub enum Dialect {
    /// Twelve bytes: five string lengths, padding, and the body's length.
    Long,
    /// Eight bytes: as `Long`, without the username and the padding.
    Short,
}

impl Dialect {
    /// The size of this dialect's header.
    pub const fn header_bytes(self) -> usize {
        match self {
            Self::Long => 12,
            Self::Short => 8,
        }
    }

    /// The dialect in which the packet's lengths add up, `Long` if both do.
    pub fn detect(packet: &[u8]) -> Option<Self> {
        [Self::Long, Self::Short].into_iter().find(|&dialect| Frame::parse(packet, dialect).is_ok())
    }

    /// Whether the packet's method begins with `sub`, whatever its other lengths say.
    pub fn is_for_broker(self, packet: &[u8]) -> bool {
        let method = packet.get(self.header_bytes()..).unwrap_or_default();
        method.starts_with(b"sub") && packet[0] >= 3
    }
}

/// One message, borrowed from the packet that contains it. An absent field is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Free text; usually `pub`, `set`, `get`, `post` or `del`.
    pub method: &'a [u8],
    /// What the message is routed by.
    pub uri: &'a [u8],
    /// Where the sender wants a `set` in reply.
    pub replyto: &'a [u8],
    /// What the sender calls itself.
    pub process_name: &'a [u8],
    /// On whose behalf the sender says it acts. The short dialect has none.
    pub username: &'a [u8],
    /// Opaque bytes.
    pub body: &'a [u8],
}

/// Why bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The header, or the lengths in it, need more bytes than there are.
    #[error("the frame's lengths run past the end of its packet")]
    CutShort,
    /// The packet should be one frame, and has more bytes than that.
    #[error("the packet goes on after the end of its frame")]
    TrailingBytes,
}

/// A field that its length in the header cannot describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {field} is {bytes} bytes long, and at most {bytes_max} fit")]
#[non_exhaustive]
pub struct FieldTooLong {
    /// The field's name, such as `uri`.
    pub field: &'static str,
    /// Its length.
    pub bytes: usize,
    /// The longest that it may be.
    pub bytes_max: usize,
}

impl FieldTooLong {
    /// The length of a string field as the header has it.
    #[inline]
    pub fn check(field: &'static str, text: &[u8]) -> Result<u8, Self> {
        let bytes = text.len();
        u8::try_from(bytes).map_err(|_| Self { field, bytes, bytes_max: crate::FIELD_BYTES_MAX })
    }
}

/// An encoded header. It dereferences to its 8 or 12 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    bytes: [u8; 12],
    dialect: Dialect,
}

impl Deref for Header {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.dialect.header_bytes()]
    }
}

impl<'a> Frame<'a> {
    /// Reads a packet that is exactly one frame.
    #[inline]
    pub fn parse(packet: &'a [u8], dialect: Dialect) -> Result<Self, Malformed> {
        match Self::split_first(packet, dialect)? {
            (frame, []) => Ok(frame),
            _ => Err(Malformed::TrailingBytes),
        }
    }

    /// Reads the frame at the start of `bytes`, and gives what follows it.
    #[inline(always)]
    pub fn split_first(bytes: &'a [u8], dialect: Dialect) -> Result<(Self, &'a [u8]), Malformed> {
        let (lengths, body_length, rest) = match (dialect, bytes) {
            (Dialect::Long, &[m, u, r, p, n, _, _, _, b0, b1, b2, b3, ref rest @ ..]) => {
                ([m, u, r, p, n], [b0, b1, b2, b3], rest)
            }
            (Dialect::Short, &[m, u, r, p, b0, b1, b2, b3, ref rest @ ..]) => {
                ([m, u, r, p, 0], [b0, b1, b2, b3], rest)
            }
            _ => return Err(Malformed::CutShort),
        };
        let take =
            |from: &'a [u8], count: usize| from.split_at_checked(count).ok_or(Malformed::CutShort);
        let (method, rest) = take(rest, lengths[0].into())?;
        let (uri, rest) = take(rest, lengths[1].into())?;
        let (replyto, rest) = take(rest, lengths[2].into())?;
        let (process_name, rest) = take(rest, lengths[3].into())?;
        let (username, rest) = take(rest, lengths[4].into())?;
        let (body, rest) = take(rest, u32::from_le_bytes(body_length) as usize)?;
        Ok((Self { method, uri, replyto, process_name, username, body }, rest))
    }

    /// Whether the frame is for the broker itself and is never routed.
    #[inline]
    pub fn is_for_broker(&self) -> bool {
        self.method.starts_with(b"sub")
    }

    /// Whether `pub_only` subscriptions hear the frame.
    #[inline]
    pub fn is_pub(&self) -> bool {
        self.method.starts_with(b"pub")
    }

    /// What follows the header, in order. In the short dialect the username is left empty.
    #[inline]
    pub fn parts(&self, dialect: Dialect) -> [&'a [u8]; 6] {
        let username = if dialect == Dialect::Long { self.username } else { &[] };
        [self.method, self.uri, self.replyto, self.process_name, username, self.body]
    }

    /// The size of the whole frame, which is what `max_message_size` limits.
    #[inline]
    pub fn encoded_len(&self, dialect: Dialect) -> usize {
        dialect.header_bytes() + self.parts(dialect).iter().map(|part| part.len()).sum::<usize>()
    }

    /// The header that goes before [`parts`](Self::parts).
    #[inline]
    pub fn header(&self, dialect: Dialect) -> Result<Header, FieldTooLong> {
        let (start, end) = self.header_words(dialect)?;
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&start.to_le_bytes());
        bytes[8..].copy_from_slice(&end.to_le_bytes());
        Ok(Header { bytes, dialect })
    }

    /// The header's first eight bytes and the long one's last four. Put together byte by byte in
    /// memory, it would stall the copy that follows.
    #[inline(always)]
    fn header_words(&self, dialect: Dialect) -> Result<(u64, u32), FieldTooLong> {
        let length = |field, text| FieldTooLong::check(field, text).map(u64::from);
        let lengths = length("method", self.method)?
            | length("uri", self.uri)? << 8
            | length("replyto", self.replyto)? << 16
            | length("process name", self.process_name)? << 24;
        let too_long = |_| FieldTooLong {
            field: "body",
            bytes: self.body.len(),
            bytes_max: u32::MAX as usize,
        };
        let body_length = u32::try_from(self.body.len()).map_err(too_long)?;
        Ok(match dialect {
            Dialect::Long => (lengths | length("username", self.username)? << 32, body_length),
            Dialect::Short => (lengths | u64::from(body_length) << 32, 0),
        })
    }

    /// Encodes the frame at the end of `packet`, which an error leaves as it was.
    #[inline(always)]
    pub fn append_to(&self, packet: &mut Vec<u8>, dialect: Dialect) -> Result<(), FieldTooLong> {
        let (start, end) = self.header_words(dialect)?;
        packet.extend_from_slice(&start.to_le_bytes());
        if dialect == Dialect::Long {
            packet.extend_from_slice(&end.to_le_bytes());
        }
        #[inline(always)]
        fn append(packet: &mut Vec<u8>, part: &[u8]) {
            if !part.is_empty() {
                packet.extend_from_slice(part)
            }
        }
        // Written out, because a loop keeps the parts in memory.
        let [method, uri, replyto, process_name, username, body] = self.parts(dialect);
        append(packet, method);
        append(packet, uri);
        append(packet, replyto);
        append(packet, process_name);
        append(packet, username);
        append(packet, body);
        Ok(())
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["method", "uri", "replyto", "process_name", "username", "body"];
        let mut fields = formatter.debug_struct("Frame");
        for (name, part) in names.into_iter().zip(self.parts(Dialect::Long)) {
            fields.field(name, &format_args!("\"{}\"", part.escape_ascii()));
        }
        fields.finish()
    }
}
