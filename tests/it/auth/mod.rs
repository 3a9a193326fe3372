//! Who gets in.

mod defaults;
mod providers;
mod routes;
mod sessions;
mod tokens;
mod upstreams;
mod visitors;
