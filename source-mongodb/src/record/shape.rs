//! The catalog's declared types, laid out for looking up a field on the hot path.

use std::collections::BTreeMap;

use foldhash::HashMap;
use record_format::declared::Declared;
use record_format::tags;

#[derive(Clone)]
pub enum Shape {
    /// Every value carries its own type.
    Any,
    /// Every value that has a plain form is plain, as a catalog from another source expects.
    Plain,
    Double,
    Decimal,
    ObjectId,
    Uuid,
    Date,
    Binary(u8),
    Object(Fields),
    Array(Box<Shape>),
}

impl Shape {
    /// Booleans, integers and strings look the same whether or not they are declared.
    pub fn of(declared: &Declared) -> Self {
        match declared {
            Declared::Any | Declared::Json | Declared::Bool | Declared::Long | Declared::String => Self::Any,
            Declared::Double => Self::Double,
            Declared::Decimal => Self::Decimal,
            Declared::ObjectId => Self::ObjectId,
            Declared::Uuid => Self::Uuid,
            Declared::Date => Self::Date,
            Declared::Binary { subtype } => Self::Binary(*subtype),
            Declared::Object(members) => Self::Object(Fields::new(members, Self::of)),
            Declared::Array(element) => Self::Array(Box::new(Self::of(element))),
        }
    }

    /// See [`Declared::claims_strings`].
    pub fn claims_strings(&self) -> bool {
        matches!(self, Self::Double | Self::Decimal | Self::ObjectId | Self::Uuid | Self::Date | Self::Binary(_))
    }

    /// The shape of whatever lies inside a value that this shape does not describe.
    pub fn undeclared(&self) -> &Self {
        if matches!(self, Self::Plain) { self } else { &Self::Any }
    }
}

#[derive(Clone)]
pub struct Field {
    /// `"name":`, ready to copy.
    pub key: Box<[u8]>,
    pub shape: Shape,
}

#[derive(Clone)]
pub struct Fields(HashMap<Box<[u8]>, Field>);

impl Fields {
    pub fn new(members: &BTreeMap<String, Declared>, shape: impl Fn(&Declared) -> Shape) -> Self {
        let field = |(key, declared): (&String, _)| {
            let quoted = format!("{}:", json_escape_simd::escape(key)).into_bytes().into();
            (tags::unescape_name(key).as_bytes().into(), Field { key: quoted, shape: shape(declared) })
        };
        Self(members.iter().map(field).collect())
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<&Field> {
        self.0.get(name)
    }
}
