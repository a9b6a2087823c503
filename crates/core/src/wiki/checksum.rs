//! The keyed checksum. One signed message gives the key away, so sign nothing for a stranger.

use std::{fmt, str::FromStr};

static XMODEM: crc::Crc<u16, crc::Table<16>> =
    crc::Crc::<u16, crc::Table<16>>::new(&crc::CRC_16_XMODEM);
const ROUNDS: [(u32, u32); 4] = [
    (0xcba4_e531, 0x12be_4590),
    (0x5371_58eb, 0xab54_ce58),
    (0x145c_dc3c, 0x6954_c7a6),
    (0x0d3f_deb2, 0x15a2_ca46),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(pub u32);

#[derive(Debug, thiserror::Error)]
#[error(
    "the Wiki key must be a number below 4294967296: decimal, hexadecimal after 0x, or octal after 0"
)]
pub struct BadKey;

impl FromStr for Key {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None => (&*text, if text.starts_with('0') { 8 } else { 10 }),
        };
        u32::from_str_radix(digits, radix)
            .map(Self)
            .map_err(|_| BadKey)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

impl Key {
    /// The value of `CK`.
    pub fn sign(self, crc: Crc) -> String {
        let (mut left, mut right) = (u32::from(crc.value), self.0);
        for (a, b) in ROUNDS {
            let (high, low) = ((right ^ a) >> 16, (right ^ a) & 0xffff);
            let mixed = (low * low).wrapping_add(!(high * high));
            (left, right) = (
                right,
                left ^ (mixed.rotate_left(16) ^ b).wrapping_add(low * high),
            );
        }
        format!("{left:08x}{right:08x}")
    }
}

/// The CRC of some bytes, in a form that joins with the CRC of what follows without reading either again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Crc {
    value: u16,
    /// x to the power of the length in bits, modulo the polynomial.
    shift: u16,
}

impl Crc {
    pub fn of(bytes: &[u8]) -> Self {
        let (mut shift, mut square, mut length) = (1, 1 << 8, bytes.len());
        while length > 0 {
            if length & 1 == 1 {
                shift = multiply(shift, square);
            }
            (square, length) = (multiply(square, square), length >> 1);
        }
        Self {
            value: XMODEM.checksum(bytes),
            shift,
        }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            value: multiply(self.value, next.shift) ^ next.value,
            shift: multiply(self.shift, next.shift),
        }
    }
}

fn multiply(a: u16, b: u16) -> u16 {
    (0..16).rev().fold(0, |product, bit| {
        (product << 1) ^ ((product >> 15) * crc::CRC_16_XMODEM.poly) ^ ((b >> bit & 1) * a)
    })
}
