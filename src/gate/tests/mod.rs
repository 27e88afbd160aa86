//! The gate and the store together, on memory stores.

mod history;
mod interleavings;
mod replay;
mod scale;
mod settling;
