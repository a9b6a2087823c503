//! The keyed checksum. One signed message gives the key away, so sign nothing for a stranger.

use std::{fmt, str::FromStr};

static XMODEM: crc::Crc<u16, crc::Table<16>> =
    crc::Crc::<u16, crc::Table<16>>::new(&crc::CRC_16_XMODEM);

/// The two constants of each round of the cipher.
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
            None if text.starts_with('0') => (&*text, 8),
            None => (&*text, 10),
        };
        u32::from_str_radix(digits, radix)
            .map(Self)
            .map_err(|_| BadKey)
    }
}

/// The key never reaches a log.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

impl Key {
    /// The value of `CK`.
    pub fn sign(self, crc: Crc) -> String {
        let mut left = u32::from(crc.value);
        let mut right = self.0;

        for (first, second) in ROUNDS {
            let high = (right ^ first) >> 16;
            let low = (right ^ first) & 0xffff;
            let squares = (low * low).wrapping_add(!(high * high));
            let mixed = (squares.rotate_left(16) ^ second).wrapping_add(low * high);
            (left, right) = (right, left ^ mixed);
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
        Self {
            value: XMODEM.checksum(bytes),
            shift: shift_for(bytes.len()),
        }
    }

    /// The CRC of these bytes followed by those of `next`.
    pub fn then(self, next: Self) -> Self {
        Self {
            value: multiply(self.value, next.shift) ^ next.value,
            shift: multiply(self.shift, next.shift),
        }
    }

    pub(super) fn value(self) -> u16 {
        self.value
    }
}

/// Raises x to eight times the length, by repeated squaring.
fn shift_for(mut length: usize) -> u16 {
    let mut shift = 1;
    let mut square = 1 << 8;

    while length > 0 {
        if length & 1 == 1 {
            shift = multiply(shift, square);
        }
        square = multiply(square, square);
        length >>= 1;
    }
    shift
}

/// The product of two polynomials over the field of two elements, modulo that of the CRC.
fn multiply(left: u16, right: u16) -> u16 {
    (0..16).rev().fold(0, |product, bit| {
        let doubled = (product << 1) ^ ((product >> 15) * crc::CRC_16_XMODEM.poly);
        doubled ^ ((right >> bit & 1) * left)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_decimal_hexadecimal_or_octal() {
        assert_eq!(
            ["42", "0x2A", "052"].map(|text| text.parse::<Key>().unwrap()),
            [Key(42); 3]
        );
        assert!("4294967296".parse::<Key>().is_err());
    }

    #[test]
    fn the_crcs_of_two_parts_join_into_the_crc_of_the_whole() {
        let bytes: Vec<u8> = (0..700_u32)
            .map(|index| (index * index % 251) as u8)
            .collect();
        for cut in 0..=bytes.len() {
            let (first, second) = bytes.split_at(cut);
            assert_eq!(Crc::of(first).then(Crc::of(second)), Crc::of(&bytes));
        }
    }
}
