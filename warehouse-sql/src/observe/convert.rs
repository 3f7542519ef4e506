//! Converts values to the type that the user chose for their column, or that another source's catalog declares.

use std::borrow::Cow;

use super::number::Number;
use super::time;
use super::value::{Reading, Scalar};
use crate::schema::{Demand, Kind};

/// The most digits that are ever written out in place of an exponent.
const MAX_DIGITS: u32 = 400;

impl Reading<'_> {
    /// The value as this kind. One that does not spell such a value comes back as it is.
    pub fn convert<'a>(self, scalar: Scalar<'a>, kind: Kind) -> Scalar<'a> {
        if scalar.demand.kind() == kind {
            return scalar;
        }
        match self.respell(&scalar, kind) {
            Some((demand, text)) => Scalar { demand, text: Cow::Owned(text), wrapper: None, ..scalar },
            None => scalar,
        }
    }

    /// Reads another source's value as its `declared` kind, if it is such a value in another format, as `4.0` is `4`.
    pub fn coerce<'a>(self, scalar: Scalar<'a>, declared: Kind) -> Scalar<'a> {
        match (declared, scalar.demand.kind()) {
            (Kind::Long, Kind::Double | Kind::Decimal) => self.convert(scalar, declared),
            (Kind::Timestamp | Kind::LocalTimestamp | Kind::Date, Kind::String) => {
                let Some(time) = time::parse_any_format(&scalar.text, declared) else { return scalar };
                Scalar { demand: Demand::Other(declared), text: time.text, is_altered: time.is_truncated, ..scalar }
            }
            _ => scalar,
        }
    }

    fn respell(self, scalar: &Scalar<'_>, kind: Kind) -> Option<(Demand, String)> {
        let text = scalar.text.trim();
        let number = Number::parse(text).filter(|it| it.digits().whole.max(it.digits().scale) <= MAX_DIGITS);
        let plainly = |text: String| Some((Demand::Other(kind), text));
        match kind {
            Kind::String => plainly(scalar.text.to_string()),
            Kind::Long => number?.positional().parse().ok().map(|value| (Demand::Long(value), value.to_string())),
            Kind::Decimal => {
                let number = number.filter(|number| self.limits.holds_decimal(number.digits()))?;
                Some((Demand::Decimal(Some(number.digits())), number.positional()))
            }
            Kind::Double => {
                let value = number.and(text.parse::<f64>().ok())?;
                let is_held = value.is_normal() || number?.precision() == 0;
                plainly(format!("{value:?}")).filter(|_| is_held)
            }
            Kind::Bool => match text.to_ascii_lowercase().as_str() {
                "true" | "1" => plainly("true".into()),
                "false" | "0" => plainly("false".into()),
                _ => None,
            },
            Kind::Timestamp | Kind::Date if number.is_none() => {
                plainly(time::parse_any_format(text, kind).filter(|time| !time.is_truncated)?.text.into_owned())
            }
            _ => None,
        }
    }
}
