//! Who gets in.

mod providers;
mod routes;
mod tokens;
