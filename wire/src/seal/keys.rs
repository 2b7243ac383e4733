//! A site's keys, and the text that they are kept in.

use std::fmt;
use std::sync::Arc;

use base64ct::{Base64Unpadded, Base64UrlUnpadded, Encoding};
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::Salt;
use super::cipher::Cipher;

const KEY_BYTES: usize = 32;
const BASE64_CHARACTERS: usize = 43;

/// The key in use, and the one before or after it.
const KEYS_MAX: usize = 2;

/// Names a key without revealing it. It shows as eight hex digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyId(pub(super) [u8; 4]);

impl fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", u32::from_be_bytes(self.0))
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Why a key file is refused. None of these repeats any of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyFileError {
    /// There is nothing but white space.
    #[error("it holds no key")]
    Empty,
    /// The bytes are not text in any encoding that is read.
    #[error("it is not text; write the key's 32 bytes in hex or base64")]
    NotText,
    /// A character belongs to neither notation.
    #[error("line {line} is neither hex nor base64, from column {column}")]
    #[non_exhaustive]
    BadCharacter {
        /// Counted from 1.
        line: usize,
        /// Counted from 1.
        column: usize,
    },
    /// A character that may well be invisible, and that is no part of any secret.
    #[error("line {line} has the character U+{:04X} in column {column}", u32::from(*character))]
    #[non_exhaustive]
    NotAscii {
        /// Counted from 1.
        line: usize,
        /// Counted from 1.
        column: usize,
        /// It is not printable ASCII.
        character: char,
    },
    /// A line has the length of a hex key, and is none.
    #[error("line {line} has the length of a hex key, but no hex digit in column {column}")]
    #[non_exhaustive]
    NotHex {
        /// Counted from 1.
        line: usize,
        /// Counted from 1.
        column: usize,
    },
    /// A line is too short or too long for a key.
    #[error("line {line} has {characters} characters, and a key has 64 in hex or 44 in base64")]
    #[non_exhaustive]
    WrongLength {
        /// Counted from 1.
        line: usize,
        /// Without the white space round them.
        characters: usize,
    },
    /// A line has the length of a base64 key, and is none.
    #[error("line {0} is not valid base64; if its letter case was changed, so was the key")]
    BadBase64(usize),
    /// There is a third key.
    #[error("line {0} holds a third key, and two can be loaded")]
    TooMany(usize),
    /// Two different keys have one id, which happens to one pair in four billion.
    #[error("its two keys have the same id; make another")]
    SameId,
}

pub(super) struct Key {
    pub id: KeyId,
    /// Boxed, so that moving the key leaves no copy behind.
    secret: Box<Zeroizing<[u8; KEY_BYTES]>>,
}

/// One or two keys: the first seals, and both open. They are wiped when the last clone is dropped.
#[derive(Clone)]
pub struct Keys(Arc<[Key]>);

impl Keys {
    /// Reads a key file: a key on each line, as 32 bytes in hex or base64. Empty lines, white space
    /// round a key and a byte-order mark, also of UTF-16, make no difference.
    pub fn parse(file: &[u8]) -> Result<Self, KeyFileError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
        let text = Zeroizing::new(text.into_owned());
        if is_malformed {
            return Err(KeyFileError::NotText);
        }
        let lines = text.split('\n').zip(1..).flat_map(|(line, number)| {
            line.split('\r').filter(|line| !trim(line).is_empty()).map(move |line| (line, number))
        });
        let mut keys: Vec<Key> = Vec::new();
        for (line, number) in lines {
            let key = Key::parse(line, number)?;
            match keys.iter().find(|other| other.id == key.id) {
                Some(other) if other.secret == key.secret => {}
                Some(_) => return Err(KeyFileError::SameId),
                None if keys.len() == KEYS_MAX => return Err(KeyFileError::TooMany(number)),
                None => keys.push(key),
            }
        }
        if keys.is_empty() { Err(KeyFileError::Empty) } else { Ok(Self(keys.into())) }
    }

    /// The keys' ids, that of the sealing key first.
    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.0.iter().map(|key| key.id)
    }

    pub(super) fn sealing(&self) -> &Key {
        &self.0[0]
    }

    pub(super) fn find(&self, id: KeyId) -> Option<&Key> {
        self.0.iter().find(|key| key.id == id)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Keys")?;
        formatter.debug_list().entries(self.ids()).finish()
    }
}

impl Key {
    /// The cipher of the sealer that drew this salt.
    pub fn derive(&self, salt: &Salt) -> Cipher {
        let mut derived = Zeroizing::new([0; KEY_BYTES]);
        expand(&self.secret, &salt.0, b"fims seal 1 body key", &mut *derived);
        Cipher::new(&derived)
    }

    fn parse(whole_line: &str, line: usize) -> Result<Self, KeyFileError> {
        let text = trim(whole_line);
        let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"+/-_=".contains(c);
        let indent = whole_line.chars().take_while(|&c| is_blank(c)).count();
        if let Some((place, character)) = text.char_indices().find(|&(_, c)| is_foreign(c)) {
            let column = indent + place + 1;
            return Err(match character {
                ' '..='~' => KeyFileError::BadCharacter { line, column },
                _ => KeyFileError::NotAscii { line, column, character },
            });
        }
        let mut secret = Box::new(Zeroizing::new([0; KEY_BYTES]));
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let unpadded = text.strip_suffix('=').unwrap_or(text);
        let wrong_length = KeyFileError::WrongLength { line, characters: text.len() };
        // Hex that was cut short must not pass for base64.
        if digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let decoded = base16ct::mixed::decode(digits, &mut **secret);
            decoded.ok().filter(|bytes| bytes.len() == KEY_BYTES).ok_or(wrong_length)?;
        } else if unpadded.len() == BASE64_CHARACTERS {
            let is_decoded = Base64Unpadded::decode(unpadded, &mut **secret).is_ok()
                || Base64UrlUnpadded::decode(unpadded, &mut **secret).is_ok();
            is_decoded.then_some(()).ok_or(KeyFileError::BadBase64(line))?;
        } else if digits.len() == 2 * KEY_BYTES {
            let place = digits.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or_default();
            let column = indent + text.len() - digits.len() + place + 1;
            return Err(KeyFileError::NotHex { line, column });
        } else {
            return Err(wrong_length);
        }
        let mut id = KeyId([0; 4]);
        expand(&secret, &[], b"fims seal 1 key id", &mut id.0);
        Ok(Self { id, secret })
    }
}

fn expand(secret: &[u8; KEY_BYTES], salt: &[u8], purpose: &[u8], output: &mut [u8]) {
    Hkdf::<Sha256>::new(Some(salt), secret)
        .expand(purpose, output)
        .expect("one block is not too long");
}

/// Files that were joined have a byte-order mark on each line.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn trim(line: &str) -> &str {
    line.trim_matches(is_blank)
}
