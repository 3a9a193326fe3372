//! What the protocol lets a request hold.

mod input;
