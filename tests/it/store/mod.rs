//! What outlives the process.

mod damage;
mod durability;
mod full_disk;
mod released;
