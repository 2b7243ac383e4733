//! Sealed bodies, and the files that their keys come from.

use std::io::{Read, Write};

use fims_wire::seal::{KeyFileError, Keys, OVERHEAD_BYTES, OpenError, Opener, Sealer};
use fims_wire::{Dialect, Frame};

const HEX: &str = "e0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff";
const BASE64: &str = "4OHi4+Tl5ufo6err7O3u7/Dx8vP09fb3+Pn6+/z9/v8=";

const PLAIN: Frame<'static> = Frame {
    method: b"set",
    uri: b"/site/soc",
    replyto: b"/me",
    process_name: b"fims_send",
    username: b"ops",
    body: b"87",
};

fn keys(file: &str) -> Keys {
    Keys::parse(file.as_bytes()).unwrap()
}

fn sealed_body(keys: &Keys) -> Vec<u8> {
    Sealer::new(keys).seal(PLAIN).unwrap().body.to_vec()
}

/// Made from the description in docs/security.md with another library.
#[test]
fn the_documented_example_opens() {
    let body = &hex::decode(
        "f546494d01e75f9101000102030405060708090a0b0c0d0e0f0201000005029a90dc8ce98461d2f645e3fe111a97bc",
    )
    .unwrap();
    assert_eq!(Opener::new(&keys(HEX)).open(Frame { body, ..PLAIN }), Ok(PLAIN));
}

#[test]
fn bodies_of_any_size_come_back_and_none_is_sealed_alike_twice() {
    let (mut sealer, mut opener) = (Sealer::new(&keys(HEX)), Opener::new(&keys(HEX)));
    for bytes in [900_000, 0, 1, 15, 16, 17, 4096] {
        let plain = Frame { body: &vec![b'x'; bytes], ..PLAIN };
        let first = sealer.seal(plain).unwrap().body.to_vec();
        let second = sealer.seal(plain).unwrap();
        assert_eq!(first.len(), bytes + OVERHEAD_BYTES);
        assert_ne!(first[first.len() - 16..], second.body[first.len() - 16..]);
        assert_eq!(opener.open(second), Ok(plain));
        assert_eq!(opener.open(Frame { body: &first, ..PLAIN }), Ok(plain));
    }
}

#[test]
fn any_flipped_bit_and_any_moved_boundary_is_refused_but_padding_is_free() {
    let mut packet = Vec::new();
    Frame { body: &sealed_body(&keys(HEX)), ..PLAIN }
        .append_to(&mut packet, Dialect::Long)
        .unwrap();
    let mut opener = Opener::new(&keys(HEX));
    let mut opens = |change: &dyn Fn(&mut [u8])| {
        let mut changed = packet.clone();
        change(&mut changed);
        opener.open(Frame::parse(&changed, Dialect::Long).unwrap()).is_ok()
    };
    assert!(opens(&|packet| packet[5..8].fill(0xff)));
    for (byte, bit) in (12..packet.len()).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
        assert!(!opens(&|packet| packet[byte] ^= 1 << bit), "bit {bit} of byte {byte}");
    }
    let lengths = [0, 1, 2, 3, 4, 8];
    for (from, to) in lengths.into_iter().flat_map(|from| lengths.map(|to| (from, to))) {
        for moved in 1..=packet[from] {
            let shift = |packet: &mut [u8]| {
                packet[from] -= moved;
                packet[to] += moved;
            };
            assert_eq!(opens(&shift), from == to, "{moved} bytes from {from} to {to}");
        }
    }
}

#[test]
fn a_refusal_says_why() {
    let (body, other) = (sealed_body(&keys(HEX)), keys(&"1".repeat(64)));
    let mut opener = Opener::new(&keys(HEX));
    let mut refusal = |body: &[u8]| opener.open(Frame { body, ..PLAIN }).unwrap_err();
    assert_eq!([refusal(b""), refusal(b"87")], [OpenError::NotSealed; 2]);
    assert_eq!(refusal(b"\xf5FIM\x02"), OpenError::UnknownVersion(2));
    assert_eq!(refusal(&sealed_body(&other)), OpenError::UnknownKey(other.ids().next().unwrap()));
    assert!((4..body.len()).all(|bytes| refusal(&body[..bytes]) == OpenError::Altered));
}

#[test]
fn with_two_keys_the_first_seals_and_both_open() {
    let new = "1".repeat(64);
    let both = keys(&format!("{new}\n{HEX}\n"));
    let opens = |keys: &Keys, body: &[u8]| Opener::new(keys).open(Frame { body, ..PLAIN }).is_ok();
    assert!(opens(&both, &sealed_body(&keys(HEX))) && opens(&both, &sealed_body(&keys(&new))));
    assert!(opens(&keys(&new), &sealed_body(&both)) && !opens(&keys(HEX), &sealed_body(&both)));
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_draws_its_own_salt() {
    let mut sealer = Sealer::new(&keys(HEX));
    let mut salt = || sealer.seal(PLAIN).unwrap().body[9..25].to_vec();
    let before = salt();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child takes no lock but the allocator's, which the C library resets for it.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let _ = writer.write_all(&salt());
        // SAFETY: it leaves without running any of the test harness.
        unsafe { libc::_exit(0) }
    }
    drop(writer);
    let mut in_child = [0; 16];
    reader.read_exact(&mut in_child).unwrap();
    assert!(in_child != *before && salt() == before);
}

#[test]
fn key_files_load_alike_however_they_were_saved() {
    let texts = [
        HEX.to_owned(),
        HEX.to_uppercase(),
        format!("0x{HEX}"),
        BASE64.to_owned(),
        BASE64.replace('=', ""),
        BASE64.replace('+', "-").replace('/', "_"),
    ];
    for key in texts {
        for around in ["{}", "{}\n", "{}\r\n", "{}\r", "\u{feff}{}\r\n", "\n \t{} \n\n", "{}\n{}"] {
            let text = around.replace("{}", &key);
            let units = || [0xfeff].into_iter().chain(text.encode_utf16());
            let files = [
                text.clone().into_bytes(),
                units().flat_map(u16::to_le_bytes).collect(),
                units().flat_map(u16::to_be_bytes).collect(),
            ];
            for file in files {
                assert_eq!(format!("{:?}", Keys::parse(&file)), "Ok(Keys[e75f9101])", "{text:?}");
            }
        }
    }
}

#[test]
fn any_other_key_file_is_refused_with_the_cause() {
    let three = ["1", "2", "3"].map(|digit| digit.repeat(64)).join("\n");
    let cases = [
        (" \r\n".to_owned(), "it holds no key"),
        (HEX[1..].to_owned(), "line 1 has 63 characters"),
        (HEX[..43].to_owned(), "line 1 has 43 characters"),
        (HEX[..32].to_owned(), "line 1 has 32 characters"),
        (format!("\n{HEX}00"), "line 2 has 66 characters"),
        (BASE64[4..].to_owned(), "line 1 has 40 characters"),
        (BASE64.replace("8=", "9="), "line 1 is not valid base64"),
        (HEX.replace("e1", "eO"), "no hex digit in column 4"),
        (format!(" \"{HEX}\""), "line 1 is neither hex nor base64, from column 2"),
        (HEX.replace("e1", "e\u{200b}1"), "line 1 has the character U+200B in column 4"),
        (three, "line 3 holds a third key"),
    ];
    for (file, cause) in cases {
        let error = Keys::parse(file.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("e4e5"), "{file:?}: {error}");
    }
    assert_eq!(Keys::parse(&hex::decode(HEX).unwrap()).unwrap_err(), KeyFileError::NotText);
}
