//! A typed column, and which values it can hold unchanged.

use serde::{Deserialize, Serialize};

use super::{Digits, Kind, Serial, SqlType, is_default};
use crate::dialect::Limits;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub serial: Serial,
    /// The most digits of any decimal so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digits: Digits,
    /// Whether it holds an integer that a double would change, and so can never widen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_wide_integer: bool,
    /// Whether the settings chose its kind, so that values of other kinds are converted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_chosen: bool,
    /// How often the settings have changed its kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retypes: u32,
    /// The names that it had before the settings gave it another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
}

/// What a column must know of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    Long(i64),
    /// `None` for NaN and the infinities.
    Decimal(Option<Digits>),
    Other(Kind),
}

impl Demand {
    pub fn kind(self) -> Kind {
        match self {
            Self::Long(_) => Kind::Long,
            Self::Decimal(_) => Kind::Decimal,
            Self::Other(kind) => kind,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Fits,
    /// It fits, and the column now remembers more.
    Learned,
    /// It fits the column's new type.
    Widened,
    Misfit,
}

impl Column {
    pub(super) fn new(name: String, kind: Kind, serial: Serial) -> Self {
        let (digits, former_names) = Default::default();
        Self { name, kind, serial, digits, has_wide_integer: false, is_chosen: false, retypes: 0, former_names }
    }

    /// Takes in a value, widening the column if that changes no value in it.
    pub fn accept(&mut self, demand: Demand, limits: &Limits) -> Fit {
        let is_double = |value: i64| value as f64 as i128 == i128::from(value);
        match (self.kind, demand) {
            (Kind::Long, Demand::Long(value)) if !self.has_wide_integer && !is_double(value) => {
                self.has_wide_integer = true;
                Fit::Learned
            }
            (Kind::Long, Demand::Other(Kind::Double)) if !self.has_wide_integer && !self.is_chosen => {
                self.kind = Kind::Double;
                Fit::Widened
            }
            (Kind::Double, Demand::Long(value)) if is_double(value) => Fit::Fits,
            (Kind::Decimal, Demand::Long(value)) => {
                let whole = value.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
                self.accept(Demand::Decimal(Some(Digits { whole, scale: 0 })), limits)
            }
            (Kind::Decimal, Demand::Decimal(Some(digits))) => match self.digits.cover(digits) {
                covering if covering == self.digits => Fit::Fits,
                covering if limits.holds_decimal(covering) => {
                    self.digits = covering;
                    Fit::Learned
                }
                _ => Fit::Misfit,
            },
            (Kind::Decimal, Demand::Decimal(None)) if !limits.holds_decimal_nan => Fit::Misfit,
            (kind, demand) if kind == demand.kind() => Fit::Fits,
            _ => Fit::Misfit,
        }
    }

    pub fn sql_type(&self) -> SqlType {
        match self.kind {
            Kind::String | Kind::ObjectId | Kind::Uuid | Kind::Binary(_) => SqlType::Text,
            Kind::Bool => SqlType::Bool,
            Kind::Long => SqlType::Long,
            Kind::Double => SqlType::Double,
            Kind::Decimal => SqlType::Decimal(self.digits),
            Kind::Timestamp => SqlType::Timestamp,
            Kind::LocalTimestamp => SqlType::LocalTimestamp,
            Kind::Date => SqlType::Date,
            Kind::Time => SqlType::Time,
            Kind::Json => SqlType::Json,
        }
    }
}
