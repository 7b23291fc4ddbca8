//! Fencing tokens.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const SEQUENCE_BITS: u32 = 56;

/// The highest `generation` of a store or route.
pub const MAX_GENERATION: u8 = 127;

/// A fencing token: an exclusive grant's token is above that of every earlier grant of its name.
///
/// It is positive, fits a signed 64-bit SQL column, and is a string in JSON. Only compare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Token(u64);

impl Token {
    pub(crate) fn new(generation: u8, sequence: u64) -> Result<Self> {
        if sequence == 0 || sequence >> SEQUENCE_BITS != 0 || generation > MAX_GENERATION {
            return Err(Error::misconfigured(format_args!(
                "generation {generation} and sequence {sequence} do not fit a fencing token; \
                 move the locks to a fresh store with a higher generation"
            )));
        }
        Ok(Self(u64::from(generation) << SEQUENCE_BITS | sequence))
    }

    /// The token as a number, at most `i64::MAX`. For SQL, `i64::from(token)` and `Token::try_from` convert.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        token.0.cast_signed()
    }
}

impl From<Token> for String {
    fn from(token: Token) -> Self {
        token.to_string()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse::<i64>().unwrap_or(0).try_into()
    }
}

impl TryFrom<i64> for Token {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        match number {
            1.. => Ok(Self(number.cast_unsigned())),
            _ => Err(Error::invalid(format_args!("a token is a whole number from 1 to {}", i64::MAX))),
        }
    }
}

impl TryFrom<String> for Token {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_generation_outranks_any_sequence_and_fits_sql() {
        let last = (1 << SEQUENCE_BITS) - 1;
        assert!(Token::new(1, 1).unwrap() > Token::new(0, last).unwrap());
        assert_eq!(i64::from(Token::new(MAX_GENERATION, last).unwrap()), i64::MAX);
    }

    #[test]
    fn what_would_spill_into_the_generation_is_refused() {
        for (generation, sequence) in [(0, 0), (0, 1 << SEQUENCE_BITS), (128, 1)] {
            assert!(Token::new(generation, sequence).is_err());
        }
    }

    #[test]
    fn json_carries_it_as_a_string() {
        let token = Token::new(1, 7).unwrap();
        assert_eq!(serde_json::to_string(&token).unwrap(), "\"72057594037927943\"");
        assert_eq!(serde_json::from_str::<Token>("\"72057594037927943\"").unwrap(), token);
        for bad in ["0", "-1", "9223372036854775808", "x"] {
            assert!(bad.parse::<Token>().is_err());
        }
    }
}
