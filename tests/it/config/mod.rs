//! The file, the flags and the variables.

mod loading;
mod texts_from_elsewhere;
mod tools;
