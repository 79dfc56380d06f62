//! What Pipe's kernel programs and its agent share: the records that cross the boundary, and the
//! arithmetic that both sides must do alike.

#![cfg_attr(not(test), no_std)]

pub mod bucket;
