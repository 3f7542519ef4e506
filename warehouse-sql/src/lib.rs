//! Everything about the warehouse that needs no I/O.
//!
//! [`observe`] walks each record once and grows the stream's [`schema`]. [`plan`] turns a schema into SQL, from the
//! fragments that a [`dialect`] gives it. [`relational`] plans an application's tables on top of those.

pub mod dialect;
pub mod names;
pub mod observe;
pub mod plan;
pub mod relational;
pub mod schema;
