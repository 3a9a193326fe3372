//! The file, the flags and the variables.

mod loading;
mod tools;
