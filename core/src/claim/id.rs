//! A claim's identity.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::{Error, Result};

/// A claim's identity, unique among all clients for ever. As text it is 32 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(u128);

impl ClaimId {
    /// A random id.
    #[doc(hidden)]
    pub fn random() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    /// Counts on from a random id, which spares a system call per claim.
    pub(crate) fn advance(&mut self) -> Self {
        self.0 = self.0.wrapping_add(1);
        *self
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Uuid::from_u128(self.0).simple().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl FromStr for ClaimId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id =
            Uuid::try_parse(text).map_err(|_| Error::invalid(format_args!("{text:?} is no claim id")))?;
        Ok(Self(id.as_u128()))
    }
}
