#![allow(dead_code, unused_imports)]
mod agui;
#[cfg(test)]
#[path = "../tests/it/support/checker.rs"]
mod checker;
mod settings;
mod upstream;
