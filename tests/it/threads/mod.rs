//! Threads: what each request does to one, and what outlives the connection and the process.

mod api;
mod copilotkit;
mod damage;
mod deletion;
mod durability;
mod files;
mod history;
mod interrupts;
mod reattach;
mod recovery;
